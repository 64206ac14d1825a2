// The soft devices of this process, with their ports and addresses.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <deque>
#include <vector>

#include "soft/device/use.hpp"
#include "soft/profile/profile.hpp"

namespace verbsmith::soft {

struct Context;

struct Port {
  ibv_port_attr attributes;
  std::vector<ibv_gid_entry> gids;  ///< the filled slots, from index 0 on
  unsigned outages = 0;             ///< the fault rules that hold it down

  [[nodiscard]] bool is_ethernet() const noexcept { return attributes.link_layer == IBV_LINK_LAYER_ETHERNET; }
};

struct Device : ibv_device {
  Device(const DeviceProfile& description, int position);

  [[nodiscard]] const ibv_device_attr& limits() const noexcept { return profile.attributes.orig_attr; }
  [[nodiscard]] bool has(unsigned capability) const noexcept {
    return (limits().device_cap_flags & capability) != 0;
  }

  /// Refuses a port that the device does not have.
  Port& port(unsigned number);

  /// Refuses with EOPNOTSUPP unless `supported`.
  void require(bool supported, const char* feature) const;

  /// Real providers read what follows an ibv_device to see whether it is theirs. Zeros say no.
  std::array<std::byte, 256> provider_data{};
  const DeviceProfile& profile;
  int index;
  std::vector<Port> ports;
  Population pds, mrs, mws, cqs, qps, srqs, ahs, wqs, indirection_tables, completion_counters;
  std::size_t device_memory_in_use = 0;
  std::vector<Context*> contexts;  ///< the open ones
  unsigned removals = 0;           ///< the fault rules that keep it unplugged
};

/// Throws a Refusal if the profile is bad.
std::deque<Device>& devices();

/// Null for a device of another provider.
Device* find_device(const ibv_device* device) noexcept;
const DeviceProfile* profile_of(const ibv_device* device) noexcept;

}  // namespace verbsmith::soft
