// The C library's functions by which programs look for a device's files: UCX ignores a device that has
// no node in /dev/infiniband, and many programs read GID types from sysfs.
//
// Any other path goes to the function's `...at` sibling. Looking the original up with dlsym instead
// could allocate, and allocators open files while they start.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "preload/device_files.hpp"
#include "preload/export.hpp"

namespace verbsmith::preload {
namespace {

/// For a device's node, a character device that everyone may use.
const char* redirect(const char* path) { return is_device_node(path) ? "/dev/null" : path; }

int open_text(const std::string& text, bool close_on_exec) {
  const int fd = ::memfd_create("verbsmith-sysfs", close_on_exec ? MFD_CLOEXEC : 0);
  if (fd < 0 || ::pwrite(fd, text.data(), text.size(), 0) >= 0) return fd;
  ::close(fd);
  return -1;
}

int open_file(decltype(::openat)* open_at, const char* path, int flags, va_list rest) {
  const bool has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const auto text = (flags & O_ACCMODE) == O_RDONLY ? read_attribute(path) : std::nullopt;
  if (text) return open_text(*text, (flags & O_CLOEXEC) != 0);
  return open_at(AT_FDCWD, path, flags, has_mode ? va_arg(rest, mode_t) : 0);
}

FILE* open_stream(const char* function, const char* path, const char* mode) {
  if (const auto text = mode[0] == 'r' ? read_attribute(path) : std::nullopt) {
    const int fd = open_text(*text, std::strchr(mode, 'e') != nullptr);
    return fd < 0 ? nullptr : ::fdopen(fd, "r");
  }
  return reinterpret_cast<decltype(::fopen)*>(::dlsym(RTLD_NEXT, function))(path, mode);
}

}  // namespace

// The labels give the exported names, which the C library's headers redefine in several ways.
int stat_hook(const char* path, struct stat* status) __asm__("stat");
int stat64_hook(const char* path, struct stat64* status) __asm__("stat64");
int old_stat_hook(int version, const char* path, struct stat* status) __asm__("__xstat");
int old_stat64_hook(int version, const char* path, struct stat64* status) __asm__("__xstat64");
int access_hook(const char* path, int mode) __asm__("access");
int open_hook(const char* path, int flags, ...) __asm__("open");
int open64_hook(const char* path, int flags, ...) __asm__("open64");
FILE* fopen_hook(const char* path, const char* mode) __asm__("fopen");
FILE* fopen64_hook(const char* path, const char* mode) __asm__("fopen64");

int stat_hook(const char* path, struct stat* status) {
  return ::fstatat(AT_FDCWD, redirect(path), status, 0);
}
int stat64_hook(const char* path, struct stat64* status) {
  return ::fstatat64(AT_FDCWD, redirect(path), status, 0);
}
int old_stat_hook(int /*version*/, const char* path, struct stat* status) { return stat_hook(path, status); }
int old_stat64_hook(int /*version*/, const char* path, struct stat64* status) {
  return stat64_hook(path, status);
}
int access_hook(const char* path, int mode) { return ::faccessat(AT_FDCWD, redirect(path), mode, 0); }
FILE* fopen_hook(const char* path, const char* mode) { return open_stream("fopen", path, mode); }
FILE* fopen64_hook(const char* path, const char* mode) { return open_stream("fopen64", path, mode); }

int open_hook(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int fd = open_file(::openat, path, flags, rest);
  va_end(rest);
  return fd;
}

int open64_hook(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int fd = open_file(::openat64, path, flags, rest);
  va_end(rest);
  return fd;
}

extern "C" const char* ibv_get_sysfs_path() { return "/sys"; }

/// Reads a file into `text` as a string with no final newline, and returns its length or -1.
extern "C" int ibv_read_sysfs_file(const char* folder, const char* file, char* text, size_t size) {
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%s/%s", folder, file);
  const int fd = open_hook(path.data(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return -1;
  auto length = ::read(fd, text, size);
  ::close(fd);
  if (length < 0) return -1;
  if (length > 0 && text[length - 1] == '\n') --length;
  if (static_cast<size_t>(length) == size) {
    errno = EOVERFLOW;
    return -1;
  }
  text[length] = '\0';
  return static_cast<int>(length);
}

}  // namespace verbsmith::preload

VERBSMITH_VERSION(ibv_get_sysfs_path, "IBVERBS_1.0")
VERBSMITH_VERSION(ibv_read_sysfs_file, "IBVERBS_1.0")
