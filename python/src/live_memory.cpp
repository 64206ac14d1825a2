#include "live_memory.hpp"

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>

#include "framework/function.hpp"

namespace verbsmith::python {
namespace {

/// By the start of each range, highest first.
using Ranges = std::multimap<std::uint64_t, HostMemory, std::greater<>>;

Ranges& ranges() {
  static auto& all = *new Ranges;  // objects may outlive static destructors
  return all;
}

bool covers(const Ranges::value_type& range, std::uint64_t address, std::size_t length) {
  const std::uint64_t offset = address - range.first;
  const std::size_t size = range.second.bytes.size();
  return offset <= size && length <= size - offset;
}

bool is_marked(const ibv_sge& entry) {
  const auto below = ranges().lower_bound(entry.addr);
  return below != ranges().end() && below->second.is_surely_mapped() &&
         covers(*below, entry.addr, entry.length);
}

[[noreturn]] void refuse_unmapped(std::uint64_t address, std::size_t length) {
  throw std::invalid_argument(
      "The " + std::to_string(length) + " bytes at address " + std::to_string(address) +
      " are not mapped: was their MR closed, the memory released, or this process forked from their owner?");
}

bool faults(std::uint64_t address) {
  char byte = 0;
  const iovec local{&byte, 1};
  const iovec remote{reinterpret_cast<void*>(address), 1};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) < 0 && errno == EFAULT;
}

const Binder live_memory_binder([] {
  def("_check_mapped", [](std::uintptr_t address, std::size_t length) {
    check_mapped({reinterpret_cast<const std::byte*>(address), length});
  });
});

}  // namespace

std::shared_ptr<void> mark_live(const HostMemory& memory) {
  if (!memory.owner) return nullptr;
  const auto range = ranges().emplace(reinterpret_cast<std::uintptr_t>(memory.bytes.data()), memory);
  // Dropping the owner may run Python code, so that comes after the map has changed.
  return {nullptr, [range](void*) { static_cast<void>(ranges().extract(range)); }};
}

HostMemory with_owner(std::span<std::byte> bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  for (auto range = ranges().lower_bound(address); range != ranges().end(); ++range) {
    if (covers(*range, address, bytes.size())) {
      const HostMemory& whole = range->second;
      return {.bytes = bytes, .writable = whole.writable, .owner = whole.owner, .process = whole.process};
    }
  }
  return {bytes};
}

void check_readable(const ibv_sge& entry) {
  if (is_marked(entry)) return;
  const auto page = static_cast<std::uint64_t>(getpagesize());
  for (std::uint64_t offset = 0; offset < entry.length; offset += page - (entry.addr + offset) % page) {
    if (entry.addr == 0 || faults(entry.addr + offset)) refuse_unmapped(entry.addr, entry.length);
  }
}

void check_mapped(std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  const std::size_t lead = address % static_cast<std::size_t>(getpagesize());
  // With MS_ASYNC the kernel only looks the range up.
  if (bytes.size() > SIZE_MAX - address ||
      (msync(reinterpret_cast<void*>(address - lead), lead + bytes.size(), MS_ASYNC) != 0 &&
       errno == ENOMEM)) {
    refuse_unmapped(address, bytes.size());
  }
}

}  // namespace verbsmith::python
