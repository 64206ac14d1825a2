// The owner of a file descriptor.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

namespace verbsmith::support {

/// Owns a descriptor. An application that does not know of it may close it, as daemons do with `closefrom`,
/// and then get its number for a file of its own. So the file is marked, and `get` and the destructor first
/// check that the number still stands for it.
class Descriptor {
 public:
  enum class InChild : bool {
    closed,  ///< or a forked child would hide its parent's death, and keep its names bound
    kept,
  };

  Descriptor() = default;

  /// Owns what `open` returns, with no fork in between. Empty, with errno set, if that is negative.
  explicit Descriptor(const std::function<int()>& open, InChild in_child = InChild::closed);

  /// The same for a descriptor that the application has asked for, and so must leave open. It has no mark,
  /// costs no system calls but `open` and `close`, and stays open in a forked child.
  [[nodiscard]] static Descriptor unmarked(const std::function<int()>& open);

  /// The number to use, or -1 if the file is no longer there. Checking the mark costs a system call.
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
    bool is_marked = false;
    int mark = 0;
    InChild in_child{};
  };

  struct Close {
    void operator()(State* state) const noexcept;
  };

  friend class DescriptorTable;

  std::unique_ptr<State, Close> state_;
};

/// Installs the fork handlers of Descriptor. Call it before installing handlers that take a lock under
/// which descriptors are opened or closed: fork then takes that lock first.
void watch_forks();

}  // namespace verbsmith::support
