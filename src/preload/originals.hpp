// The C library's functions that this library stands in front of, or those of a later preloaded library.
#pragma once

#include <dlfcn.h>
#include <sys/stat.h>
#include <sys/types.h>

#include <atomic>

namespace verbsmith::preload {

/// Looked up at its first use. Declare it `constinit`, since it may be called before any constructor has run.
template <typename Function>
class Original {
 public:
  /// Give a `version` where there are several: without one, some C libraries answer with the oldest.
  constexpr explicit Original(const char* name, const char* version = nullptr) noexcept
      : name_(name), version_(version) {}

  /// Null until it has been looked up, or if there is none.
  [[nodiscard]] Function* known() const noexcept { return function_.load(std::memory_order_relaxed); }

  Function* look_up() noexcept {
    void* found = version_ == nullptr ? nullptr : ::dlvsym(RTLD_NEXT, name_, version_);
    if (found == nullptr) found = ::dlsym(RTLD_NEXT, name_);
    function_.store(reinterpret_cast<Function*>(found), std::memory_order_relaxed);
    return known();
  }

  auto operator()(auto... arguments) {
    Function* function = known();
    return (function != nullptr ? function : look_up())(arguments...);
  }

 private:
  const char* name_;
  const char* version_;
  std::atomic<Function*> function_ = nullptr;
};

/// Allocators call these while they start, and signal handlers at any time, but `dlsym` may allocate and
/// takes a lock. So they are looked up when the library is loaded, and until then make the system call
/// themselves.
namespace original {

int openat(int folder, const char* path, int flags, mode_t mode);
int fstatat(int folder, const char* path, struct stat* status, int flags);
int fstat(int descriptor, struct stat* status);
int statx(int folder, const char* path, int flags, unsigned mask, struct statx* status);
int faccessat(int folder, const char* path, int mode, int flags);
ssize_t readlinkat(int folder, const char* path, char* target, size_t size);
off_t lseek(int descriptor, off_t offset, int whence);
ssize_t pread(int descriptor, void* buffer, size_t size, off_t offset);
int chdir(const char* path);
int fchdir(int descriptor);

}  // namespace original
}  // namespace verbsmith::preload
