#include "soft/fabric/hosts.hpp"

#include <algorithm>

#include "soft/wire/gid.hpp"

namespace verbsmith::soft {
namespace {

Mark address_mark(const ibv_gid& address) { return {"address/" + gid_text(address), slot_count}; }

Mark slot_address_mark(std::uint32_t slot, const ibv_gid& address) {
  return {support::format("node/{}/address/{}", slot, gid_text(address))};
}

Mark slot_host_mark(std::uint32_t slot, HostId host) {
  return {support::format("node/{}/host/{}", slot, host)};
}

/// Says that the process is not on the default host.
Mark slot_has_host_mark(std::uint32_t slot) { return {support::format("node/{}/host", slot)}; }

bool is_marked(const Mark& mark) { return names().find_mark(mark).has_value(); }

/// Those that its ports have from their device, and not from the host.
std::vector<ibv_gid_entry> port_addresses(const Engine& engine) {
  std::vector<ibv_gid_entry> addresses;
  const auto add = [&](const ibv_gid& address) {
    if (!lists_gid(addresses, address)) addresses.push_back({.gid = address});
  };
  for (const Device& device : engine.devices()) {
    for (const Port& port : device.ports()) {
      if (!port.is_ethernet()) add(lid_address(port.attributes().lid));
      for (const ibv_gid_entry& entry : port.gids()) {
        if (is_link_local(entry.gid)) add(entry.gid);
      }
    }
  }
  return addresses;
}

/// Only a process with an address of its own, and no folder, sees the default host as another.
bool default_host_has_ip(const ibv_gid& address) {
  return !has_fabric_folder() && !is_loopback(address) && lists_gid(interface_gids(), address);
}

bool default_host_has(const Engine& engine, const ibv_gid& address) {
  const ThisHost& host = ThisHost::get();
  if (host.is_default() || has_fabric_folder()) return false;
  return default_host_has_ip(address) || lists_gid(port_addresses(engine), host.personalised(address));
}

}  // namespace

Claim announce_host(const Engine& engine, std::uint32_t slot) {
  const ThisHost& host = ThisHost::get();
  Claim claim;
  if (host.is_default()) return claim;
  names().set_mark(claim, slot_has_host_mark(slot), 0);
  names().set_mark(claim, slot_host_mark(slot, host.id()), 0);
  std::vector<ibv_gid_entry> addresses = port_addresses(engine);
  for (const ibv_gid_entry& entry : host.gids()) {
    if (!is_loopback(entry.gid) && !lists_gid(addresses, entry.gid)) addresses.push_back(entry);
  }
  for (const ibv_gid_entry& entry : addresses) {
    names().set_mark(claim, slot_address_mark(slot, entry.gid), 0);
    // A named host's id follows from its address.
    names().set_mark(claim, address_mark(entry.gid), host.is_named() ? 0 : host.id());
  }
  return claim;
}

bool is_on_this_host(std::uint32_t slot) {
  const ThisHost& host = ThisHost::get();
  return host.is_default() ? !is_marked(slot_has_host_mark(slot))
                           : is_marked(slot_host_mark(slot, host.id()));
}

bool other_process_has(const Engine& engine, std::uint32_t slot, const ibv_gid& address) {
  return is_marked(slot_address_mark(slot, address)) ||
         (default_host_has(engine, address) && !is_marked(slot_has_host_mark(slot)));
}

bool other_host_has(const Engine& engine, const ibv_gid& address) {
  return default_host_has(engine, address) || is_marked(address_mark(address));
}

std::optional<HostId> find_host(const ibv_gid& address) {
  if (ThisHost::get().has(address)) return ThisHost::get().id();
  if (const auto id = names().find_mark(address_mark(address))) return *id != 0 ? *id : host_named(address);
  return default_host_has_ip(address) ? std::optional(default_host) : std::nullopt;
}

const char* advice_on_namespaces() {
  return has_fabric_folder()
             ? ""
             : "; to reach another user or network namespace, give both the same --fabric-dir "
               "(VERBSMITH_FABRIC_DIR)";
}

}  // namespace verbsmith::soft
