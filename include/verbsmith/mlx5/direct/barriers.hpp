// The order in which a card sees the CPU's accesses, and the CPU the card's. Not for programs to use.
//
// Rings and doorbell records are ordinary memory. The doorbell is a register that is mapped write-combining,
// so not even x86-64 orders a store to it. On Arm, C++'s fences order accesses only among the CPUs.
#pragma once

#include <atomic>

namespace verbsmith::detail::direct {

/// Between writing queue entries and the doorbell record that counts them.
inline void before_record() noexcept {
#if defined(__x86_64__)
  asm volatile("" ::: "memory");
#elif defined(__aarch64__)
  asm volatile("dmb oshst" ::: "memory");
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

/// Before the doorbell, so that it does not pass the record. After it, so that it leaves the CPU at once.
inline void around_doorbell() noexcept {
#if defined(__x86_64__)
  asm volatile("sfence" ::: "memory");
#elif defined(__aarch64__)
  asm volatile("dsb st" ::: "memory");
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

/// Between a completion's owner bit and its other bytes, and between those and giving its place back.
inline void after_reading() noexcept {
#if defined(__x86_64__)
  asm volatile("" ::: "memory");
#elif defined(__aarch64__)
  asm volatile("dmb oshld" ::: "memory");
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

}  // namespace verbsmith::detail::direct
