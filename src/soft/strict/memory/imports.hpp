// Sees the calls of `free`, `realloc` and `_exit` that the program and its libraries make. It changes their
// tables of imports, since a library that defined those symbols would have to be preloaded, and would then be
// in the way when strict mode is off.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "soft/strict/range_index.hpp"

namespace verbsmith::soft::strict {

struct ImportHooks {
  void (*on_free)(Range block, std::uintptr_t caller) noexcept;
  int (*exit_status)(int status) noexcept;
};

/// Call it once, with no lock held. Returns why `free` cannot be watched, if so.
std::optional<std::string> prepare_import_hooks(ImportHooks hooks);

/// Reaches the libraries that have been loaded since the last call. Needs the engine's lock. False if one
/// could not be changed.
bool hook_imports() noexcept;

}  // namespace verbsmith::soft::strict
