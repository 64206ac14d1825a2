// The C library's functions that resolve links, and those for the working directory.

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "preload/export.hpp"
#include "preload/originals.hpp"
#include "preload/paths.hpp"

/// The C library's end for a program that has overflowed a buffer.
extern "C" [[noreturn]] void __chk_fail();

namespace verbsmith::preload {
namespace {

constinit Original<char*(const char*, char*)> original_realpath("realpath", "GLIBC_2.3");
constinit Original<char*(char*, size_t)> original_getcwd("getcwd");
constinit Original<char*()> original_get_current_dir_name("get_current_dir_name");

/// Hands out the working directory as `getcwd` does, after the original has failed.
char* copy_working_folder(char* buffer, size_t size) {
  return without_exceptions([=]() -> char* {
    const auto path = errno == ENOENT ? working_folder_in_tree() : std::nullopt;
    if (!path) return nullptr;
    const size_t needed = path->size() + 1;
    if (size != 0 && size < needed) return fail_with<char*>(ERANGE);
    void* copy = buffer != nullptr ? buffer : std::malloc(size == 0 ? needed : size);
    return copy == nullptr ? nullptr : static_cast<char*>(std::memcpy(copy, path->c_str(), needed));
  });
}

}  // namespace

extern "C" {

[[gnu::used]] static ssize_t readlinkat_hook(int folder, const char* path, char* target, size_t size) {
  return route(
      folder, path, Follow::no,
      [=](int from, const char* real) { return original::readlinkat(from, real, target, size); },
      [=](const std::string&, const Node& node) -> ssize_t {
        if (node.type != S_IFLNK || size == 0) return fail_with(EINVAL);
        return static_cast<ssize_t>(node.text().copy(target, size));
      });
}

[[gnu::used]] static ssize_t readlink_hook(const char* path, char* target, size_t size) {
  return readlinkat_hook(AT_FDCWD, path, target, size);
}

[[gnu::used]] static char* realpath_hook(const char* path, char* resolved) {
  return route(
      AT_FDCWD, path, Follow::yes, [=](int, const char* real) { return original_realpath(real, resolved); },
      [=](const std::string& found, const Node&) {
        if (resolved == nullptr) return ::strdup(found.c_str());
        return static_cast<char*>(std::memcpy(resolved, found.c_str(), found.size() + 1));
      });
}

[[gnu::used]] static char* canonicalize_hook(const char* path) { return realpath_hook(path, nullptr); }

[[gnu::used]] static int chdir_hook(const char* path) {
  return route(
      AT_FDCWD, path, Follow::yes, [](int, const char* real) { return original::chdir(real); },
      [](const std::string& found, const Node& node) {
        return node.type == S_IFDIR ? enter_folder(found) : fail_with(ENOTDIR);
      });
}

[[gnu::used]] static int fchdir_hook(int descriptor) {
  if (original::fchdir(descriptor) == 0) return 0;
  return without_exceptions([=] {
    const auto path = folder_of_stand_in(descriptor);
    return path ? enter_folder(*path) : -1;
  });
}

[[gnu::used]] static char* getcwd_hook(char* buffer, size_t size) {
  char* path = original_getcwd(buffer, size);
  return path != nullptr ? path : copy_working_folder(buffer, size);
}

[[gnu::used]] static char* get_current_dir_name_hook() {
  char* path = original_get_current_dir_name();
  return path != nullptr ? path : copy_working_folder(nullptr, 0);
}

// What _FORTIFY_SOURCE calls in their place. `room` is the size that the compiler knows the buffer to have.

[[gnu::used]] static ssize_t checked_readlinkat_hook(int folder, const char* path, char* target, size_t size,
                                                     size_t room) {
  if (size > room) __chk_fail();
  return readlinkat_hook(folder, path, target, size);
}

[[gnu::used]] static ssize_t checked_readlink_hook(const char* path, char* target, size_t size, size_t room) {
  return checked_readlinkat_hook(AT_FDCWD, path, target, size, room);
}

[[gnu::used]] static char* checked_realpath_hook(const char* path, char* resolved, size_t room) {
  if (room < PATH_MAX) __chk_fail();
  return realpath_hook(path, resolved);
}

[[gnu::used]] static char* checked_getcwd_hook(char* buffer, size_t size, size_t room) {
  if (size > room) __chk_fail();
  return getcwd_hook(buffer, size);
}
}

}  // namespace verbsmith::preload

VERBSMITH_UNVERSIONED_ALIASES(readlinkat_hook, readlinkat)
VERBSMITH_UNVERSIONED_ALIASES(readlink_hook, readlink)
VERBSMITH_UNVERSIONED_ALIASES(realpath_hook, realpath)
VERBSMITH_UNVERSIONED_ALIASES(canonicalize_hook, canonicalize_file_name)
VERBSMITH_UNVERSIONED_ALIASES(chdir_hook, chdir)
VERBSMITH_UNVERSIONED_ALIASES(fchdir_hook, fchdir)
VERBSMITH_UNVERSIONED_ALIASES(getcwd_hook, getcwd)
VERBSMITH_UNVERSIONED_ALIASES(get_current_dir_name_hook, get_current_dir_name)
VERBSMITH_UNVERSIONED_ALIASES(checked_readlinkat_hook, __readlinkat_chk)
VERBSMITH_UNVERSIONED_ALIASES(checked_readlink_hook, __readlink_chk)
VERBSMITH_UNVERSIONED_ALIASES(checked_realpath_hook, __realpath_chk)
VERBSMITH_UNVERSIONED_ALIASES(checked_getcwd_hook, __getcwd_chk)
