// Notices doorbells. A card sees a store to its own memory at once; we see it when we look.
//
// Ordinary verbs are wrapped (provider_calls.hpp), so that each post looks at its own queue. For a program
// that writes the queues itself, a thread looks at all of them: rarely until it has found that there is such
// a program, and then often. All members need the engine's lock.
#pragma once

#include <memory>

#include "card/card.hpp"
#include "soft/runtime/runtime.hpp"

namespace verbsmith::card {

class Watched {
 public:
  /// Takes in what has been posted or armed. True if there was any.
  virtual bool look() noexcept = 0;

  ListHook<Watched> watch_hook{this};

 protected:
  ~Watched() = default;
};

class Watcher final : private ForkAware {
 public:
  static Watcher& get();

  /// Until it is destroyed. Starts the thread if need be.
  void watch(Watched& queue);
  /// Has the thread look soon, since the application may be about to post.
  void note_change() noexcept;
  /// Events wait for room in a descriptor, so the thread must look again soon.
  void note_backlog() noexcept;
  /// The application rings doorbells that no wrapper tells of.
  void note_direct_use() noexcept;
  [[nodiscard]] static bool has_direct_use() noexcept { return has_direct_use_; }

  bool look_at_all() noexcept;

  /// For the last context's end. Returns the thread, to be joined without the lock; or null.
  [[nodiscard]] std::shared_ptr<Worker> stop() noexcept;

 private:
  class Thread;

  Watcher();
  void after_fork() noexcept override;

  List<Watched> queues_;
  std::shared_ptr<Thread> thread_;
  bool has_backlog_ = false;  ///< since the thread began its latest look
  static inline bool has_direct_use_ = false;
};

}  // namespace verbsmith::card
