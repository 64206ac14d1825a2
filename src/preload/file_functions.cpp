// The C library's functions by which programs open and examine a device's files. Any other path goes on to
// the function's original, or to that of its `...at` sibling.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "preload/emulated_card.hpp"
#include "preload/export.hpp"
#include "preload/originals.hpp"
#include "preload/paths.hpp"
#include "support/device_tree.hpp"

// So one function serves under both names.
static_assert(sizeof(struct stat) == sizeof(struct stat64) && sizeof(off_t) == sizeof(off64_t));

namespace verbsmith::preload {
namespace {

constinit Original<FILE*(const char*, const char*)> original_fopen("fopen");
constinit Original<FILE*(const char*, const char*, FILE*)> original_freopen("freopen");
constinit Original<int(const char*, struct statfs*)> original_statfs("statfs");
constinit Original<int(const char*, struct statvfs*)> original_statvfs("statvfs");
constinit Original<ssize_t(const char*, const char*, void*, size_t)> original_getxattr("getxattr");
constinit Original<ssize_t(const char*, const char*, void*, size_t)> original_lgetxattr("lgetxattr");
constinit Original<ssize_t(const char*, char*, size_t)> original_listxattr("listxattr");
constinit Original<ssize_t(const char*, char*, size_t)> original_llistxattr("llistxattr");

Follow follow_unless(int flag) { return flag != 0 ? Follow::no : Follow::yes; }

int open_node(const std::string& path, const Node& node, int flags) {
  if ((flags & O_CREAT) != 0 && (flags & O_EXCL) != 0) return fail_with(EEXIST);
  if ((flags & O_DIRECTORY) != 0 && node.type != S_IFDIR) return fail_with(ENOTDIR);
  if (node.type == S_IFLNK) return fail_with(ELOOP);
  if (node.type == S_IFCHR) {
    namespace tree = support::device_tree;
    if (const card::Card* card = emulated_card(); card != nullptr && major(node.device) == tree::verbs_major)
      return open_card(minor(node.device) - tree::first_verbs_minor, flags);
    return original::openat(AT_FDCWD, tree::node_stand_in, flags & ~O_CREAT, 0);
  }
  if ((flags & O_ACCMODE) != O_RDONLY) return fail_with(node.type == S_IFDIR ? EISDIR : EACCES);
  return open_stand_in(path, node, (flags & O_CLOEXEC) != 0);
}

int open_file(int folder, const char* path, int flags, mode_t mode) {
  return route(
      folder, path, follow_unless(flags & O_NOFOLLOW),
      [=](int from, const char* real) { return original::openat(from, real, flags, mode); },
      [=](const std::string& found, const Node& node) { return open_node(found, node, flags); });
}

bool takes_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

int flags_of(const char* mode) {
  const std::string_view letters(mode, std::strcspn(mode, ","));
  const bool reads_only = letters.starts_with('r') && letters.find('+') == std::string_view::npos;
  return (reads_only ? O_RDONLY : O_RDWR) | (letters.find('e') == std::string_view::npos ? 0 : O_CLOEXEC);
}

/// With AT_EMPTY_PATH, an empty path may mean the working directory.
const char* named(int folder, const char* path, int flags) {
  const bool is_empty = (flags & AT_EMPTY_PATH) != 0 && path != nullptr && *path == '\0';
  return is_empty && folder == AT_FDCWD && is_working_in_tree() ? "." : path;
}

int disguised(int result, auto* status) {
  if (result == 0) disguise(*status);
  return result;
}

/// sysfs makes a file's text anew for a read from its start, which is how monitors follow a counter.
int renew(int descriptor) {
  return without_exceptions([=] {
    const auto path = file_of_stand_in(descriptor);
    if (!path) return 0;
    const auto place = locate(AT_FDCWD, path->c_str(), Follow::yes);
    if (!place || !place->node) return fail_with(ENODEV);
    renew_stand_in(descriptor, place->path, *place->node);
    return 0;
  });
}

/// A stream seeks within the C library, and within its buffer if it can.
int renew(FILE* stream) {
  return without_exceptions([=] {
    const int callers_errno = errno;
    const int descriptor = ::fileno_unlocked(stream);
    errno = callers_errno;  // a stream in memory has none
    if (!file_of_stand_in(descriptor)) return 0;
    ::fflush(stream);
    return renew(descriptor);
  });
}

/// Answers for a node with what `function` says of /sys itself.
auto like_sysfs(auto& function, Follow follow, const char* path, auto... rest) {
  return route(
      AT_FDCWD, path, follow, [&](int, const char* real) { return function(real, rest...); },
      [&](const std::string&, const Node&) { return function("/sys", rest...); });
}

}  // namespace

extern "C" {

[[gnu::used]] static int open_hook(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return open_file(AT_FDCWD, path, flags, mode);
}

[[gnu::used]] static int openat_hook(int folder, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return open_file(folder, path, flags, mode);
}

[[gnu::used]] static int checked_openat_hook(int folder, const char* path, int flags) {
  static constinit Original<int(int, const char*, int)> end_program("__openat_2");
  return takes_mode(flags) ? end_program(folder, path, flags) : open_file(folder, path, flags, 0);
}

[[gnu::used]] static int checked_open_hook(const char* path, int flags) {
  return checked_openat_hook(AT_FDCWD, path, flags);
}

[[gnu::used]] static FILE* fopen_hook(const char* path, const char* mode) {
  return route(
      AT_FDCWD, path, Follow::yes, [=](int, const char* real) { return original_fopen(real, mode); },
      [=](const std::string& found, const Node& node) -> FILE* {
        const int descriptor = open_node(found, node, flags_of(mode));
        if (descriptor < 0) return nullptr;
        FILE* stream = ::fdopen(descriptor, mode);
        if (stream == nullptr) ::close(descriptor);
        return stream;
      });
}

[[gnu::used]] static FILE* freopen_hook(const char* path, const char* mode, FILE* stream) {
  return route(
      AT_FDCWD, path, Follow::yes,
      [=](int, const char* real) { return original_freopen(real, mode, stream); },
      [=](const std::string& found, const Node& node) -> FILE* {
        const int descriptor = open_node(found, node, flags_of(mode) | O_CLOEXEC);
        if (descriptor < 0) return nullptr;
        const auto link = "/proc/thread-self/fd/" + std::to_string(descriptor);
        FILE* reopened = original_freopen(link.c_str(), mode, stream);
        ::close(descriptor);
        return reopened;
      });
}

[[gnu::used]] static off_t lseek_hook(int descriptor, off_t offset, int whence) {
  if (offset == 0 && whence == SEEK_SET && renew(descriptor) != 0) return -1;
  return original::lseek(descriptor, offset, whence);
}

[[gnu::used]] static ssize_t pread_hook(int descriptor, void* buffer, size_t size, off_t offset) {
  if (offset == 0 && renew(descriptor) != 0) return -1;
  return original::pread(descriptor, buffer, size, offset);
}

[[gnu::used]] static ssize_t checked_pread_hook(int descriptor, void* buffer, size_t size, off_t offset,
                                                size_t room) {
  static constinit Original<ssize_t(int, void*, size_t, off_t, size_t)> end_program("__pread_chk");
  return size > room ? end_program(descriptor, buffer, size, offset, room)
                     : pread_hook(descriptor, buffer, size, offset);
}

[[gnu::used]] static ssize_t preadv_hook(int descriptor, const iovec* buffers, int count, off_t offset) {
  static constinit Original<ssize_t(int, const iovec*, int, off_t)> original_preadv("preadv");
  if (offset == 0 && renew(descriptor) != 0) return -1;
  return original_preadv(descriptor, buffers, count, offset);
}

[[gnu::used]] static int fseek_hook(FILE* stream, off_t offset, int whence) {
  static constinit Original<int(FILE*, off_t, int)> original_fseeko("fseeko");
  if (offset == 0 && whence == SEEK_SET && renew(stream) != 0) return -1;
  return original_fseeko(stream, offset, whence);
}

[[gnu::used]] static void rewind_hook(FILE* stream) {
  static constinit Original<void(FILE*)> original_rewind("rewind");
  renew(stream);
  original_rewind(stream);
}

[[gnu::used]] static int fstatat_hook(int folder, const char* path, struct stat* status, int flags) {
  return route(
      folder, named(folder, path, flags), follow_unless(flags & AT_SYMLINK_NOFOLLOW),
      [=](int from, const char* real) {
        return disguised(original::fstatat(from, real, status, flags), status);
      },
      [=](const std::string& found, const Node& node) {
        *status = status_of(found, node);
        return 0;
      });
}

[[gnu::used]] static int statx_hook(int folder, const char* path, int flags, unsigned mask,
                                    struct statx* status) {
  // A stand-in is known by its time.
  const unsigned wanted = (flags & AT_EMPTY_PATH) != 0 ? mask | STATX_MTIME : mask;
  return route(
      folder, named(folder, path, flags), follow_unless(flags & AT_SYMLINK_NOFOLLOW),
      [=](int from, const char* real) {
        return disguised(original::statx(from, real, flags, wanted, status), status);
      },
      [=](const std::string& found, const Node& node) {
        *status = extended(status_of(found, node));
        return 0;
      });
}

[[gnu::used]] static int fstat_hook(int descriptor, struct stat* status) {
  return disguised(original::fstat(descriptor, status), status);
}

[[gnu::used]] static int stat_hook(const char* path, struct stat* status) {
  return fstatat_hook(AT_FDCWD, path, status, 0);
}

[[gnu::used]] static int lstat_hook(const char* path, struct stat* status) {
  return fstatat_hook(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

// For programs that were built with a C library before 2.33. The first argument is the struct's version.

[[gnu::used]] static int old_fstatat_hook(int, int folder, const char* path, struct stat* status, int flags) {
  return fstatat_hook(folder, path, status, flags);
}
[[gnu::used]] static int old_fstat_hook(int, int descriptor, struct stat* status) {
  return fstat_hook(descriptor, status);
}
[[gnu::used]] static int old_stat_hook(int, const char* path, struct stat* status) {
  return stat_hook(path, status);
}
[[gnu::used]] static int old_lstat_hook(int, const char* path, struct stat* status) {
  return lstat_hook(path, status);
}

[[gnu::used]] static int faccessat_hook(int folder, const char* path, int mode, int flags) {
  return route(
      folder, path, follow_unless(flags & AT_SYMLINK_NOFOLLOW),
      [=](int from, const char* real) { return original::faccessat(from, real, mode, flags); },
      [=](const std::string& found, const Node& node) {
        return (mode & ~status_of(found, node).st_mode & S_IRWXO) == 0 ? 0 : fail_with(EACCES);
      });
}

[[gnu::used]] static int access_hook(const char* path, int mode) {
  return faccessat_hook(AT_FDCWD, path, mode, 0);
}

[[gnu::used]] static int eaccess_hook(const char* path, int mode) {
  return faccessat_hook(AT_FDCWD, path, mode, AT_EACCESS);
}

[[gnu::used]] static int statfs_hook(const char* path, struct statfs* status) {
  return like_sysfs(original_statfs, Follow::yes, path, status);
}

[[gnu::used]] static int statvfs_hook(const char* path, struct statvfs* status) {
  return like_sysfs(original_statvfs, Follow::yes, path, status);
}

// `ls -l` asks for these, and complains if the file is not there.

[[gnu::used]] static ssize_t getxattr_hook(const char* path, const char* name, void* value, size_t size) {
  return like_sysfs(original_getxattr, Follow::yes, path, name, value, size);
}
[[gnu::used]] static ssize_t lgetxattr_hook(const char* path, const char* name, void* value, size_t size) {
  return like_sysfs(original_lgetxattr, Follow::no, path, name, value, size);
}
[[gnu::used]] static ssize_t listxattr_hook(const char* path, char* names, size_t size) {
  return like_sysfs(original_listxattr, Follow::yes, path, names, size);
}
[[gnu::used]] static ssize_t llistxattr_hook(const char* path, char* names, size_t size) {
  return like_sysfs(original_llistxattr, Follow::no, path, names, size);
}
}

}  // namespace verbsmith::preload

VERBSMITH_UNVERSIONED_ALIASES(open_hook, open, open64)
VERBSMITH_UNVERSIONED_ALIASES(openat_hook, openat, openat64)
VERBSMITH_UNVERSIONED_ALIASES(checked_open_hook, __open_2, __open64_2)
VERBSMITH_UNVERSIONED_ALIASES(checked_openat_hook, __openat_2, __openat64_2)
VERBSMITH_UNVERSIONED_ALIASES(fopen_hook, fopen, fopen64)
VERBSMITH_UNVERSIONED_ALIASES(freopen_hook, freopen, freopen64)
VERBSMITH_UNVERSIONED_ALIASES(lseek_hook, lseek, lseek64)
VERBSMITH_UNVERSIONED_ALIASES(pread_hook, pread, pread64)
VERBSMITH_UNVERSIONED_ALIASES(checked_pread_hook, __pread_chk, __pread64_chk)
VERBSMITH_UNVERSIONED_ALIASES(preadv_hook, preadv, preadv64)
VERBSMITH_UNVERSIONED_ALIASES(fseek_hook, fseek, fseeko, fseeko64)
VERBSMITH_UNVERSIONED_ALIASES(rewind_hook, rewind)
VERBSMITH_UNVERSIONED_ALIASES(fstatat_hook, fstatat, fstatat64)
VERBSMITH_UNVERSIONED_ALIASES(statx_hook, statx)
VERBSMITH_UNVERSIONED_ALIASES(fstat_hook, fstat, fstat64)
VERBSMITH_UNVERSIONED_ALIASES(stat_hook, stat, stat64)
VERBSMITH_UNVERSIONED_ALIASES(lstat_hook, lstat, lstat64)
VERBSMITH_UNVERSIONED_ALIASES(old_fstatat_hook, __fxstatat, __fxstatat64)
VERBSMITH_UNVERSIONED_ALIASES(old_fstat_hook, __fxstat, __fxstat64)
VERBSMITH_UNVERSIONED_ALIASES(old_stat_hook, __xstat, __xstat64)
VERBSMITH_UNVERSIONED_ALIASES(old_lstat_hook, __lxstat, __lxstat64)
VERBSMITH_UNVERSIONED_ALIASES(faccessat_hook, faccessat)
VERBSMITH_UNVERSIONED_ALIASES(access_hook, access)
VERBSMITH_UNVERSIONED_ALIASES(eaccess_hook, eaccess, euidaccess)
VERBSMITH_UNVERSIONED_ALIASES(statfs_hook, statfs, statfs64)
VERBSMITH_UNVERSIONED_ALIASES(statvfs_hook, statvfs, statvfs64)
VERBSMITH_UNVERSIONED_ALIASES(getxattr_hook, getxattr)
VERBSMITH_UNVERSIONED_ALIASES(lgetxattr_hook, lgetxattr)
VERBSMITH_UNVERSIONED_ALIASES(listxattr_hook, listxattr)
VERBSMITH_UNVERSIONED_ALIASES(llistxattr_hook, llistxattr)
