// A call of a Peer that has begun: what the blocking calls and the event loops are built on.
#pragma once

#include <cstdint>
#include <memory>

#include "verbsmith/cm/buffer.hpp"
#include "verbsmith/wait.hpp"

namespace verbsmith {

namespace detail {
class PeerState;
struct Task;
/// For new memory that is about to be filled.
void prefer_huge_pages(void* memory, std::size_t size) noexcept;
}  // namespace detail

/// Call `poll` at once, and again whenever `Peer::progress_fd` is readable, until it is true. Then take the
/// result. Its buffer must last until it is done or dropped.
///
/// Dropping it cancels it, and a message that it has received but not handed over goes to the next `recv`.
/// It belongs to one thread at a time, and keeps its connection alive.
class [[nodiscard]] Operation {
 public:
  Operation(std::shared_ptr<detail::PeerState> peer, std::shared_ptr<detail::Task> task) noexcept
      : peer_(std::move(peer)), task_(std::move(task)) {}
  Operation(Operation&&) noexcept = default;
  Operation& operator=(Operation&& other) noexcept;
  ~Operation();

  /// Does the work that is due for all operations of the connection, and says whether this one is done.
  [[nodiscard]] bool poll();
  /// Only looks. Of several operations that wait together, one `poll`s for all.
  [[nodiscard]] bool done();
  /// Returns once it has succeeded. If it fails or the wait ends first, it is over, and this throws.
  Operation& wait(const Wait& wait = {});
  /// Makes it fail with ECANCELED, unless it is done. From then on it leaves its buffer alone, but for a
  /// region, which the connection holds until the device has finished with it.
  void cancel() noexcept;

  /// Each of these throws why it failed, or EINPROGRESS.
  void check();
  /// Hands over what a `recv` or a `read` got.
  [[nodiscard]] Message take();
  /// The same in two steps, for a caller that copies the bytes: the memory then serves a later message.
  [[nodiscard]] const Message& peek();
  void discard();
  /// What an atomic found.
  [[nodiscard]] std::uint64_t previous();

 private:
  [[nodiscard]] detail::PeerState& peer() const;

  std::shared_ptr<detail::PeerState> peer_;
  std::shared_ptr<detail::Task> task_;
};

}  // namespace verbsmith
