#include "soft/engine/device.hpp"

#include <endian.h>

#include <algorithm>

#include "soft/engine/gid_table.hpp"
#include "soft/engine/queue_pair.hpp"
#include "soft/log.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint8_t link_polling = 2;

struct Limit {
  long value;
  const char* name;
};

Limit limit_of(Device::Resource resource, const ibv_device_attr_ex& features) noexcept {
  using enum Device::Resource;
  const ibv_device_attr& limits = features.orig_attr;
  switch (resource) {
    case pd: return {limits.max_pd, "max_pd"};
    case mr: return {limits.max_mr, "max_mr"};
    case mw: return {limits.max_mw, "max_mw"};
    case cq: return {limits.max_cq, "max_cq"};
    case qp: return {limits.max_qp, "max_qp"};
    case srq: return {limits.max_srq, "max_srq"};
    case ah: return {limits.max_ah, "max_ah"};
    case wq: return {features.max_wq_type_rq, "max_wq_type_rq"};
    case indirection_table:
      return {features.rss_caps.max_rwq_indirection_tables, "max_rwq_indirection_tables"};
    case completion_counter: break;
  }
  return {Device::max_completion_counters, "max_counters"};
}

}  // namespace

Port::Port(const DeviceProfile& profile, std::uint32_t number, std::span<const ibv_gid_entry> addresses)
    : attributes_(profile.ports[number - 1]) {
  const std::uint64_t node_guid = be64toh(profile.attributes.orig_attr.node_guid);
  link_local_.global.subnet_prefix = htobe64(0xfe80ULL << 48);
  link_local_.global.interface_id = htobe64(node_guid + (std::uint64_t{number - 1} << 16));
  const auto& shapes = profile.gid_shapes;
  gids_ = fill_gid_table(attributes_, number <= shapes.size() ? shapes[number - 1] : std::nullopt,
                         link_local_, addresses);
  for (std::uint32_t index = 0; auto& entry : gids_) {
    entry.gid_index = index++;
    entry.port_num = number;
  }
}

Device::Device(Engine& engine, const DeviceProfile& profile, int index,
               std::span<const ibv_gid_entry> addresses)
    : engine_(engine), profile_(profile), index_(index) {
  for (std::uint32_t number = 1; number <= profile.ports.size(); ++number)
    ports_.emplace_back(profile, number, addresses);
}

const Port& Device::port(unsigned number) const {
  if (number == 0 || number > ports_.size()) {
    refuse(EINVAL, "{} has no port {}: its ports are 1 to {}", name(), number, ports_.size());
  }
  return ports_[number - 1];
}

void Device::require(bool supported, const char* feature) const {
  if (!supported) refuse(EOPNOTSUPP, "{} does not support {}", name(), feature);
}

Quota Device::claim(Resource resource) {
  const Limit limit = limit_of(resource, features());
  if (in_use(resource) >= limit.value)
    refuse(ENOMEM, "the device's {} of {} is reached", limit.name, limit.value);
  return Quota(&populations_[static_cast<std::size_t>(resource)]);
}

// For this limit and the next, drivers that have none of their own report 0.
void Device::check_responder_resources(const Qp& qp, unsigned wanted) const {
  const std::int64_t limit = limits().max_res_rd_atom;
  if (limit == 0 || std::int64_t{in_use(Resource::qp)} * limits().max_qp_rd_atom <= limit) return;
  std::int64_t taken = 0;
  for (const Qp* other : engine_.qps().owners()) {
    if (other != nullptr && other != &qp && &other->device() == this)
      taken += other->attributes().max_dest_rd_atomic;
  }
  if (taken + wanted > limit) {
    refuse(ENOMEM, "max_dest_rd_atomic is {}, and other QPs hold {} of the device's max_res_rd_atom of {}",
           wanted, taken, limit);
  }
}

void Device::check_read_entries(std::size_t count) const {
  const auto limit = static_cast<std::size_t>(limits().max_sge_rd);
  if (limit != 0 && count > limit)
    refuse(EINVAL, "a read has {} SGEs, over the device's max_sge_rd of {}", count, limit);
}

void Device::claim_memory(std::size_t size) {
  if (size > features().max_dm_size - memory_in_use_) {
    refuse(ENOMEM, "{} of the {} bytes of device memory are in use", memory_in_use_, features().max_dm_size);
  }
  memory_in_use_ += size;
}

void Device::announce(ibv_event_type event, std::uint8_t port) const noexcept {
  for (DeviceListener* listener : listeners_) listener->on_device_event(event, port);
}

void Device::take_port_down(std::uint8_t number) noexcept {
  Port& port = ports_[number - 1];
  if (port.outages_++ != 0 || port.is_down()) return;
  log_error("port {} of {} has been taken down by a fault rule", number, name());
  port.attributes_.state = IBV_PORT_DOWN;
  port.attributes_.phys_state = link_polling;
  announce(IBV_EVENT_PORT_ERR, number);
}

void Device::bring_port_up(std::uint8_t number) noexcept {
  Port& port = ports_[number - 1];
  if (--port.outages_ != 0 || profile_.ports[number - 1].state != IBV_PORT_ACTIVE) return;
  port.attributes_.state = IBV_PORT_ACTIVE;
  port.attributes_.phys_state = profile_.ports[number - 1].phys_state;
  announce(IBV_EVENT_PORT_ACTIVE, number);
}

void Device::remove() noexcept {
  if (removals_++ != 0) return;
  log_error("{} has been removed by a fault rule", name());
  announce(IBV_EVENT_DEVICE_FATAL, 0);
  ++times_removed_;
  for (Qp* qp : engine_.qps().owners()) {
    if (qp != nullptr && &qp->device() == this) qp->enter_error();
  }
}

void Device::restore() noexcept {
  if (--removals_ != 0) return;
  for (DeviceListener* listener : listeners_) listener->on_device_restored();
}

}  // namespace verbsmith::soft
