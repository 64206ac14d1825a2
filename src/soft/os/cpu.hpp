// What differs between processors.
#pragma once

namespace verbsmith::soft {

/// True where the processor shows its stores to others in the order in which they were made.
#if defined(__x86_64__)
inline constexpr bool keeps_stores_in_order = true;
#else
inline constexpr bool keeps_stores_in_order = false;
#endif

/// Starts to take a cache line from the other cores.
inline void prefetch_for_writing(const void* address) noexcept {
#if defined(__x86_64__)
  // Without -mprfchw the builtin prefetches for reading, which leaves a shared line as it is.
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

/// Each pause takes about 20 ns.
inline void spin_pause(unsigned pauses = 1) noexcept {
  for (; pauses != 0; --pauses) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");  // `yield` takes no time on most cores
#endif
  }
}

}  // namespace verbsmith::soft
