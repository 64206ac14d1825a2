// The files that the kernel would show for a device, made up for the soft devices on demand.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace verbsmith::preload {

/// A file, folder, link or device node. Nothing is kept between look-ups, so each shows the present.
struct Node {
  std::string name;
  mode_t type = 0;                              ///< an S_IF constant
  std::function<std::string()> text;            ///< a file's content, or a link's relative target
  std::function<std::vector<Node>()> children;  ///< a folder's
  dev_t device = 0;                             ///< a device node's number
  bool is_listed = true;
};

/// The node at which the tree joins the real file system at `path`, if it does so there.
std::optional<Node> find_root(std::string_view path);

/// Whether `path` is a real folder with a root somewhere below it.
bool is_above_root(std::string_view path) noexcept;

}  // namespace verbsmith::preload
