// The descriptor on which completion queues announce new entries.
#pragma once

#include "verbsmith/handle.hpp"
#include "verbsmith/wait.hpp"

namespace verbsmith {

/// Carries the completion events of its CQs. `Context::create_channel` makes it. Events are acknowledged as
/// they are taken, so destroying a CQ never blocks.
/// Man: ibv_create_comp_channel(3).
class CompletionChannel : public Handle<CompletionChannel, ibv_comp_channel> {
 public:
  using Handle::Handle;

  /// The context that created it.
  [[nodiscard]] Context context() const;
  /// Readable while an event waits. For an event loop, with `poll()`.
  [[nodiscard]] int fd() const { return checked()->fd; }

  /// The next armed CQ to get an entry. Arm it again, then poll it until it is empty. Each event goes to one
  /// caller.
  /// Throws: ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Man: ibv_get_cq_event(3).
  [[nodiscard]] CompletionQueue wait(const Wait& wait = {}) const;
  /// Takes an event without waiting, and returns its CQ: an empty handle if there is no event.
  /// Man: ibv_get_cq_event(3).
  [[nodiscard]] CompletionQueue poll() const;
};

}  // namespace verbsmith
