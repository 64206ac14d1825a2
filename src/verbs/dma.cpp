#include "verbsmith/dma.hpp"

#include <endian.h>

#include <atomic>

#include "verbs/failure.hpp"

namespace verbsmith {
namespace {

template <typename Word>
void store(void* address, Word value) {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  if (number == 0 || number % sizeof value != 0) {
    throw Error(EINVAL, detail::format("cannot write {0} bytes to a register at {1:#x}: its address must be "
                                       "a multiple of {0}, and not 0",
                                       sizeof value, number));
  }
  __atomic_store_n(static_cast<volatile Word*>(address), value, __ATOMIC_RELAXED);
}

}  // namespace

// On Arm and RISC-V the language's fences order memory among CPUs only, and a device lies outside them.
void to_device_barrier() noexcept {
#if defined(__aarch64__)
  __asm__ volatile("dmb oshst" ::: "memory");
#elif defined(__riscv)
  __asm__ volatile("fence iorw, iorw" ::: "memory");
#elif defined(__x86_64__)
  std::atomic_signal_fence(std::memory_order_seq_cst);  // x86 keeps stores in order
#else
  __sync_synchronize();
#endif
}

void from_device_barrier() noexcept {
#if defined(__aarch64__)
  __asm__ volatile("dmb oshld" ::: "memory");
#elif defined(__riscv)
  __asm__ volatile("fence iorw, iorw" ::: "memory");
#elif defined(__x86_64__)
  __asm__ volatile("lfence" ::: "memory");
#else
  __sync_synchronize();
#endif
}

void write_register_be32(void* address, std::uint32_t value) { store(address, htobe32(value)); }

void write_register_be64(void* address, std::uint64_t value) { store(address, htobe64(value)); }

}  // namespace verbsmith
