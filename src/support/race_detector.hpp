// What ThreadSanitizer is told, in a program that runs under it.
//
// Of a library that was compiled without it, it sees the calls of the C library, such as each memcpy and
// free, but none of the atomic operations that order them.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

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

namespace verbsmith::support::race_detector {

/// True if this code was compiled with the sanitizer, which then checks it like any other.
inline constexpr bool is_instrumented = VERBSMITH_THREAD_SANITIZER;

/// True if the sanitizer is in the process, and sees only this code's calls of the C library.
inline bool needs_hints() noexcept { return !is_instrumented && &AnnotateIgnoreWritesBegin != nullptr; }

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

/// For a shared_ptr that the program copies too. If the library drops the last reference, the sanitizer
/// misses the decrement that orders the destruction after every other thread's use, so the destruction is
/// hidden.
template <typename Object>
struct Allocator {
  using value_type = Object;

  Allocator() = default;
  template <typename Other>
  Allocator(const Allocator<Other>&) noexcept {}
  friend bool operator==(const Allocator&, const Allocator&) = default;

  static Object* allocate(std::size_t count) { return std::allocator<Object>().allocate(count); }
  static void deallocate(Object* objects, std::size_t count) noexcept {
    const Hidden hidden;
    std::allocator<Object>().deallocate(objects, count);
  }
  template <typename Other>
  static void destroy(Other* object) noexcept {
    const Hidden hidden;
    std::destroy_at(object);
  }
};

/// std::make_shared with that allocator.
template <typename Object, typename... Arguments>
std::shared_ptr<Object> make_shared(Arguments&&... arguments) {
  return std::allocate_shared<Object>(Allocator<Object>(), std::forward<Arguments>(arguments)...);
}

/// The same for an object that has a deleter.
template <typename Object, typename Deleter>
std::shared_ptr<Object> share(Object* object, Deleter deleter) {
  const auto hidden_deleter = [deleter](Object* last) {
    const Hidden hidden;
    deleter(last);
  };
  return {object, hidden_deleter, Allocator<Object>()};
}

}  // namespace verbsmith::support::race_detector
