#include "soft/strict/call_stacks.hpp"

#include <unwind.h>

#include <algorithm>

namespace verbsmith::soft::strict {
namespace {

constexpr std::size_t most_native_frames = 28;
constexpr unsigned longest_chain = 64;

struct Unwound {
  struct Step {
    std::uintptr_t return_address;
    std::uintptr_t callers_stack;
  };

  std::array<Step, most_native_frames> steps{};
  std::size_t count = 0;
};

_Unwind_Reason_Code take_step(_Unwind_Context* context, void* argument) {
  auto& unwound = *static_cast<Unwound*>(argument);
  if (_Unwind_GetIP(context) == 0) return _URC_END_OF_STACK;
  unwound.steps[unwound.count++] = {_Unwind_GetIP(context), _Unwind_GetCFA(context)};
  return unwound.count == unwound.steps.size() ? _URC_END_OF_STACK : _URC_NO_REASON;
}

/// Where a frame keeps its return address, or null: on x86 at its top, and on AArch64, signed, near its
/// bottom.
[[gnu::no_sanitize_address, gnu::no_sanitize_thread]] const std::uintptr_t* slot_in(
    std::uintptr_t bottom, Unwound::Step step) noexcept {
  constexpr std::uintptr_t address_bits = (std::uintptr_t{1} << 48) - 1;
  constexpr std::uintptr_t largest_frame = 1 << 20;  // beyond that, it has changed stacks
  if (step.callers_stack <= bottom || step.callers_stack - bottom > largest_frame) return nullptr;
  const auto* top = reinterpret_cast<const std::uintptr_t*>(step.callers_stack) - 1;
  if (*top == step.return_address) return top;
  for (const auto* slot = reinterpret_cast<const std::uintptr_t*>(bottom); slot < top; ++slot) {
    if ((*slot & address_bits) == step.return_address) return slot;
  }
  return nullptr;
}

}  // namespace

// From the inside out: while the words match, the frames are the same, and so the next word is on the stack.
[[gnu::no_sanitize_address, gnu::no_sanitize_thread]] bool CallStacks::Shortcut::matches() const noexcept {
  const Slot* const end = slots.data() + slots.size();
#pragma GCC unroll 4
  for (const Slot* slot = slots.data(); slot != end; ++slot) {
    if (*slot->where != slot->content) return false;
  }
  return true;
}

Place& CallStacks::with_python_frames(Place& native, std::uint64_t identity, auto frames) {
  const auto [entry, is_new] =
      python_places_.try_emplace(identity ^ reinterpret_cast<std::uintptr_t>(&native));
  if (is_new) entry->second = {.return_addresses = native.return_addresses, .python_frames = frames()};
  return entry->second;
}

Place& CallStacks::here() {
  const auto depth = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  std::unique_ptr<Shortcut>& chain = shortcuts_[depth / 16 % shortcuts_.size()];
  Place* native =
      chain && chain->depth == depth && chain->matches() ? chain->place : &find_or_unwind(chain, depth);
  if (!python_.is_loaded() || !python_.is_running_here()) return *native;
  return with_python_frames(*native, python_.identity(), [&] { return python_.frames(); });
}

Place& CallStacks::here_at_leisure() {
  Place& place = here();
  if (!python_.is_loaded() || !place.python_frames.empty()) return place;
  std::vector<Frame> frames = python_.dumped_frames();
  if (frames.empty()) return place;
  std::uint64_t identity = 0;
  for (const Frame& frame : frames)
    identity = PythonStack::mix(identity, std::hash<std::string>()(frame.file), frame.line);
  return with_python_frames(place, identity, [&] { return std::move(frames); });
}

Place& CallStacks::find_or_unwind(std::unique_ptr<Shortcut>& chain, std::uintptr_t depth) {
  std::unique_ptr<Shortcut> found;
  unsigned length = 0;
  for (std::unique_ptr<Shortcut>* link = &chain; *link; link = &(*link)->next) {
    if ((*link)->depth == depth && (*link)->matches()) {
      found = std::move(*link);
      *link = std::move(found->next);
      break;
    }
    if (++length == longest_chain) (*link)->next.reset();
  }
  if (!found) {
    Unwound unwound;
    _Unwind_Backtrace(take_step, &unwound);
    found = std::make_unique<Shortcut>(Shortcut{.depth = depth});
    std::vector<std::uintptr_t> return_addresses;
    for (std::size_t index = 1; index < unwound.count; ++index) {
      const Unwound::Step step = unwound.steps[index];
      if (step.callers_stack <= depth) continue;  // of this function
      const std::uintptr_t* slot = slot_in(unwound.steps[index - 1].callers_stack, step);
      if (slot == nullptr) break;
      found->slots.push_back({slot, *slot});
      return_addresses.push_back(step.return_address);
    }
    found->place = &intern(return_addresses);
  }
  found->next = std::move(chain);
  chain = std::move(found);
  return *chain->place;
}

Place& CallStacks::intern(const std::vector<std::uintptr_t>& return_addresses) {
  return native_places_.try_emplace(return_addresses, Place{.return_addresses = return_addresses})
      .first->second;
}

}  // namespace verbsmith::soft::strict
