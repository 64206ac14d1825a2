#include "verbsmith/buffer_pool.hpp"

#include "verbs/failure.hpp"

namespace verbsmith::detail {
namespace {

std::size_t stride_for(std::size_t count, std::size_t size) {
  constexpr std::size_t cache_line = 64;
  constexpr std::size_t most = UINT32_MAX - cache_line;
  if (count == 0 || size == 0 || count > most || size > most) {
    throw Error(EINVAL, format("cannot make a pool of {} buffers of {} bytes: both must be from 1 to {}",
                               count, size, most));
  }
  return (size + cache_line - 1) / cache_line * cache_line;
}

/// Far apart for each pool, so that one does not take another's ids for its own.
std::uint32_t first_round() noexcept {
  constexpr std::uint32_t golden_ratio = 0x9e3779b9;
  static constinit std::atomic<std::uint32_t> next = 0;
  return next.fetch_add(golden_ratio, std::memory_order_relaxed);
}

}  // namespace

PoolState::PoolState(const ProtectionDomain& pd, std::size_t count, std::size_t size, Access access)
    : buffer_size(size),
      stride(stride_for(count, size)),
      region(pd.allocate(count * stride, access)),
      slots_(count) {
  const std::uint64_t loans = first_round() * round;
  for (std::size_t index = 0; index < count; ++index) {
    slots_[index].below.store(index + 1 < count ? index + 1 : none, std::memory_order_relaxed);
    slots_[index].loans.store(loans, std::memory_order_relaxed);
  }
}

void throw_pool_exhausted(std::size_t count) {
  throw Error(ENOBUFS, format("cannot take a buffer: all {} of the pool are in use or on loan", count));
}

void throw_not_lent(std::uint64_t id) {
  throw Error(
      EINVAL,
      format("cannot reclaim the id {:#x}: this pool did not lend it, or has reclaimed it already", id));
}

}  // namespace verbsmith::detail
