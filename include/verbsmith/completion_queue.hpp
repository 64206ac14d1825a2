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
#include "verbsmith/shortcut.hpp"

namespace verbsmith {

struct CqOptions {
  int entries = 256;
  CompletionChannel channel{};
  /// Without a `channel`, make one for this CQ alone, so that `wait` can sleep. It costs a descriptor.
  /// On a device without completion events the CQ goes without.
  bool own_channel = true;
  int vector = 0;
  void* user_context = nullptr;
};

namespace detail {
[[noreturn, gnu::cold]] void throw_poll_failure(ibv_cq* cq, int result);

inline std::size_t poll_into(ibv_cq* cq, ibv_wc* entries, std::size_t capacity) {
  const int count = ibv_poll_cq(cq, static_cast<int>(capacity), entries);
  if (count < 0) throw_poll_failure(cq, count);
  return static_cast<std::size_t>(count);
}
}  // namespace detail

/// What one poll took off a CQ.
class Completions {
 public:
  static constexpr std::size_t capacity = 16;

  explicit Completions(ibv_cq* cq)
      : size_(detail::poll_into(cq, reinterpret_cast<ibv_wc*>(entries_.data()), capacity)) {}

  [[nodiscard]] const Completion* begin() const noexcept { return entries_.data(); }
  [[nodiscard]] const Completion* end() const noexcept { return entries_.data() + size_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

 private:
  std::array<Completion, capacity> entries_;
  std::size_t size_;
};

class CompletionQueue : public Handle<CompletionQueue, ibv_cq> {
 public:
  CompletionQueue() noexcept = default;
  explicit CompletionQueue(std::shared_ptr<detail::Resource> resource) noexcept;

  [[nodiscard]] Context context() const;
  /// Empty if the CQ has none.
  [[nodiscard]] CompletionChannel channel() const;
  [[nodiscard]] int capacity() const { return checked()->cqe; }

  /// Takes what is there, up to 16 entries: `for (auto completion : cq.poll())`.
  [[nodiscard]] Completions poll() const { return Completions(pollable()); }
  /// Fills the start of `buffer`, and returns that part.
  [[nodiscard]] std::span<Completion> poll(std::span<Completion> buffer) const {
    return {buffer.data(),
            detail::poll_into(pollable(), reinterpret_cast<ibv_wc*>(buffer.data()), buffer.size())};
  }
  [[nodiscard]] std::span<ibv_wc> poll(std::span<ibv_wc> buffer) const {
    return {buffer.data(), detail::poll_into(pollable(), buffer.data(), buffer.size())};
  }
  [[nodiscard]] std::optional<Completion> poll_one() const {
    ibv_wc entry;
    if (detail::poll_into(pollable(), &entry, 1) == 0) return std::nullopt;
    return Completion(entry);
  }

  /// The next completion, failed or not: follow it with `.check()`. Spins briefly, then sleeps on the
  /// channel. If there is none, or other CQs share it, it polls between naps of up to a millisecond.
  /// Of several threads one does that, and the others sleep until it has left.
  [[nodiscard]] Completion wait(const Wait& wait = {}) const;
  /// The same, but returns nothing once `descriptor` is readable and the CQ is empty.
  [[nodiscard]] std::optional<Completion> wait_or_readable(int descriptor, const Wait& wait = {}) const;

  /// Asks for one event on the channel, at the next entry; or the next solicited or failed one.
  void arm(bool solicited_only = false) const;
  void resize(int entries) const;
  /// Holds an event back until there are `count` entries or `period` has passed.
  void moderate(std::uint16_t count, std::chrono::microseconds period) const;
  void modify(ibv_modify_cq_attr attributes) const;

 private:
  [[nodiscard]] ibv_cq* pollable() const {
    if (plain_.allows(native_)) [[likely]]
      return native();
    detail::release_cq_lock();
    return checked();
  }

  detail::Shortcut plain_;  ///< no extended poll can hold up a poll of this CQ
};

}  // namespace verbsmith
