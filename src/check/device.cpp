#include "check/device.hpp"

#include <sys/resource.h>

#include "check/interfaces.hpp"
#include "support/format.hpp"
#include "verbsmith/device.hpp"
#include "verbsmith/error.hpp"
#include "verbsmith/memory_region.hpp"
#include "verbsmith/protection_domain.hpp"

namespace verbsmith::check {
namespace {

using enum Result;
using support::format;

constexpr rlim_t least_memlock = 1 << 20;  // a few queues and their buffers
constexpr rlim_t ample_memlock = 64 << 20;
constexpr std::uint8_t physical_state_disabled = 3;

/// Whether the process is exempt shows only by trying: CAP_IPC_LOCK in a user namespace does not count.
bool can_register(const Context& context, std::size_t size) {
  const ProtectionDomain pd = context.create_pd();
  try {
    return static_cast<bool>(pd.allocate(size));
  } catch (const Error& error) {
    if (error.code() == std::errc::not_enough_memory || error.code() == std::errc::operation_not_permitted)
      return false;
    throw;
  }
}

std::optional<GidEntry> best_gid(const Context& context, std::uint8_t port) {
  try {
    return context.pick_gid(port);
  } catch (const Error& error) {
    if (error.code() == std::errc::no_message_available) return std::nullopt;
    throw;
  }
}

/// For use in a command, with a placeholder if the port does not tell.
std::string interface_of(const std::optional<GidEntry>& entry) {
  const std::string name = entry ? interface_name(entry->interface_index) : "";
  return name.empty() ? "INTERFACE" : name;
}

std::string how_to_activate(const Context& context, std::uint8_t port, const ibv_port_attr& attributes) {
  if (driver_name() == "soft") return "Take the port-down rule out of VERBSMITH_FAULTS.";
  if (attributes.link_layer == IBV_LINK_LAYER_ETHERNET) {
    return format("Run `sudo ip link set {} up`, and check the cable and the switch.",
                  interface_of(best_gid(context, port)));
  }
  if (attributes.state != IBV_PORT_DOWN) {
    return "The link is up, but no subnet manager has configured it. Start one, on the switch or with "
           "`sudo systemctl start opensm`.";
  }
  if (attributes.phys_state == physical_state_disabled)
    return "It is disabled: enable it with `ibportstate`.";
  return "Check the cable, and the port at its other end.";
}

std::string_view link_name(std::uint8_t link_layer) {
  if (link_layer == IBV_LINK_LAYER_ETHERNET) return "Ethernet";
  return link_layer == IBV_LINK_LAYER_INFINIBAND ? "InfiniBand" : "a link of the vendor's own";
}

}  // namespace

Verdict diagnose_memlock(const Context& context) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_MEMLOCK, &limit) != 0) throw Error(errno, "cannot read the memlock limit");
  const rlim_t bytes = limit.rlim_cur;
  if (bytes == RLIM_INFINITY) return {passed, "Locked memory is unlimited."};
  if (bytes >= ample_memlock) return {passed, format("A process may register {} MiB.", bytes >> 20U)};
  if (can_register(context, bytes + 1)) {
    return {passed, format("The limit of {} KiB does not bind this process.", bytes >> 10U)};
  }
  return {
      bytes < least_memlock ? failed : warning,
      format("A process may lock only {} KiB, for all its queues and registered memory.", bytes >> 10U),
      limit.rlim_max == RLIM_INFINITY
          ? "Run `ulimit -l unlimited`."
          : "Add `* - memlock unlimited` to /etc/security/limits.conf, and log in again. A container needs "
            "`--ulimit memlock=-1`, and a systemd service `LimitMEMLOCK=infinity`."};
}

bool has_active_port(const Context& context) {
  for (unsigned port = context.query_device().phys_port_cnt; port > 0; --port) {
    if (context.query_port(port).state == IBV_PORT_ACTIVE) return true;
  }
  return false;
}

Verdict diagnose_port(const Context& context, std::uint8_t port) {
  const ibv_port_attr attributes = context.query_port(port);
  if (attributes.state == IBV_PORT_ACTIVE) {
    return {passed, format("Active, {}, MTU {}.", link_name(attributes.link_layer),
                           to_bytes(static_cast<Mtu>(attributes.active_mtu)))};
  }
  return {failed,
          format("The port's state is {}, not active.", to_string(static_cast<PortState>(attributes.state))),
          how_to_activate(context, port, attributes)};
}

Verdict diagnose_gid(const Context& context, std::uint8_t port) {
  if (context.device().transport() == Transport::iwarp) return {unsupported, "iWARP does not use GIDs."};
  const bool is_roce = context.query_port(port).link_layer == IBV_LINK_LAYER_ETHERNET;
  const std::optional<GidEntry> entry = best_gid(context, port);
  const std::string interface = interface_of(entry);
  const std::string add_address = format(
      "Give the interface an address: `sudo ip address add ADDRESS/PREFIX dev {}`. A container needs "
      "the interface in its own network namespace, or `--network host`.",
      interface);
  if (!entry) return {failed, "The port has no GID.", is_roce ? add_address : "Check the subnet manager."};

  const std::string gid = format("GID {} is {}", entry->index, to_string(entry->gid));
  if (!is_roce) return {passed, gid + "."};
  if (!entry->gid.is_link_local()) return {passed, format("{}, on {}.", gid, interface)};
  // The kernel makes a link-local GID from the MAC address, even for an interface with no IP address.
  if (!has_ip_address(entry->interface_index)) {
    return {failed, format("No GID is usable: {} has no IP address.", interface), add_address};
  }
  return {warning, format("{}, and all are link-local: no router forwards them.", gid), add_address};
}

}  // namespace verbsmith::check
