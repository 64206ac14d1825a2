// What the kernel holds in place of a node of the tree, as an open file or as the working directory.
//
// Each says by itself which node it stands for. So this library keeps no table of them, and they survive
// `dup`, `fork` and `exec` as the real things do.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "preload/device_files.hpp"

namespace verbsmith::preload {

/// What `stat` says of the node at `path`.
struct stat status_of(const std::string& path, const Node& node);
struct statx extended(const struct stat& status) noexcept;

/// A memfd that holds a file's text or a folder's path, or -1 with errno set.
int open_stand_in(const std::string& path, const Node& node, bool close_on_exec);

/// The path of the file for which this process has opened `descriptor`, if it is a stand-in. Makes no system
/// call in a process that has opened none.
std::optional<std::string> file_of_stand_in(int descriptor);

/// Gives a file's stand-in the node's present text.
void renew_stand_in(int descriptor, const std::string& path, const Node& node);

/// Turns the status of such a memfd into its node's, and leaves any other alone. Makes no system call.
void disguise(struct stat& status) noexcept;
void disguise(struct statx& status) noexcept;

/// These keep errno.
bool is_folder_stand_in(int descriptor) noexcept;
std::optional<std::string> folder_of_stand_in(int descriptor);

/// Makes a folder of the tree the working directory. The kernel's is then an empty folder that has been
/// removed, and whose name spells `path`. Returns 0, or -1 with errno set.
int enter_folder(const std::string& path);

/// These keep errno. The first costs a system call only once, in a process that has never been in the tree.
bool is_working_in_tree() noexcept;
std::optional<std::string> working_folder_in_tree();

}  // namespace verbsmith::preload
