// A place in the program: the call stack with which it came to the device.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace verbsmith::soft::strict {

/// What is not known is empty, or 0.
struct Frame {
  std::string function{};
  std::string file{};
  unsigned line = 0;
  std::string module{};  ///< none for Python
  std::uintptr_t offset = 0;
};

/// There is one for each stack, and it lasts as long as the process. Both stacks begin with the innermost
/// call.
struct Place {
  std::vector<std::uintptr_t> return_addresses{};
  std::vector<Frame> python_frames{};
  /// What its requests may still have read, of the memory that is checked only while that is cheap.
  std::uint64_t allowance = std::uint64_t{32} << 20;
  std::uint32_t reported_rules = 0;
};

}  // namespace verbsmith::soft::strict
