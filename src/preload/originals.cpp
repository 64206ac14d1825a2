#include "preload/originals.hpp"

#include <sys/syscall.h>
#include <unistd.h>

namespace verbsmith::preload::original {
namespace {

constinit Original<int(int, const char*, int, ...)> next_openat("openat");
constinit Original<int(int, const char*, struct stat*, int)> next_fstatat("fstatat");
constinit Original<int(int, struct stat*)> next_fstat("fstat");
constinit Original<int(int, const char*, int, unsigned, struct statx*)> next_statx("statx");
constinit Original<int(int, const char*, int, int)> next_faccessat("faccessat");
constinit Original<ssize_t(int, const char*, char*, size_t)> next_readlinkat("readlinkat");
constinit Original<off_t(int, off_t, int)> next_lseek("lseek");
constinit Original<ssize_t(int, void*, size_t, off_t)> next_pread("pread");
constinit Original<int(const char*)> next_chdir("chdir");
constinit Original<int(int)> next_fchdir("fchdir");

[[gnu::constructor]] void look_up_originals() {
  [](auto&... functions) { (functions.look_up(), ...); }(next_openat, next_fstatat, next_fstat, next_statx,
                                                         next_faccessat, next_readlinkat, next_lseek,
                                                         next_pread, next_chdir, next_fchdir);
  // An older C library lacks some, which must not be the program's first error.
  static_cast<void>(::dlerror());
}

long call(const auto& original, long number, auto... arguments) {
  auto* function = original.known();
  return function != nullptr ? function(arguments...) : ::syscall(number, arguments...);
}

}  // namespace

int openat(int folder, const char* path, int flags, mode_t mode) {
  return call(next_openat, SYS_openat, folder, path, flags, mode);
}

int fstatat(int folder, const char* path, struct stat* status, int flags) {
  return call(next_fstatat, SYS_newfstatat, folder, path, status, flags);
}

int fstat(int descriptor, struct stat* status) { return call(next_fstat, SYS_fstat, descriptor, status); }

int statx(int folder, const char* path, int flags, unsigned mask, struct statx* status) {
  return call(next_statx, SYS_statx, folder, path, flags, mask, status);
}

int faccessat(int folder, const char* path, int mode, int flags) {
  if (flags != 0) return next_faccessat(folder, path, mode, flags);  // the system call takes none
  return call(next_faccessat, SYS_faccessat, folder, path, mode, 0);
}

ssize_t readlinkat(int folder, const char* path, char* target, size_t size) {
  return call(next_readlinkat, SYS_readlinkat, folder, path, target, size);
}

off_t lseek(int descriptor, off_t offset, int whence) {
  return call(next_lseek, SYS_lseek, descriptor, offset, whence);
}

ssize_t pread(int descriptor, void* buffer, size_t size, off_t offset) {
  return call(next_pread, SYS_pread64, descriptor, buffer, size, offset);
}

int chdir(const char* path) { return call(next_chdir, SYS_chdir, path); }

int fchdir(int descriptor) { return call(next_fchdir, SYS_fchdir, descriptor); }

}  // namespace verbsmith::preload::original
