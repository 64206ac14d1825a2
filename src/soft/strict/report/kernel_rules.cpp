#include "soft/strict/report/kernel_rules.hpp"

#include <infiniband/verbs.h>
#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

namespace verbsmith::soft::strict {
namespace {

/// True if the file system must learn of each write, so as to store it.
bool tracks_dirty_pages(const MappedArea& area) {
  if (area.major != 0) return true;
  const std::string device = support::format(" {}:{} ", area.major, area.minor);
  std::ifstream mounts("/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const std::size_t separator = line.find(" - ");
    if (separator == std::string::npos || line.find(device) > line.find('/')) continue;
    const std::string type = line.substr(separator + 3, line.find(' ', separator + 3) - separator - 3);
    constexpr std::array in_memory{"tmpfs", "devtmpfs", "hugetlbfs", "ramfs", "rootfs", "sysfs"};
    return std::ranges::count(in_memory, type) == 0;
  }
  // The kernel's own mounts, of anonymous shared memory and memfds, are not listed.
  return false;
}

}  // namespace

void check_file_mappings(Reporter& reporter, Place& place, unsigned access,
                         const std::optional<std::vector<MappedArea>>& areas) {
  constexpr unsigned pins_for_writing =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;
  if ((access & pins_for_writing) == 0 || !reporter.is_on(Rule::file_mapping)) return;
  if (!areas) return reporter.say_off(Rule::file_mapping, "", "/proc/self/maps cannot be read");
  for (const MappedArea& area : *areas) {
    if (!area.is_shared || !tracks_dirty_pages(area)) continue;
    reporter.report(Rule::file_mapping, place, [&] {
      return Finding{
          .what = support::format("a shared mapping of the file {} is registered for writing", area.name),
          .stacks = {{"registered", &place}}};
    });
  }
}

bool has_capability(int capability) noexcept {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  if (::syscall(SYS_capget, &header, sets.data()) != 0) return ::geteuid() == 0;
  if ((sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability)) == 0) return false;
  // Only the first namespace maps every user.
  std::array<std::uint64_t, 3> map{0, 0, UINT32_MAX};
  errno_result([&] {
    if (std::ifstream file("/proc/self/uid_map"); file) file >> map[0] >> map[1] >> map[2];
  });
  return map[2] == UINT32_MAX;
}

}  // namespace verbsmith::soft::strict
