#include "live_memory.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>

namespace verbsmith::python {
namespace {

/// From the start of each range to its size, highest first.
using Ranges = std::multimap<std::uint64_t, std::size_t, std::greater<>>;

Ranges& ranges() {
  static auto& all = *new Ranges;  // objects may outlive static destructors
  return all;
}

bool is_marked(const ibv_sge& entry) {
  const auto below = ranges().lower_bound(entry.addr);
  if (below == ranges().end()) return false;
  const std::uint64_t offset = entry.addr - below->first;
  return offset <= below->second && entry.length <= below->second - offset;
}

bool faults(std::uint64_t address) {
  char byte = 0;
  const iovec local{&byte, 1};
  const iovec remote{reinterpret_cast<void*>(address), 1};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) < 0 && errno == EFAULT;
}

}  // namespace

std::shared_ptr<void> mark_live(std::span<const std::byte> bytes) {
  const auto range = ranges().emplace(reinterpret_cast<std::uintptr_t>(bytes.data()), bytes.size());
  return {nullptr, [range](void*) { ranges().erase(range); }};
}

void check_readable(const ibv_sge& entry) {
  if (is_marked(entry)) return;
  const auto page = static_cast<std::uint64_t>(getpagesize());
  for (std::uint64_t offset = 0; offset < entry.length; offset += page - (entry.addr + offset) % page) {
    if (entry.addr == 0 || faults(entry.addr + offset)) {
      throw std::invalid_argument("The SGE's memory at address " + std::to_string(entry.addr) +
                                  " is not mapped: was its MR closed?");
    }
  }
}

}  // namespace verbsmith::python
