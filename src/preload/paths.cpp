#include "preload/paths.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <new>
#include <system_error>

#include "preload/originals.hpp"
#include "support/device_tree.hpp"

namespace verbsmith::preload {
namespace {

/// Takes the first name off a path, and leaves the slash behind it.
std::string take_name(std::string& path) {
  const auto start = std::min(path.find_first_not_of('/'), path.size());
  const auto end = std::min(path.find('/', start), path.size());
  std::string name = path.substr(start, end - start);
  path.erase(0, end);
  return name;
}

/// The root is "" here.
void go_up(std::string& folder) { folder.erase(folder.empty() ? 0 : folder.rfind('/')); }

std::optional<std::string> real_folder(int descriptor) {
  std::string path(PATH_MAX, '\0');
  const auto link = "/proc/thread-self/fd/" + std::to_string(descriptor);
  const long size = descriptor == AT_FDCWD
                        ? ::syscall(SYS_getcwd, path.data(), path.size())
                        : original::readlinkat(AT_FDCWD, link.c_str(), path.data(), path.size() - 1);
  if (size <= 0 || path[0] != '/') return std::nullopt;
  path.resize(std::strlen(path.c_str()));
  return path == "/" ? "" : path;
}

std::optional<Node> find_child(const Node& folder, std::string_view name) {
  auto children = folder.children();
  const auto found = std::ranges::find(children, name, &Node::name);
  return found == children.end() ? std::nullopt : std::optional(std::move(*found));
}

/// Walks an absolute path, for as long as it is in the tree or on the way to it. The tree's links have no
/// cycle.
std::optional<Place> walk(std::string rest, Follow follow, bool has_touched_tree) {
  std::string here;
  std::vector<Node> trail;  // from a root to `here`
  while (!rest.empty()) {
    if (!trail.empty() && trail.back().type != S_IFDIR) return Place{.error = ENOTDIR};
    const std::string name = take_name(rest);
    if (name.empty() || name == ".") continue;
    if (name == "..") {
      go_up(here);
      if (!trail.empty()) trail.pop_back();
      continue;
    }
    here.append("/").append(name);
    auto node = trail.empty() ? find_root(here) : find_child(trail.back(), name);
    if (!node) {
      if (!trail.empty()) return Place{.error = ENOENT};
      if (is_above_root(here)) continue;
      break;
    }
    has_touched_tree = true;
    if (node->type == S_IFLNK && (follow == Follow::yes || !rest.empty())) {
      go_up(here);
      rest.insert(0, node->text());
    } else {
      trail.push_back(std::move(*node));
    }
  }
  if (!has_touched_tree) return std::nullopt;
  if (trail.empty()) return Place{.path = here.empty() ? "/" : here + rest};
  return Place{.path = here, .node = std::move(trail.back())};
}

}  // namespace

bool may_touch_tree(int folder, const char* path) noexcept {
  if (path == nullptr || *path == '\0') return false;
  if (*path == '/') {
    while (*path == '/') ++path;
    if (*path != '.' && std::strncmp(path, "sys/", 4) != 0 && std::strncmp(path, "dev/", 4) != 0)
      return false;
  } else if (folder == AT_FDCWD && is_working_in_tree()) {
    return true;
  }
  return std::strstr(path, "infiniband") != nullptr || std::strstr(path, "misc/rdma_cm") != nullptr ||
         std::strstr(path, support::device_tree::pci_bus) != nullptr;
}

std::optional<Place> locate(int folder, const char* path, Follow follow) {
  if (path == nullptr || *path == '\0' || std::strlen(path) >= PATH_MAX) return std::nullopt;
  if (*path == '/') return walk(path, follow, false);
  auto start = folder == AT_FDCWD ? working_folder_in_tree() : folder_of_stand_in(folder);
  const bool starts_in_tree = start.has_value();
  if (!start) start = real_folder(folder);
  if (!start) return std::nullopt;
  // The start has no links in it, so dots that lead up from it need no look at the real file system.
  std::string rest = path;
  for (std::string after = rest; !after.empty(); rest = after) {
    const std::string name = take_name(after);
    if (name != "." && name != "..") break;
    if (name == "..") go_up(*start);
  }
  return walk(*start + '/' + rest, follow, starts_in_tree);
}

int errno_of_exception() noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  } catch (const std::system_error& error) {
    return error.code().value();
  } catch (...) {
    return EIO;
  }
}

}  // namespace verbsmith::preload
