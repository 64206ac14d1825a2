// The subfolder of VERBSMITH_FABRIC_DIR that holds a fabric's files.
//
// A shared folder is often sticky, and there one user could not remove the socket that another's killed
// process has left. The subfolder is never sticky, and lets in those who may write to its parent.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace verbsmith::soft {

inline constexpr std::string_view lock_file_name = "locks";

/// Makes the subfolder and its lock file if need be, and returns its absolute path with a slash at the end.
/// Refuses a folder that cannot be used, or that has no room for sockets whose names have `name_size` bytes.
std::string prepare_fabric_folder(std::string_view folder, std::size_t name_size);

}  // namespace verbsmith::soft
