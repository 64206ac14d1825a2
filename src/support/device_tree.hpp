// What the command and the preload library agree on about the soft devices' files in /sys and /dev.
#pragma once

#include <sys/types.h>

namespace verbsmith::support::device_tree {

/// The folders that are wholly made up. The PCI domain is one that firmware does not hand out.
inline constexpr const char* devices = "/sys/class/infiniband";
inline constexpr const char* verbs_devices = "/sys/class/infiniband_verbs";
inline constexpr const char* nodes = "/dev/infiniband";
inline constexpr const char* pci_root = "/sys/devices/pci50f7:00";
inline constexpr const char* pci_bus = "50f7:00";

/// What a device's node opens: it refuses every command, whether written or an ioctl.
inline constexpr const char* node_stand_in = "/dev/full";

/// A card's open node is a file in memory. It is known by these permissions, and its size goes past a whole
/// page by the device's index.
inline constexpr mode_t open_node_mode = 01666;

/// The kernel's numbers for uverbs0.
inline constexpr unsigned verbs_major = 231;
inline constexpr unsigned first_verbs_minor = 192;

/// Of the file in memory to which processes hand their counters: see soft/runtime/ledger.hpp.
inline constexpr const char* ledger_name = "verbsmith-counters";

/// `type` is an S_IF constant, and `text` a file's content or a link's target.
using Visitor = void(void* state, const char* path, mode_t type, const char* text);

/// Visits a folder of the tree and all below it, parents first. Returns an errno.
using Walk = int(const char* folder, Visitor* visit, void* state);
inline constexpr const char* walk_symbol = "verbsmith_walk_device_tree";

/// Of the cards' library. Returns what is wrong with the settings, or null.
using CheckSettings = const char*();
inline constexpr const char* check_symbol = "verbsmith_check_settings";

}  // namespace verbsmith::support::device_tree
