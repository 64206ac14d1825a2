// The CQ of the direct data path.
// Man: mlx5dv_init_obj(3), ibv_poll_cq(3).
#pragma once

#include <iterator>
#include <optional>
#include <span>

#include "verbsmith/completion_queue.hpp"
#include "verbsmith/mlx5/direct/completion_ring.hpp"

namespace verbsmith::mlx5 {

/// The completions of a DirectCq, for one loop. Each step takes one off the CQ, so a loop that ends early
/// loses none. The CQ must outlive it.
/// Threads: as for DirectCq.
class DirectCompletions {
 public:
  /// Stands at a completion that has been taken.
  class Iterator {
   public:
    /// For std::input_iterator.
    using value_type = Completion;
    /// For std::input_iterator.
    using difference_type = std::ptrdiff_t;

    /// Good until the next step.
    const Completion& operator*() const noexcept { return current_; }
    /// Takes the next completion, if there is one.
    [[gnu::always_inline]] Iterator& operator++() noexcept {
      const mlx5_cqe64* entry = ring_->find(ring_->consumed);
      is_at_end_ = entry == nullptr;
      if (is_at_end_) return *this;
      ring_->take(*entry, reinterpret_cast<ibv_wc&>(current_));
      ring_->release();
      return *this;
    }
    void operator++(int) noexcept { ++*this; }
    /// Whether the CQ had no more.
    bool operator==(std::default_sentinel_t /*end*/) const noexcept { return is_at_end_; }

   private:
    friend class DirectCompletions;
    explicit Iterator(detail::direct::CompletionRing& ring) noexcept : ring_(&ring) {}

    detail::direct::CompletionRing* ring_;
    Completion current_{ibv_wc{}};
    bool is_at_end_ = false;
  };

  /// Takes the oldest completion, if there is one.
  [[nodiscard, gnu::always_inline]] Iterator begin() const noexcept { return ++Iterator(ring_); }
  /// Reached when the CQ is empty.
  [[nodiscard]] static std::default_sentinel_t end() noexcept { return {}; }

 private:
  friend class DirectCq;
  explicit DirectCompletions(detail::direct::CompletionRing& ring) noexcept : ring_(ring) {}

  detail::direct::CompletionRing& ring_;
};

/// A CQ whose entries the library reads itself, which `create_direct_cq` makes. Every queue that completes
/// here is on the direct data path: those of RC QPs and DC initiators, and DirectSrqs. It raises no events,
/// so `wait` polls between short sleeps.
/// Threads: one at a time, for the CQ together with its QPs and SRQs. Or else any, if all of them use only
/// the calls of the base classes, which take a lock.
class DirectCq : public CompletionQueue {
 public:
  DirectCq() noexcept = default;
  /// Another handle of one, such as a QP's `send_cq()`.
  /// Throws: EINVAL unless `create_direct_cq` made it. EBADF if it is empty.
  explicit DirectCq(CompletionQueue cq);

  /// Takes what is there, one entry at each step: `for (const auto& completion : cq.poll())`.
  /// Throws: EBADF if the handle is empty.
  [[nodiscard]] DirectCompletions poll() const { return DirectCompletions(ring()); }
  /// Fills the start of `buffer` without waiting, and returns that part.
  /// Throws: EBADF if the handle is empty.
  [[nodiscard, gnu::always_inline]] std::span<Completion> poll(std::span<Completion> buffer) const {
    return buffer.first(ring().take_into({reinterpret_cast<ibv_wc*>(buffer.data()), buffer.size()}));
  }
  [[nodiscard, gnu::always_inline]] std::span<ibv_wc> poll(std::span<ibv_wc> buffer) const {
    return buffer.first(ring().take_into(buffer));
  }
  /// Takes the oldest entry if there is one, without waiting.
  /// Throws: EBADF if the handle is empty.
  [[nodiscard, gnu::always_inline]] std::optional<Completion> poll_one() const {
    const auto oldest = poll().begin();
    if (oldest == std::default_sentinel) return std::nullopt;
    return *oldest;
  }

 private:
  [[nodiscard]] detail::direct::CompletionRing& ring() const {
    checked();
    return *ring_;
  }

  detail::direct::CompletionRing* ring_ = nullptr;
};

/// Creates a CQ of at least `entries`. A QP that fails completes each of its requests, so the CQ must hold
/// the depths of all its queues together, and creating one more than that throws EINVAL.
/// Throws: EOPNOTSUPP for a device that is not mlx5, EBADF if `context` is empty, or the driver's errno if it
/// refuses.
/// Threads: any.
[[nodiscard]] DirectCq create_direct_cq(const Context& context, int entries = 1023);

}  // namespace verbsmith::mlx5
