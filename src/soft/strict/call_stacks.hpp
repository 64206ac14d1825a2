// Takes the caller's stack quickly enough to do so for every request.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <unordered_map>

#include "soft/strict/report/place.hpp"
#include "soft/strict/report/python_stack.hpp"

namespace verbsmith::soft::strict {

/// Unwinding takes microseconds. So it notes where on the stack each return address lay, and a later call
/// from the same depth only compares those words.
class CallStacks {
 public:
  /// For the data path, where a thread that has let go of Python's lock gets no Python frames.
  [[gnu::noinline]] Place& here();
  Place& here_at_leisure();
  /// For a call of which only the return address is known.
  Place& of_caller(std::uintptr_t return_address) { return intern({return_address}); }

 private:
  struct Slot {
    const std::uintptr_t* where;
    std::uintptr_t content;
  };
  struct Shortcut {
    [[nodiscard]] bool matches() const noexcept;

    std::uintptr_t depth = 0;
    std::vector<Slot> slots{};
    Place* place = nullptr;
    std::unique_ptr<Shortcut> next{};
  };

  [[gnu::noinline]] Place& find_or_unwind(std::unique_ptr<Shortcut>& chain, std::uintptr_t depth);
  Place& intern(const std::vector<std::uintptr_t>& return_addresses);
  Place& with_python_frames(Place& native, std::uint64_t identity, auto frames);

  PythonStack python_;
  std::array<std::unique_ptr<Shortcut>, 1024> shortcuts_;  ///< by depth, the latest first
  std::map<std::vector<std::uintptr_t>, Place> native_places_;
  std::unordered_map<std::uint64_t, Place> python_places_;
};

}  // namespace verbsmith::soft::strict
