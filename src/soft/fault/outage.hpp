// A port that goes down, or a device that is removed, as this process sees it.
#pragma once

#include "soft/device/queue_pair.hpp"

namespace verbsmith::soft {

// Outages may overlap: the port or device is back when the last has ended. All need the node's lock.
void take_port_down(Device& device, std::uint8_t number) noexcept;
void bring_port_up(Device& device, std::uint8_t number) noexcept;

/// Its open contexts stay dead even after `restore_device`, as after a hot unplug.
void remove_device(Device& device) noexcept;
void restore_device(Device& device) noexcept;

}  // namespace verbsmith::soft
