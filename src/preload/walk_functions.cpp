// The functions that go through many folders. The C library's own call its `opendir` and `stat` directly, and
// so would not see the tree.

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <unistd.h>

#include <functional>
#include <memory>
#include <set>
#include <utility>

#include "preload/export.hpp"
#include "preload/originals.hpp"
#include "preload/paths.hpp"
#include "support/device_tree.hpp"

// The two versions of `glob` differ in what they expect of a glob_t, so each caller must keep its own.
#ifdef __x86_64__
#define VERBSMITH_FIRST_GLIBC "GLIBC_2.2.5"
#else
#define VERBSMITH_FIRST_GLIBC "GLIBC_2.17"
#endif

namespace verbsmith::preload {
namespace {

using GlobError = int(const char*, int);
using Glob = Original<int(const char*, int, GlobError*, glob_t*)>;
using OldWalker = int(const char*, const struct stat*, int);
using Walker = int(const char*, const struct stat*, int, FTW*);

constinit Glob original_glob("glob", "GLIBC_2.27");
constinit Glob original_old_glob("glob", VERBSMITH_FIRST_GLIBC);
constinit Original<int(const char*, OldWalker*, int)> original_ftw("ftw");
constinit Original<int(const char*, Walker*, int, int)> original_nftw("nftw", "GLIBC_2.3.3");

int expand(Glob& original, const char* pattern, int flags, GlobError* on_error, glob_t* found) {
  const std::string_view start = pattern == nullptr ? "" : pattern;
  const bool may_match = may_touch_tree(AT_FDCWD, pattern) || start.starts_with("/sys/class/") ||
                         start.starts_with("/dev/i") || start.starts_with("/dev/*");
  if (!may_match || found == nullptr || (flags & GLOB_ALTDIRFUNC) != 0)
    return original(pattern, flags, on_error, found);
  found->gl_opendir = [](const char* path) -> void* { return ::opendir(path); };
  found->gl_readdir = [](void* stream) { return ::readdir(static_cast<DIR*>(stream)); };
  found->gl_closedir = [](void* stream) { ::closedir(static_cast<DIR*>(stream)); };
  found->gl_stat = ::stat;
  found->gl_lstat = ::lstat;
  const int result = original(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
  if (result == 0) found->gl_flags &= ~GLOB_ALTDIRFUNC;
  return result;
}

bool touches_tree(const char* path) {
  return may_touch_tree(AT_FDCWD, path) &&
         without_exceptions([=] { return locate(AT_FDCWD, path, Follow::no) ? 1 : 0; }) != 0;
}

/// One call of `nftw`. The tree is shallow, and its folders are read whole, so it keeps no descriptor open.
class FileWalk {
 public:
  FileWalk(std::function<Walker> visit, int flags) : visit_(std::move(visit)), flags_(flags) {}

  int run(std::string path) {
    while (path.size() > 1 && path.ends_with('/')) path.pop_back();
    if (!has(FTW_CHDIR)) return ended(walk(path, 0));
    const std::unique_ptr<char, void (*)(void*)> start(::getcwd(nullptr, 0), std::free);
    if (!start) return -1;
    if (!path.starts_with('/')) origin_ = std::string(start.get()) + '/';
    const int result = ended(walk(path, 0));
    return ::chdir(start.get()) == 0 ? result : -1;
  }

 private:
  [[nodiscard]] bool has(int flag) const { return (flags_ & flag) != 0; }
  [[nodiscard]] bool asks(int result, int action) const { return has(FTW_ACTIONRETVAL) && result == action; }
  [[nodiscard]] int ended(int result) const {
    return asks(result, FTW_SKIP_SUBTREE) || asks(result, FTW_SKIP_SIBLINGS) ? 0 : result;
  }

  int report(const std::string& path, const struct stat& status, int kind, int level) {
    FTW position{.base = static_cast<int>(path.rfind('/') + 1), .level = level};
    if (has(FTW_CHDIR) && ::chdir((origin_ + path.substr(0, position.base) + '.').c_str()) != 0) return -1;
    return visit_(path.c_str(), &status, kind, &position);
  }

  [[nodiscard]] std::optional<std::vector<std::string>> names_in(const std::string& path) const {
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir((origin_ + path).c_str()), ::closedir);
    if (!stream) return std::nullopt;
    std::vector<std::string> names;
    while (const dirent* entry = ::readdir(stream.get())) {
      if (const std::string_view name = entry->d_name; name != "." && name != "..") names.emplace_back(name);
    }
    return names;
  }

  int walk(const std::string& path, int level) {
    struct stat status{};
    if (::fstatat(AT_FDCWD, (origin_ + path).c_str(), &status, has(FTW_PHYS) ? AT_SYMLINK_NOFOLLOW : 0) != 0)
      return level == 0 ? -1 : report(path, status, FTW_NS, level);
    if (level == 0) device_ = status.st_dev;
    if (has(FTW_MOUNT) && status.st_dev != device_) return 0;
    if (!S_ISDIR(status.st_mode))
      return report(path, status, S_ISLNK(status.st_mode) ? FTW_SL : FTW_F, level);
    if (!has(FTW_PHYS) && !seen_.emplace(status.st_dev, status.st_ino).second) return 0;
    const auto names = names_in(path);
    if (!names) return report(path, status, FTW_DNR, level);
    if (const int result = has(FTW_DEPTH) ? 0 : report(path, status, FTW_D, level); result != 0)
      return result;
    for (const auto& name : *names) {
      const int result = walk(std::string(path).append("/").append(name), level + 1);
      if (asks(result, FTW_SKIP_SIBLINGS)) break;
      if (ended(result) != 0) return result;
    }
    return has(FTW_DEPTH) ? report(path, status, FTW_DP, level) : 0;
  }

  std::function<Walker> visit_;
  int flags_;
  std::string origin_;  ///< what a relative path starts from, while the working directory moves
  dev_t device_ = 0;
  std::set<std::pair<dev_t, ino_t>> seen_;
};

void visit_below(const std::string& path, const Node& node, support::device_tree::Visitor* visit,
                 void* state) {
  visit(state, path.c_str(), node.type, node.text ? node.text().c_str() : "");
  if (node.type != S_IFDIR) return;
  for (const Node& child : node.children()) {
    if (child.is_listed) visit_below(path + '/' + child.name, child, visit, state);
  }
}

}  // namespace

extern "C" {

[[gnu::used]] static int glob_hook(const char* pattern, int flags, GlobError* on_error, glob_t* found) {
  return expand(original_glob, pattern, flags, on_error, found);
}

[[gnu::used]] static int old_glob_hook(const char* pattern, int flags, GlobError* on_error, glob_t* found) {
  return expand(original_old_glob, pattern, flags, on_error, found);
}

[[gnu::used]] static int nftw_hook(const char* path, Walker* visit, int descriptors, int flags) {
  if (!touches_tree(path)) return original_nftw(path, visit, descriptors, flags);
  return FileWalk(visit, flags).run(path);
}

[[gnu::used]] static int ftw_hook(const char* path, OldWalker* visit, int descriptors) {
  if (!touches_tree(path)) return original_ftw(path, visit, descriptors);
  const auto without_position = [=](const char* name, const struct stat* status, int kind, FTW*) {
    return visit(name, status, kind);
  };
  return FileWalk(without_position, 0).run(path);
}

/// A support::device_tree::Walk, for `verbsmith run --mount-sysfs`.
int verbsmith_walk_device_tree(const char* folder, support::device_tree::Visitor* visit, void* state) {
  const int result = without_exceptions([=] {
    const auto place = locate(AT_FDCWD, folder, Follow::yes);
    if (!place || !place->node) return fail_with(ENOENT);
    visit_below(place->path, *place->node, visit, state);
    return 0;
  });
  return result == 0 ? 0 : errno;
}
}

}  // namespace verbsmith::preload

VERBSMITH_ALIASES(glob_hook, "GLIBC_2.27", glob, glob64)
VERBSMITH_OLD_ALIASES(old_glob_hook, VERBSMITH_FIRST_GLIBC, glob, glob64)
VERBSMITH_UNVERSIONED_ALIASES(nftw_hook, nftw, nftw64)
VERBSMITH_UNVERSIONED_ALIASES(ftw_hook, ftw, ftw64)
