// A device of an engine: what it announces, its ports, and how much of each resource is in use.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "soft/engine/listeners.hpp"
#include "soft/engine/use.hpp"
#include "soft/profile/profile.hpp"

namespace verbsmith::soft {

class Engine;
class Qp;

class Port {
 public:
  Port(const DeviceProfile& profile, std::uint32_t number, std::span<const ibv_gid_entry> addresses);

  [[nodiscard]] const ibv_port_attr& attributes() const noexcept { return attributes_; }
  /// The slots from index 0 to the last that is filled. An empty one has a GID of zero.
  [[nodiscard]] const std::vector<ibv_gid_entry>& gids() const noexcept { return gids_; }
  /// The GID that the port's GUID or MAC address stands for. A profile can leave it out of the table.
  [[nodiscard]] const ibv_gid& link_local_gid() const noexcept { return link_local_; }
  [[nodiscard]] bool is_ethernet() const noexcept {
    return attributes_.link_layer == IBV_LINK_LAYER_ETHERNET;
  }
  /// It carries no traffic: a fault rule holds it down, or its profile gives it a state other than ACTIVE.
  [[nodiscard]] bool is_down() const noexcept { return attributes_.state != IBV_PORT_ACTIVE; }

  void count_qkey_violation() noexcept { ++attributes_.qkey_viol_cntr; }

 private:
  friend class Device;

  ibv_port_attr attributes_;
  ibv_gid link_local_{};
  std::vector<ibv_gid_entry> gids_;
  unsigned outages_ = 0;
};

class Device {
 public:
  enum class Resource : std::uint8_t {
    pd,
    mr,
    mw,
    cq,
    qp,
    srq,
    ah,
    wq,
    indirection_table,
    completion_counter
  };

  static constexpr std::uint32_t max_completion_counters = 1 << 16;

  /// `profile` must outlive it.
  Device(Engine& engine, const DeviceProfile& profile, int index, std::span<const ibv_gid_entry> addresses);

  [[nodiscard]] Engine& engine() const noexcept { return engine_; }
  [[nodiscard]] int index() const noexcept { return index_; }
  [[nodiscard]] const DeviceProfile& profile() const noexcept { return profile_; }
  [[nodiscard]] const std::string& name() const noexcept { return profile_.name; }
  [[nodiscard]] const ibv_device_attr_ex& features() const noexcept { return profile_.attributes; }
  [[nodiscard]] const ibv_device_attr& limits() const noexcept { return features().orig_attr; }
  [[nodiscard]] bool has(unsigned capability) const noexcept {
    return (limits().device_cap_flags & capability) != 0;
  }

  /// Refuses with EOPNOTSUPP unless `supported`.
  void require(bool supported, const char* feature) const;

  [[nodiscard]] const std::vector<Port>& ports() const noexcept { return ports_; }
  /// Refuses a port that the device does not have. They count from 1.
  const Port& port(unsigned number) const;  // NOLINT(modernize-use-nodiscard): it is also called as a check
  Port& port(unsigned number) { return const_cast<Port&>(std::as_const(*this).port(number)); }

  /// Refuses with ENOMEM at the device's limit.
  [[nodiscard]] Quota claim(Resource resource);
  [[nodiscard]] unsigned in_use(Resource resource) const noexcept {
    return populations_[static_cast<std::size_t>(resource)].users();
  }

  /// Refuses with ENOMEM if `qp` cannot have that many of the device's `max_res_rd_atom`.
  void check_responder_resources(const Qp& qp, unsigned wanted) const;
  /// Refuses a read that scatters to more entries than `max_sge_rd`.
  void check_read_entries(std::size_t count) const;

  void claim_memory(std::size_t size);
  void release_memory(std::size_t size) noexcept { memory_in_use_ -= size; }

  void add_listener(DeviceListener& listener) { listeners_.push_back(&listener); }
  void remove_listener(DeviceListener& listener) noexcept { std::erase(listeners_, &listener); }
  [[nodiscard]] bool has_listeners() const noexcept { return !listeners_.empty(); }

  // Outages nest: a port or a device comes back when the last has ended.
  void take_port_down(std::uint8_t number) noexcept;
  void bring_port_up(std::uint8_t number) noexcept;
  /// As if the card were unplugged. Its contexts stay dead after `restore`.
  void remove() noexcept;
  void restore() noexcept;

  [[nodiscard]] bool is_removed() const noexcept { return removals_ != 0; }
  [[nodiscard]] unsigned times_removed() const noexcept { return times_removed_; }

 private:
  void announce(ibv_event_type event, std::uint8_t port) const noexcept;

  Engine& engine_;
  const DeviceProfile& profile_;
  int index_;
  std::vector<Port> ports_;
  std::array<Usable, static_cast<std::size_t>(Resource::completion_counter) + 1> populations_;
  std::size_t memory_in_use_ = 0;
  std::vector<DeviceListener*> listeners_;
  unsigned removals_ = 0;
  unsigned times_removed_ = 0;
};

}  // namespace verbsmith::soft
