// The descriptor on which completion queues announce new entries.
#pragma once

#include "verbsmith/handle.hpp"
#include "verbsmith/wait.hpp"

namespace verbsmith {

/// Events are acknowledged as they are taken, so destroying a CQ never blocks.
class CompletionChannel : public Handle<CompletionChannel, ibv_comp_channel> {
 public:
  using Handle::Handle;

  [[nodiscard]] Context context() const;
  /// Readable while an event waits. For an event loop, with `poll()`.
  [[nodiscard]] int fd() const { return checked()->fd; }

  /// The next armed CQ to get an entry. Arm it again, then poll it until it is empty.
  [[nodiscard]] CompletionQueue wait(const Wait& wait = {}) const;
  /// The same without waiting: an empty handle if there is no event.
  [[nodiscard]] CompletionQueue poll() const;
};

}  // namespace verbsmith
