// How the inline calls keep their rare cases from costing the usual one anything. Not for programs to use.
#pragma once

#include <cstdint>

namespace verbsmith::detail {

/// Tells by one comparison that a handle is not empty, and that a call on it needs no special care.
class Shortcut {
 public:
  void allow(const void* native) noexcept { address_ = reinterpret_cast<std::uintptr_t>(native); }
  [[nodiscard]] bool allows(const void* native) const noexcept {
    return address_ == reinterpret_cast<std::uintptr_t>(native);
  }

 private:
  std::uintptr_t address_ = 1;  // of no object, and not null
};

}  // namespace verbsmith::detail
