// A descriptor from which the application reads events, as records of the kernel's. It is a socket, so that
// the provider's own `read` and `poll` work, and we can still take back what has not been read.
#pragma once

#include <sys/types.h>

#include <deque>
#include <functional>
#include <vector>

#include "card/uverbs/watcher.hpp"

namespace verbsmith::card {

/// All members need the engine's lock.
class EventFile final : private Watched {
 public:
  /// Throws a Refusal.
  EventFile();

  /// The application's end, which is the application's to close.
  [[nodiscard]] int number() const noexcept { return number_; }
  /// True if that descriptor is this file.
  [[nodiscard]] bool is(int descriptor) const noexcept;

  void push_bytes(Bytes record) noexcept;
  void push(const auto& record) noexcept { push_bytes(std::as_bytes(std::span(&record, 1))); }

  /// Takes back the unread records that begin with `word`, and counts them.
  std::uint32_t withdraw(std::uint64_t word) noexcept;

 private:
  using Record = std::vector<std::byte>;

  bool look() noexcept override;
  [[nodiscard]] bool try_to_send(Bytes record) const noexcept;

  Descriptor writer_;
  int number_ = -1;
  ino_t inode_ = 0;
  std::deque<Record> backlog_;  ///< what the socket had no room for
};

}  // namespace verbsmith::card
