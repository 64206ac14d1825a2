// Decides whether a path leads to the soft devices' tree or to the real file system.
#pragma once

#include <cerrno>
#include <optional>
#include <string>
#include <type_traits>

#include "preload/device_files.hpp"
#include "preload/stand_ins.hpp"
#include "soft/refusal.hpp"

namespace verbsmith::preload {

/// Where a path that touches the tree ends.
struct Place {
  std::string path;          ///< absolute; for a node, also free of links and dots
  std::optional<Node> node;  ///< empty if the path has left the tree again
  int error = 0;
};

/// Whether a link at the end of a path is followed.
enum class Follow : bool { no, yes };

/// A quick test that every path of the program must pass, so it allocates nothing and takes no lock. It does
/// not look at whether `folder` is a stand-in.
bool may_touch_tree(int folder, const char* path) noexcept;

/// Resolves `path` as the kernel would from `folder`, which may be AT_FDCWD. Empty if it never touches the
/// tree.
std::optional<Place> locate(int folder, const char* path, Follow follow);

/// For a `catch` block.
int errno_of_exception() noexcept;

/// What a C function that returns a `Result` returns when it fails.
template <typename Result>
constexpr Result failure() noexcept {
  if constexpr (std::is_pointer_v<Result>) {
    return nullptr;
  } else {
    return -1;
  }
}

template <typename Result = int>
Result fail_with(int code) noexcept {
  errno = code;
  return failure<Result>();
}

/// Calls `body`, and turns an exception into a C function's failure.
auto without_exceptions(auto&& body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception&) {  // but not the unwinding of a cancelled thread
    return fail_with<decltype(body())>(errno_of_exception());
  } catch (const soft::Refusal& refusal) {
    return fail_with<decltype(body())>(refusal.code);
  }
}

/// Calls `in_tree(path, node)` if a path leads to a node, and otherwise `outside(folder, path)`.
template <typename Outside, typename InTree>
auto route(int folder, const char* path, Follow follow, Outside outside, InTree in_tree) {
  using Result = decltype(outside(folder, path));
  if (!may_touch_tree(folder, path)) [[likely]] {
    // The kernel refuses to start from a stand-in, so only then need the folder be looked at.
    const Result result = outside(folder, path);
    if (result != failure<Result>() || errno != ENOTDIR || folder < 0 || !is_folder_stand_in(folder))
      return result;
  }
  return without_exceptions([&]() -> Result {
    const auto place = locate(folder, path, follow);
    if (!place) return outside(folder, path);
    if (place->error != 0) return fail_with<Result>(place->error);
    return place->node ? in_tree(place->path, *place->node) : outside(folder, place->path.c_str());
  });
}

}  // namespace verbsmith::preload
