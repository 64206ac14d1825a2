// Registered buffers of one size, and slices that own them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "verbsmith/memory_region.hpp"
#include "verbsmith/protection_domain.hpp"

namespace verbsmith {

namespace detail {
[[noreturn, gnu::cold]] void throw_pool_exhausted(std::size_t count);
[[noreturn, gnu::cold]] void throw_not_lent(std::uint64_t id);

/// Inline, so that a program's ThreadSanitizer sees a buffer pass from one thread to the next.
class PoolState {
 public:
  static constexpr std::uint32_t none = UINT32_MAX;

  PoolState(const ProtectionDomain& pd, std::size_t count, std::size_t size, Access access);

  /// The index of a free buffer, which now has one reference; or `none`.
  std::uint32_t take() noexcept {
    std::uint64_t top = top_.load(std::memory_order_acquire);
    while (low(top) != none && !replace_top(top, slots_[low(top)].below.load(std::memory_order_relaxed))) {
    }
    if (low(top) == none) return none;
    Slot& slot = slots_[low(top)];
    slot.references.store(1, std::memory_order_relaxed);
    slot.loans.store(slot.loans.load(std::memory_order_relaxed) + round, std::memory_order_relaxed);
    taken_.fetch_add(1, std::memory_order_relaxed);
    return low(top);
  }
  void retain(std::uint32_t index) noexcept {
    slots_[index].references.fetch_add(1, std::memory_order_relaxed);
  }
  void release(std::uint32_t index) noexcept {
    if (slots_[index].references.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
    taken_.fetch_sub(1, std::memory_order_relaxed);
    std::uint64_t top = top_.load(std::memory_order_relaxed);
    do {
      slots_[index].below.store(low(top), std::memory_order_relaxed);
    } while (!replace_top(top, index));
  }

  std::uint64_t lend(std::uint32_t index) noexcept {
    retain(index);
    return high(slots_[index].loans.fetch_add(1, std::memory_order_release)) | (index + 1);
  }
  /// The buffer's index. The loan's reference passes to the caller.
  std::uint32_t reclaim(std::uint64_t id) {
    const std::uint32_t index = low(id) - 1;
    if (index >= count()) throw_not_lent(id);
    std::uint64_t loans = slots_[index].loans.load(std::memory_order_relaxed);
    do {
      if (high(loans) != high(id) || low(loans) == 0) throw_not_lent(id);
    } while (!slots_[index].loans.compare_exchange_weak(loans, loans - 1, std::memory_order_acquire));
    return index;
  }

  [[nodiscard]] std::size_t count() const noexcept { return slots_.size(); }
  [[nodiscard]] std::size_t available() const noexcept {
    return count() - taken_.load(std::memory_order_relaxed);
  }

  const std::size_t buffer_size;
  const std::size_t stride;
  const MemoryRegion region;

 private:
  /// The upper half of a word counts rounds, so that an old value is not taken for a new one.
  static constexpr std::uint64_t round = std::uint64_t{1} << 32U;
  static constexpr std::uint32_t low(std::uint64_t word) noexcept { return static_cast<std::uint32_t>(word); }
  static constexpr std::uint64_t high(std::uint64_t word) noexcept { return word - low(word); }

  struct Slot {
    std::atomic<std::uint32_t> references = 0;
    std::atomic<std::uint32_t> below = none;  ///< in the stack of free buffers
    std::atomic<std::uint64_t> loans = 0;     ///< a round for each `take`, and the ids that are out
  };

  bool replace_top(std::uint64_t& top, std::uint32_t index) noexcept {
    return top_.compare_exchange_weak(top, (high(top) + round) | index, std::memory_order_acq_rel);
  }

  std::vector<Slot> slots_;
  std::atomic<std::uint64_t> top_ = 0;
  std::atomic<std::size_t> taken_ = 0;
};
}  // namespace detail

/// A buffer of a BufferPool, or part of one, which any post takes. Copies and parts share the buffer, which
/// returns to the pool with the last of them. They keep the pool's memory registered.
/// Throws: EBADF if it is empty.
/// Threads: any.
/// Man: none.
class OwnedSlice {
 public:
  OwnedSlice() noexcept = default;
  OwnedSlice(const OwnedSlice& other) noexcept
      : pool_(other.pool_), slice_(other.slice_), index_(other.index_) {
    if (pool_) pool_->retain(index_);
  }
  OwnedSlice(OwnedSlice&& other) noexcept = default;
  OwnedSlice& operator=(OwnedSlice other) noexcept {
    pool_.swap(other.pool_);
    slice_ = other.slice_;
    std::swap(index_, other.index_);
    return *this;
  }
  ~OwnedSlice() {
    if (pool_) pool_->release(index_);
  }

  /// Whether it refers to a buffer.
  explicit operator bool() const noexcept { return pool_ != nullptr; }
  /// The memory, which holds whatever its last user left there.
  [[nodiscard]] std::span<std::byte> bytes() const {
    const MemoryRegion& region = pool().region;
    return region.bytes().subspan(slice_.address() - region.iova(), slice_.size());
  }
  /// In bytes; 0 if it is empty.
  [[nodiscard]] std::size_t size() const noexcept { return pool_ ? slice_.size() : 0; }
  /// Part of it, which owns the whole buffer too; without a length, all from `offset` on.
  /// Throws: ERANGE unless it lies within this slice.
  [[nodiscard]] OwnedSlice slice(std::size_t offset, std::size_t length) const {
    OwnedSlice part = *this;
    part.slice_ = operator const Slice&().slice(offset, length);
    return part;
  }
  [[nodiscard]] OwnedSlice slice(std::size_t offset) const { return slice(offset, size() - offset); }
  /// What a peer needs to reach it, if the pool's access allows that. The key opens all of the pool.
  [[nodiscard]] RemoteSlice remote() const { return {slice_.address(), size(), pool().region.rkey()}; }
  /// As a request names it, which keeps nothing alive.
  operator const Slice&() const {
    if (!pool_) detail::throw_empty_handle();
    return slice_;
  }

  /// An id for a request, which keeps the buffer from returning to the pool until `BufferPool::reclaim` is
  /// given that id. It is never 0. It does not keep the pool alive.
  [[nodiscard]] std::uint64_t lend() const { return pool().lend(index_); }

 private:
  friend class BufferPool;

  OwnedSlice(const std::shared_ptr<detail::PoolState>& pool, std::uint32_t index)
      : pool_(pool), slice_(pool->region.slice(index * pool->stride, pool->buffer_size)), index_(index) {}

  [[nodiscard]] detail::PoolState& pool() const {
    if (!pool_) detail::throw_empty_handle();
    return *pool_;
  }

  std::shared_ptr<detail::PoolState> pool_;
  Slice slice_;
  std::uint32_t index_ = 0;
};

/// Buffers of one size in one region. Taking and returning them needs no lock, allocation or system call.
/// Copies refer to the same pool, which must outlive the requests that use it.
///
///     OwnedSlice buffer = pool.take();
///     srq.post_recv(buffer, buffer.lend());
///     ...
///     OwnedSlice message = pool.reclaim(completion.id()).slice(0, completion.byte_len());
///
/// Throws: EBADF if the handle is empty.
/// Threads: any.
/// Man: none.
class BufferPool {
 public:
  BufferPool() noexcept = default;
  /// Allocates and registers `count` buffers of `size` bytes, each of which begins a cache line.
  /// Throws: EINVAL if either number is 0 or does not fit 32 bits. What `ProtectionDomain::allocate` throws.
  /// Man: ibv_reg_mr(3).
  BufferPool(const ProtectionDomain& pd, std::size_t count, std::size_t size,
             Access access = Access::local_write)
      : state_(std::make_shared<detail::PoolState>(pd, count, size, access)) {}

  /// A free buffer: the one that came back last, which is likely to be in the cache.
  /// Throws: ENOBUFS if there is none.
  [[nodiscard]] OwnedSlice take() const {
    OwnedSlice buffer = try_take();
    if (!buffer) detail::throw_pool_exhausted(count());
    return buffer;
  }
  /// A free buffer, or an empty slice if there is none.
  [[nodiscard]] OwnedSlice try_take() const {
    const std::uint32_t index = state().take();
    return index == detail::PoolState::none ? OwnedSlice() : OwnedSlice(state_, index);
  }
  /// Ends the loan of `OwnedSlice::lend`, once the request has completed, failed or been refused. The result
  /// is the whole buffer, and dropping it is what returns that to the pool.
  /// Throws: EINVAL unless `id` is on loan from this pool.
  // NOLINTNEXTLINE(modernize-use-nodiscard): a sent buffer is only to be returned
  OwnedSlice reclaim(std::uint64_t id) const { return {state_, state().reclaim(id)}; }

  /// Whether it refers to a pool.
  explicit operator bool() const noexcept { return state_ != nullptr; }
  /// How many buffers it has.
  [[nodiscard]] std::size_t count() const { return state().count(); }
  /// How many of them are free.
  [[nodiscard]] std::size_t available() const { return state().available(); }
  /// The bytes in each.
  [[nodiscard]] std::size_t buffer_size() const { return state().buffer_size; }
  /// The region that holds them all, which must not be registered anew.
  [[nodiscard]] const MemoryRegion& region() const { return state().region; }

 private:
  [[nodiscard]] detail::PoolState& state() const {
    if (!state_) detail::throw_empty_handle();
    return *state_;
  }

  std::shared_ptr<detail::PoolState> state_;
};

}  // namespace verbsmith
