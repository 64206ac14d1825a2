// The process's mappings, as /proc lists them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace verbsmith::soft {

struct MappedArea {
  std::uintptr_t start = 0;
  std::uintptr_t end = 0;
  bool is_readable = false;
  bool is_writable = false;
  bool is_shared = false;
  std::uint64_t offset = 0;  ///< in its file
  unsigned major = 0;
  unsigned minor = 0;
  std::uint64_t inode = 0;
  std::string name{};
};

/// Those that overlap a range, in order. Nothing if /proc cannot tell.
std::optional<std::vector<MappedArea>> mapped_areas(std::uintptr_t start, std::uintptr_t end);

}  // namespace verbsmith::soft
