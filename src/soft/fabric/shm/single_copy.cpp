#include "soft/fabric/shm/single_copy.hpp"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "soft/os/cpu.hpp"

namespace verbsmith::soft {

bool SingleCopy::is_revoked() noexcept {
  if (note_.revoked.load() != 0) state_ = State::revoked;
  return state_ == State::revoked;
}

bool SingleCopy::copy(std::byte* to, Bytes from) noexcept {
  const std::size_t tail = std::min(from.size(), ordered_tail);
  if constexpr (keeps_stores_in_order) return fetch(to, from, tail);
  // The kernel puts no fence between the parts of one call.
  const std::size_t lead = from.size() - tail;
  return fetch(to, from.first(lead), 0) && fetch(to + lead, from.last(tail), tail);
}

bool SingleCopy::fetch(std::byte* to, Bytes from, std::size_t tail) noexcept {
  if (is_revoked()) return false;
  std::atomic_thread_fence(std::memory_order_release);
  std::uint64_t secret = 0;
  const std::size_t lead = from.size() - tail;
  const std::array<iovec, 3> ours{{{&secret, sizeof secret}, {to, lead}, {to + lead, tail}}};
  const std::array<iovec, 2> theirs{{{reinterpret_cast<void*>(note_.secret_address), sizeof secret},
                                     {const_cast<std::byte*>(from.data()), from.size()}}};
  // The raw system call: a sanitizer would reject on-demand memory that is not mapped.
  const long copied =
      ::syscall(SYS_process_vm_readv, sender_, ours.data(), ours.size(), theirs.data(), theirs.size(), 0UL);
  // What was copied after the revocation may be anything.
  std::atomic_thread_fence(std::memory_order_acquire);
  if (is_revoked()) return false;
  if (copied == static_cast<long>(sizeof secret + from.size()) && secret == note_.secret) return true;
  state_ = State::unreadable;
  return false;
}

}  // namespace verbsmith::soft
