// What ThreadSanitizer is told, in a program that runs under it.
//
// It cannot see a NIC's DMA, and it does see a provider's locks. Of a soft device that was compiled without
// it, it would see the opposite: each memcpy, and none of the atomic operations that order them.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are the sanitizer's
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __tsan_acquire(void* address);
[[gnu::weak, gnu::visibility("default")]] void __tsan_release(void* address);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesBegin(const char* file, int line);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesEnd(const char* file, int line);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

#if defined(__SANITIZE_THREAD__)
#define VERBSMITH_THREAD_SANITIZER true
#elif defined(__has_feature)
#define VERBSMITH_THREAD_SANITIZER __has_feature(thread_sanitizer)
#else
#define VERBSMITH_THREAD_SANITIZER false
#endif

namespace verbsmith::soft::race_detector {

/// True if the device itself was compiled with the sanitizer, which then checks it like any other code.
inline constexpr bool sees_the_device = VERBSMITH_THREAD_SANITIZER;

/// True if the sanitizer is in the process, and sees only the device's calls of the C library.
inline bool needs_hints() noexcept { return !sees_the_device && &AnnotateIgnoreWritesBegin != nullptr; }

inline void acquired(void* lock) noexcept {
  if (needs_hints()) __tsan_acquire(lock);
}

inline void releasing(void* lock) noexcept {
  if (needs_hints()) __tsan_release(lock);
}

// Despite their names, these two cover reads as well.
inline void begin_ignoring() noexcept { AnnotateIgnoreWritesBegin(__FILE__, __LINE__); }
inline void end_ignoring() noexcept { AnnotateIgnoreWritesEnd(__FILE__, __LINE__); }

/// Hides this thread's accesses for a scope.
class Hidden {
 public:
  explicit Hidden(bool hides = needs_hints()) noexcept : hides_(hides) {
    if (hides_) begin_ignoring();
  }
  Hidden(const Hidden&) = delete;
  Hidden& operator=(const Hidden&) = delete;
  ~Hidden() {
    if (hides_) end_ignoring();
  }

 private:
  bool hides_;
};

/// Hides a copy that a NIC would make by DMA. Without instrumentation, the engine's lock hides it already.
struct Dma : Hidden {
  Dma() noexcept : Hidden(sees_the_device) {}
};

}  // namespace verbsmith::soft::race_detector
