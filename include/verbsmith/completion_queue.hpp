// The queue in which work requests end.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <optional>
#include <span>

#include "verbsmith/completion.hpp"
#include "verbsmith/completion_channel.hpp"
#include "verbsmith/poll_state.hpp"

namespace verbsmith {

/// For `Context::create_cq`.
/// Man: ibv_create_cq(3).
struct CqOptions {
  int entries = 256;            ///< the least that it must hold; the device may round it up
  CompletionChannel channel{};  ///< gets its events; it must be of the same context
  /// Without a `channel`, make one for this CQ alone, so that `wait` can sleep. It costs a descriptor.
  /// On a device without completion events the CQ goes without.
  bool own_channel = true;
  int vector = 0;                ///< the interrupt vector, below `Context::completion_vectors`
  void* user_context = nullptr;  ///< stored in `cq_context`, which the library never reads
};

namespace detail {
[[noreturn, gnu::cold]] void throw_poll_failure(ibv_cq* cq, int result);

/// Tells the compiler what it cannot know of a call into the provider.
[[gnu::always_inline]] inline void assume(bool fact) noexcept {
  if (!fact) __builtin_unreachable();
}

inline std::size_t poll_into(ibv_cq* cq, ibv_wc* entries, std::size_t capacity) {
  const int count = ibv_poll_cq(cq, static_cast<int>(capacity), entries);
  if (count <= 0) {
    if (count < 0) throw_poll_failure(cq, count);
    return 0;
  }
  assume(static_cast<std::size_t>(count) <= capacity);
  return static_cast<std::size_t>(count);
}
}  // namespace detail

/// What one poll took off a CQ.
/// Threads: any.
/// Man: ibv_poll_cq(3).
class Completions {
 public:
  static constexpr std::size_t capacity = 16;  ///< the most entries that one poll takes

  /// Polls `cq`, which must not be null, once. `CompletionQueue::poll` is the usual way to get one.
  /// Throws: the driver's errno if it refuses.
  explicit Completions(ibv_cq* cq)
      : size_(detail::poll_into(cq, reinterpret_cast<ibv_wc*>(entries_.data()), capacity)) {}

  /// The oldest entry.
  [[nodiscard]] const Completion* begin() const noexcept { return entries_.data(); }
  /// Past the newest entry.
  [[nodiscard]] const Completion* end() const noexcept { return entries_.data() + size_; }
  /// How many entries the poll took.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  /// Whether the CQ had none.
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

 private:
  std::array<Completion, capacity> entries_;
  std::size_t size_;
};

/// A CQ, which `Context::create_cq` makes. Each entry goes to one caller.
/// Threads: any, but one at a time if the CQ is `single_threaded` or in a thread domain.
/// Man: ibv_create_cq(3).
class CompletionQueue : public Handle<CompletionQueue, ibv_cq> {
 public:
  CompletionQueue() noexcept = default;
  explicit CompletionQueue(std::shared_ptr<detail::Resource> resource) noexcept;

  /// The context that created it.
  [[nodiscard]] Context context() const;
  /// The channel that gets its events. Empty if the CQ has none.
  [[nodiscard]] CompletionChannel channel() const;
  /// How many entries it holds, which may be more than was asked for.
  [[nodiscard]] int capacity() const { return checked()->cqe; }

  /// Takes what is there, up to 16 entries: `for (auto completion : cq.poll())`. Entries that the loop does
  /// not reach are lost.
  /// Man: ibv_poll_cq(3).
  [[nodiscard]] Completions poll() const { return Completions(pollable()); }
  /// Fills the start of `buffer` without waiting, and returns that part.
  /// Man: ibv_poll_cq(3).
  [[nodiscard]] std::span<Completion> poll(std::span<Completion> buffer) const {
    return {buffer.data(),
            detail::poll_into(pollable(), reinterpret_cast<ibv_wc*>(buffer.data()), buffer.size())};
  }
  [[nodiscard]] std::span<ibv_wc> poll(std::span<ibv_wc> buffer) const {
    return {buffer.data(), detail::poll_into(pollable(), buffer.data(), buffer.size())};
  }
  /// Takes the oldest entry if there is one, without waiting.
  /// Man: ibv_poll_cq(3).
  [[nodiscard]] std::optional<Completion> poll_one() const {
    ibv_wc entry;
    if (detail::poll_into(pollable(), &entry, 1) == 0) return std::nullopt;
    return Completion(entry);
  }

  /// The next completion, failed or not: follow it with `.check()`. It spins briefly, then sleeps on the
  /// channel that `own_channel` made. Without that channel, if other CQs share it, or once `arm` has been
  /// called, it polls between sleeps of up to a millisecond. Of several threads one does that, and the others
  /// sleep until it has left.
  /// Throws: ETIMEDOUT or ECANCELED if `wait` ends first. EINVAL while a `start_poll` stands at an entry.
  /// Man: ibv_poll_cq(3), ibv_get_cq_event(3).
  [[nodiscard]] Completion wait(const Wait& wait = {}) const;
  /// Like `wait`, but returns nothing once `descriptor` is readable and the CQ is empty.
  /// Throws: ETIMEDOUT or ECANCELED if `wait` ends first. EINVAL while a `start_poll` stands at an entry.
  /// Man: ibv_poll_cq(3), ibv_get_cq_event(3).
  [[nodiscard]] std::optional<Completion> wait_or_readable(int descriptor, const Wait& wait = {}) const;

  /// Asks for one event on the channel, at the next entry; or the next solicited or failed one. Entries that
  /// are there already raise none. From then on `wait` leaves the channel's events to the program.
  /// Man: ibv_req_notify_cq(3).
  void arm(bool solicited_only = false) const;
  /// Makes room for at least `entries`, which must be no fewer than the CQ has now.
  /// Throws: EINVAL while a `start_poll` stands at an entry.
  /// Man: ibv_resize_cq(3).
  void resize(int entries) const;
  /// Holds an event back until there are `count` entries or `period` has passed.
  /// Throws: EINVAL unless `period` is 0 to 65535 microseconds.
  /// Man: ibv_modify_cq(3).
  void moderate(std::uint16_t count, std::chrono::microseconds period) const;
  /// Sets the moderation from rdma-core's struct.
  /// Man: ibv_modify_cq(3).
  void modify(ibv_modify_cq_attr attributes) const;

 private:
  [[nodiscard]] ibv_cq* pollable() const {
    checked();
    if (detail::holds_cq_lock() && !is_plain_) [[unlikely]]
      detail::pause_poll();
    return polled_;
  }

  ibv_cq* polled_ = nullptr;  ///< `native()`, or its stand-in on mlx5's direct data path
  bool is_plain_ = false;     ///< no extended poll can hold up a poll of this CQ
};

}  // namespace verbsmith
