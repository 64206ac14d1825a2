// What a Wqe holds.
#pragma once

#include <vector>

#include "host_memory.hpp"
#include "live_memory.hpp"

namespace verbsmith::python {

/// Memory at an address of the program's, which stays if a umem or an MR has allocated it.
inline HostMemory mapped_at(std::uintptr_t address, std::size_t size) {
  HostMemory memory = with_owner({reinterpret_cast<std::byte*>(address), size});
  if (!memory.is_surely_mapped()) check_mapped(memory.bytes);
  return memory;
}

struct HandMadeEntry {
  std::vector<std::byte> own;
  HostMemory placed;  ///< if the program gave an address

  [[nodiscard]] std::span<const std::byte> bytes() const {
    if (placed.bytes.data() == nullptr) return own;
    if (!placed.is_surely_mapped()) check_mapped(placed.bytes);
    return placed.bytes;
  }
};

}  // namespace verbsmith::python
