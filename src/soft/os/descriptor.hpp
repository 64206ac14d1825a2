// The soft device's file descriptors, which share their table with an application that does not know of them.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

namespace verbsmith::soft {

/// Owns a descriptor. An application may close it, as daemons do with `closefrom`, and then get its number
/// for a file of its own. So each use first checks that the number still stands for the device's file.
class Descriptor {
 public:
  enum class InChild : bool {
    closed,  ///< or a forked child would hide its parent's death, and keep its names bound
    kept,
  };

  Descriptor() = default;

  /// Owns what `open` returns, with no fork in between. Empty, with errno set, if that is negative.
  explicit Descriptor(const std::function<int()>& open, InChild in_child = InChild::closed);

  /// The number to use, or -1 if the file is no longer there. Costs a system call.
  [[nodiscard]] int get() const noexcept;

  /// The number to compare with, which may be the application's by now.
  [[nodiscard]] int number() const noexcept { return state_ ? state_->number.load() : -1; }
  explicit operator bool() const noexcept { return number() >= 0; }

  /// Puts another file under the same number, which the application may know. Closes that file's own.
  void replace_with(Descriptor other) noexcept;
  void reset() noexcept { state_.reset(); }

 private:
  struct State {
    std::atomic<int> number = -1;
    int mark = 0;
    InChild in_child{};
  };

  struct Close {
    void operator()(State* state) const noexcept;
  };

  friend class DescriptorTable;

  std::unique_ptr<State, Close> state_;
};

/// The number of forks between the program's start and this process. An object made at another epoch
/// was inherited.
unsigned fork_epoch() noexcept;

/// Installs the fork handlers of Descriptor. Call it before installing handlers that take a lock under
/// which descriptors are opened or closed: fork then takes that lock first.
void watch_forks();

}  // namespace verbsmith::soft
