// The files that the kernel would show for a device, made up for the soft devices on demand.
#pragma once

#include <optional>
#include <string>

namespace verbsmith::preload {

/// Whether `path` is a soft device's node in /dev/infiniband.
bool is_device_node(const char* path) noexcept;

/// The text of a soft device's file in /sys/class/infiniband, or nothing for any other path.
std::optional<std::string> read_attribute(const char* path) noexcept;

}  // namespace verbsmith::preload
