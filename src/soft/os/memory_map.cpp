#include "soft/os/memory_map.hpp"

#include <array>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "soft/os/interruptions.hpp"

namespace verbsmith::soft {

std::optional<std::vector<MappedArea>> mapped_areas(std::uintptr_t start, std::uintptr_t end) {
  const Uninterrupted uninterrupted;

  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> maps(std::fopen("/proc/self/maps", "re"),
                                                             std::fclose);
  if (!maps) return std::nullopt;
  std::vector<MappedArea> areas;
  std::array<char, 4352> line{};
  while (std::fgets(line.data(), line.size(), maps.get()) != nullptr) {
    char* rest = nullptr;
    MappedArea area{.start = std::strtoull(line.data(), &rest, 16)};
    if (*rest != '-') continue;
    area.end = std::strtoull(rest + 1, &rest, 16);
    if (area.end <= start) continue;
    if (area.start >= end) break;
    std::array<char, 5> rights{};
    int name_at = 0;
    if (std::sscanf(rest, "%4s %" SCNx64 " %x:%x %" SCNu64 " %n", rights.data(), &area.offset, &area.major,
                    &area.minor, &area.inode, &name_at) != 5)
      continue;
    area.is_readable = rights[0] == 'r';
    area.is_writable = rights[1] == 'w';
    area.is_shared = rights[3] == 's';
    area.name.assign(rest + name_at, std::strcspn(rest + name_at, "\n"));
    areas.push_back(std::move(area));
    if (areas.back().end >= end) break;
  }
  return areas;
}

}  // namespace verbsmith::soft
