// The C library's functions that list a folder.

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>
#include <utility>

#include "preload/export.hpp"
#include "preload/originals.hpp"
#include "preload/paths.hpp"

// So one function serves under both names.
static_assert(sizeof(dirent) == sizeof(dirent64));

namespace verbsmith::preload {
namespace {

using Filter = int(const dirent*);
using Order = int(const dirent**, const dirent**);

constinit Original<DIR*(const char*)> original_opendir("opendir");
constinit Original<DIR*(int)> original_fdopendir("fdopendir");
constinit Original<dirent*(DIR*)> original_readdir("readdir");
constinit Original<int(DIR*, dirent*, dirent**)> original_readdir_r("readdir_r");
constinit Original<int(DIR*)> original_closedir("closedir");
constinit Original<int(DIR*)> original_dirfd("dirfd");
constinit Original<void(DIR*)> original_rewinddir("rewinddir");
constinit Original<void(DIR*, long)> original_seekdir("seekdir");
constinit Original<long(DIR*)> original_telldir("telldir");
constinit Original<int(int, const char*, dirent***, Filter*, Order*)> original_scandirat("scandirat");

/// What a program takes for a DIR. The C library's own begins with its descriptor, which is never negative.
struct Listing {
  static constexpr int our_mark = -0x50f7;

  static Listing* of(DIR* stream) noexcept {
    int first = 0;
    if (stream != nullptr) std::memcpy(&first, stream, sizeof first);
    return first == our_mark ? reinterpret_cast<Listing*>(stream) : nullptr;
  }

  void add(std::string_view name, const struct stat& status) {
    dirent& entry = entries.emplace_back();
    entry.d_ino = status.st_ino;
    entry.d_off = static_cast<off_t>(entries.size());
    entry.d_reclen = sizeof entry;
    entry.d_type = IFTODT(status.st_mode);
    name.copy(entry.d_name, sizeof entry.d_name - 1);
  }

  /// The real entries come first, and one of ours hides its namesake among them.
  dirent* next() {
    while (real != nullptr && position == 0) {
      const int before = std::exchange(errno, 0);
      dirent* entry = original_readdir(real);
      if (errno != 0) return entry;
      errno = before;
      if (entry == nullptr) break;
      const auto is_namesake = [=](const dirent& ours) {
        return std::strcmp(ours.d_name, entry->d_name) == 0;
      };
      if (std::ranges::none_of(entries, is_namesake)) return entry;
    }
    return position < entries.size() ? &entries[position++] : nullptr;
  }

  int mark = our_mark;
  int descriptor = -1;
  DIR* real = nullptr;  ///< for a real folder that has roots of the tree in it
  std::vector<dirent> entries;
  std::size_t position = 0;
};

/// Takes `descriptor` over, or opens one if that is negative.
DIR* list_node(const std::string& path, const Node& node, int descriptor) {
  if (node.type != S_IFDIR) return fail_with<DIR*>(ENOTDIR);
  auto listing = std::make_unique<Listing>();
  listing->add(".", status_of(path, node));
  listing->add("..", status_of(path.substr(0, path.rfind('/')), node));
  for (const Node& child : node.children()) {
    if (child.is_listed) listing->add(child.name, status_of(path + '/' + child.name, child));
  }
  listing->descriptor = descriptor >= 0 ? descriptor : open_stand_in(path, node, true);
  return listing->descriptor < 0 ? nullptr : reinterpret_cast<DIR*>(listing.release());
}

/// The roots that are listed with a real folder's entries. The PCI bus is not: programs that go through all
/// of the machine's devices expect registers and resources of each.
std::span<const char* const> roots_in(const char* path) noexcept {
  static constexpr std::array classes{"/sys/class/infiniband", "/sys/class/infiniband_verbs"};
  static constexpr std::array nodes{"/dev/infiniband"};
  std::string_view folder = path == nullptr ? "" : path;
  while (folder.ends_with('/')) folder.remove_suffix(1);
  if (folder == "/sys/class") return classes;
  if (folder == "/dev") return nodes;
  return {};
}

DIR* list_real_folder(const char* path) {
  const auto roots = roots_in(path);
  if (roots.empty()) return original_opendir(path);
  return without_exceptions([=]() -> DIR* {
    auto listing = std::make_unique<Listing>();
    for (const char* root : roots) {
      const Node node = *find_root(root);
      listing->add(node.name, status_of(root, node));
    }
    listing->real = original_opendir(path);
    if (listing->real == nullptr) return nullptr;
    listing->descriptor = original_dirfd(listing->real);
    return reinterpret_cast<DIR*>(listing.release());
  });
}

int close_listing(Listing* listing) {
  const std::unique_ptr<Listing> owned(listing);
  return listing->real != nullptr ? original_closedir(listing->real) : ::close(listing->descriptor);
}

/// Does as `scandir` with an open listing, and closes it.
int scan(DIR* stream, dirent*** result, Filter* filter, Order* order) {
  if (stream == nullptr) return -1;
  const std::unique_ptr<Listing, int (*)(Listing*)> listing(Listing::of(stream), close_listing);
  std::vector<std::unique_ptr<dirent, void (*)(void*)>> chosen;
  while (const dirent* entry = listing->next()) {
    if (filter != nullptr && filter(entry) == 0) continue;
    chosen.emplace_back(static_cast<dirent*>(std::malloc(sizeof(dirent))), std::free);
    if (!chosen.back()) return -1;
    std::memcpy(chosen.back().get(), entry, offsetof(dirent, d_name) + std::strlen(entry->d_name) + 1);
  }
  auto** array = static_cast<dirent**>(std::calloc(chosen.size() + 1, sizeof(dirent*)));
  if (array == nullptr) return -1;
  std::ranges::transform(chosen, array, [](auto& entry) { return entry.release(); });
  const auto compare = [](const void* one, const void* other, void* by) {
    return reinterpret_cast<Order*>(by)(static_cast<const dirent**>(const_cast<void*>(one)),
                                        static_cast<const dirent**>(const_cast<void*>(other)));
  };
  if (order != nullptr)
    ::qsort_r(array, chosen.size(), sizeof(dirent*), compare, reinterpret_cast<void*>(order));
  *result = array;
  return static_cast<int>(chosen.size());
}

}  // namespace

extern "C" {

[[gnu::used]] static DIR* opendir_hook(const char* path) {
  return route(
      AT_FDCWD, path, Follow::yes, [](int, const char* real) { return list_real_folder(real); },
      [](const std::string& found, const Node& node) { return list_node(found, node, -1); });
}

[[gnu::used]] static DIR* fdopendir_hook(int descriptor) {
  if (descriptor < 0) return original_fdopendir(descriptor);
  return route(
      descriptor, ".", Follow::yes, [](int real, const char*) { return original_fdopendir(real); },
      [=](const std::string& found, const Node& node) { return list_node(found, node, descriptor); });
}

[[gnu::used]] static dirent* readdir_hook(DIR* stream) {
  Listing* listing = Listing::of(stream);
  return listing == nullptr ? original_readdir(stream) : listing->next();
}

[[gnu::used]] static int readdir_r_hook(DIR* stream, dirent* entry, dirent** result) {
  Listing* listing = Listing::of(stream);
  if (listing == nullptr) return original_readdir_r(stream, entry, result);
  const dirent* next = listing->next();
  if (next != nullptr) std::memcpy(entry, next, offsetof(dirent, d_name) + std::strlen(next->d_name) + 1);
  *result = next == nullptr ? nullptr : entry;
  return 0;
}

[[gnu::used]] static int closedir_hook(DIR* stream) {
  Listing* listing = Listing::of(stream);
  return listing == nullptr ? original_closedir(stream) : close_listing(listing);
}

[[gnu::used]] static int dirfd_hook(DIR* stream) {
  const Listing* listing = Listing::of(stream);
  return listing == nullptr ? original_dirfd(stream) : listing->descriptor;
}

[[gnu::used]] static void rewinddir_hook(DIR* stream) {
  Listing* listing = Listing::of(stream);
  if (listing == nullptr) return original_rewinddir(stream);
  if (listing->real != nullptr) original_rewinddir(listing->real);
  listing->position = 0;
}

// Positions among our entries are negative, as those among the real ones never are.

[[gnu::used]] static long telldir_hook(DIR* stream) {
  const Listing* listing = Listing::of(stream);
  if (listing == nullptr) return original_telldir(stream);
  if (listing->position != 0) return -1 - static_cast<long>(listing->position);
  return listing->real != nullptr ? original_telldir(listing->real) : 0;
}

[[gnu::used]] static void seekdir_hook(DIR* stream, long position) {
  Listing* listing = Listing::of(stream);
  if (listing == nullptr) return original_seekdir(stream, position);
  if (listing->real != nullptr && position >= 0) original_seekdir(listing->real, position);
  listing->position = position < 0 ? -1 - position : 0;
}

[[gnu::used]] static int scandirat_hook(int folder, const char* path, dirent*** result, Filter* filter,
                                        Order* order) {
  return route(
      folder, path, Follow::yes,
      [=](int from, const char* real) {
        if (roots_in(real).empty()) return original_scandirat(from, real, result, filter, order);
        return without_exceptions([=] { return scan(list_real_folder(real), result, filter, order); });
      },
      [=](const std::string& found, const Node& node) {
        return scan(list_node(found, node, -1), result, filter, order);
      });
}

[[gnu::used]] static int scandir_hook(const char* path, dirent*** result, Filter* filter, Order* order) {
  return scandirat_hook(AT_FDCWD, path, result, filter, order);
}
}

}  // namespace verbsmith::preload

VERBSMITH_UNVERSIONED_ALIASES(opendir_hook, opendir)
VERBSMITH_UNVERSIONED_ALIASES(fdopendir_hook, fdopendir)
VERBSMITH_UNVERSIONED_ALIASES(readdir_hook, readdir, readdir64)
VERBSMITH_UNVERSIONED_ALIASES(readdir_r_hook, readdir_r, readdir64_r)
VERBSMITH_UNVERSIONED_ALIASES(closedir_hook, closedir)
VERBSMITH_UNVERSIONED_ALIASES(dirfd_hook, dirfd)
VERBSMITH_UNVERSIONED_ALIASES(rewinddir_hook, rewinddir)
VERBSMITH_UNVERSIONED_ALIASES(telldir_hook, telldir)
VERBSMITH_UNVERSIONED_ALIASES(seekdir_hook, seekdir)
VERBSMITH_UNVERSIONED_ALIASES(scandirat_hook, scandirat, scandirat64)
VERBSMITH_UNVERSIONED_ALIASES(scandir_hook, scandir, scandir64)
