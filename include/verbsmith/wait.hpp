// How long a blocking call may take, and what else may end it.
// Threads: any.
// Man: none.
#pragma once

#include <poll.h>

#include <chrono>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

namespace verbsmith {

namespace detail {
class Watch;
}

/// Lets one thread end the waits of others. Copies share one state, and it cannot be undone. One that has
/// been moved from must not be used.
class Cancellation {
 public:
  /// A state that is not cancelled. It takes a descriptor.
  /// Throws: the errno of eventfd, such as EMFILE.
  Cancellation();

  /// Ends every wait that is `cancelled_by` it, now and later. Safe in a signal handler.
  void cancel() const noexcept;
  /// Whether `cancel` has been called on any copy.
  [[nodiscard]] bool cancelled() const noexcept;
  /// Readable once cancelled.
  [[nodiscard]] int fd() const noexcept { return *descriptor_; }

 private:
  std::shared_ptr<const int> descriptor_;
};

/// The argument of every blocking call: pass a duration, a deadline, or nothing for no limit.
/// The call throws Error with ETIMEDOUT when time is up, and with ECANCELED when cancelled.
class Wait {
 public:
  /// The clock of deadlines.
  using Clock = std::chrono::steady_clock;
  /// What `on_signal` takes.
  using SignalCheck = void (*)(void* argument);

  constexpr Wait() noexcept = default;

  /// A timeout, counted from the start of each call. Zero or less looks once, without sleeping.
  template <typename Rep, typename Period>
  constexpr Wait(std::chrono::duration<Rep, Period> timeout) noexcept {
    // Compared as floating point, since converting hours::max() to nanoseconds would overflow.
    if (std::chrono::duration<double>(timeout) >= longest) return;
    limit_ = Limit::timeout;
    if (timeout > timeout.zero()) time_ = std::chrono::ceil<Clock::duration>(timeout);
  }

  /// A deadline, which all calls that get it share.
  constexpr Wait(Clock::time_point deadline) noexcept
      : time_(deadline.time_since_epoch()), limit_(Limit::deadline) {}

  /// No limit, like `{}`.
  [[nodiscard]] static constexpr Wait forever() noexcept { return {}; }

  /// A copy that also ends when `descriptor` is readable, in place of any earlier one. It must stay open
  /// during the wait.
  [[nodiscard]] constexpr Wait cancelled_by(int descriptor) const noexcept {
    Wait copy = *this;
    copy.cancel_descriptor_ = descriptor;
    return copy;
  }
  /// A copy that also ends once `cancellation` is cancelled, which must outlive the wait.
  [[nodiscard]] Wait cancelled_by(const Cancellation& cancellation) const noexcept {
    return cancelled_by(cancellation.fd());
  }
  Wait cancelled_by(Cancellation&&) const = delete;

  /// A wait goes on after a signal. With this it first calls `check`, which may throw to end it.
  /// `check` also runs before each sleep, for a signal that came while the call was spinning.
  [[nodiscard]] constexpr Wait on_signal(SignalCheck check, void* argument = nullptr) const noexcept {
    Wait copy = *this;
    copy.signal_check_ = check;
    copy.signal_argument_ = argument;
    return copy;
  }

  /// Fixes the deadline now, so that several steps share one timeout.
  [[nodiscard]] Wait started() const noexcept;
  /// The same wait, but over within `timeout` from now.
  [[nodiscard]] Wait at_most(Clock::duration timeout) const noexcept;
  /// The time that is left. Empty if there is no limit; never negative.
  [[nodiscard]] std::optional<Clock::duration> remaining() const noexcept;
  /// Whether no time is left.
  [[nodiscard]] bool expired() const noexcept { return remaining() == Clock::duration::zero(); }

  /// poll(2) under this wait. False means that time is up.
  /// Throws: ECANCELED if it is cancelled, the errno of poll, or what the signal check throws.
  [[nodiscard]] bool poll(std::span<pollfd> descriptors) const;

  /// The position of the first descriptor that is readable or hung up; negative ones are ignored.
  /// `what` completes the message "timed out waiting for ...".
  /// Throws: ETIMEDOUT when time is up. EBADF for a closed descriptor. What `poll` throws.
  std::size_t until_readable(std::initializer_list<int> descriptors, std::string_view what) const;

 private:
  friend class detail::Watch;

  enum class Limit : char { none, timeout, deadline };
  static constexpr std::chrono::hours longest{24 * 365 * 100};

  Clock::duration time_{};
  SignalCheck signal_check_ = nullptr;
  void* signal_argument_ = nullptr;
  int cancel_descriptor_ = -1;
  Limit limit_ = Limit::none;
};

}  // namespace verbsmith
