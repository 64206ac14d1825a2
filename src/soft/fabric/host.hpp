// The host that this process is on: its network namespace, or VERBSMITH_ADDRESS.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "soft/profile/profile.hpp"

namespace verbsmith::soft {

using HostId = std::uint32_t;

/// The host of a process that has neither an address nor a fabric's folder. It tells the fabric nothing of
/// itself: the others are in its network namespace, and can see for themselves.
inline constexpr HostId default_host = 0;

/// The id of the host that VERBSMITH_ADDRESS makes.
HostId host_named(const ibv_gid& address) noexcept;

/// The network namespace's IP addresses as GIDs: 127.0.0.1, ::1, then the others, each with its interface.
std::vector<ibv_gid_entry> interface_gids();

class ThisHost {
 public:
  /// Throws a Refusal for as long as a setting is bad.
  static const ThisHost& get();

  [[nodiscard]] HostId id() const noexcept { return id_; }
  [[nodiscard]] bool is_default() const noexcept { return id_ == default_host; }
  /// True if VERBSMITH_ADDRESS has made it.
  [[nodiscard]] bool is_named() const noexcept { return address_.has_value(); }

  /// Its IP addresses as they are now, the best first: loopback on the default host, and last on any other.
  [[nodiscard]] std::vector<ibv_gid_entry> gids() const;
  /// Those by which other hosts could reach it at first.
  [[nodiscard]] const std::vector<ibv_gid>& addresses() const noexcept { return addresses_; }
  /// True for any of `gids`, and for all of 127/8.
  [[nodiscard]] bool has(const ibv_gid& address) const;

  /// Gives a device GUIDs and LIDs that other hosts' devices do not have.
  void personalise(DeviceProfile& profile) const noexcept;
  /// What a link-local GID or a `lid_address` of the default host's is on this one.
  [[nodiscard]] ibv_gid personalised(const ibv_gid& address) const noexcept;

 private:
  ThisHost();
  [[nodiscard]] __be64 own_guid(__be64 guid) const noexcept;
  [[nodiscard]] std::uint16_t own_lid(std::uint16_t lid) const noexcept;

  HostId id_ = default_host;
  std::optional<ibv_gid> address_;
  std::vector<ibv_gid> addresses_;
  std::uint32_t lid_offset_ = 0;  ///< from the profile's
  std::uint64_t guid_offset_ = 0;
};

}  // namespace verbsmith::soft
