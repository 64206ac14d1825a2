// What `verbsmith ps` and `verbsmith fault` ask of a process, in place of offering it a link: one request,
// and one reply that comes with the process's Status in a file.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "soft/wire/status.hpp"

namespace verbsmith::soft {

/// Raise it with any change here or in status.hpp.
inline constexpr std::uint32_t management_version = 1;

/// Where a link's offer has its `wire_version`.
inline constexpr std::uint32_t management_magic = 0x746d676d;

/// Text that need not end in a zero.
template <std::size_t Size>
std::string_view text_in(const std::array<char, Size>& field) noexcept {
  return {field.begin(), std::ranges::find(field, '\0')};
}

struct ManagementRequest {
  enum class Kind : std::uint32_t {
    status,
    summary,  ///< the status without the QPs, queues and regions. The requests below are answered with it.
    add_rules,
    lift_rules,  ///< all, if none is named
    partition,
    heal,
    heal_all,
  };

  std::uint32_t magic = management_magic;
  std::uint32_t version = management_version;
  Kind kind = Kind::status;
  std::uint32_t unused = 0;
  std::uint64_t seed = 0;
  Partition partition;
  std::array<char, 4096> rules{};
};

struct ManagementReply {
  std::uint32_t magic = management_magic;
  std::uint32_t version = management_version;
  std::int32_t error = 0;
  std::uint32_t changes = 0;  ///< how many rules or partitions it has added or lifted
  std::array<char, 1024> detail{};
};

}  // namespace verbsmith::soft
