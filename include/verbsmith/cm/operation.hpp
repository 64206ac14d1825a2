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
/// result. Its buffers and columns must last until it is done or dropped; the buffer of a `recv_into` until
/// `take_size`, or it is dropped.
///
/// Dropping it cancels it, and a message that it has received but not handed over goes to the next `recv`.
/// It belongs to one thread at a time, and keeps its connection alive.
/// Throws: EBADF if it has been moved from.
/// Threads: one at a time.
/// Man: none.
class [[nodiscard]] Operation {
 public:
  Operation(std::shared_ptr<detail::PeerState> peer, std::shared_ptr<detail::Task> task) noexcept
      : peer_(std::move(peer)), task_(std::move(task)) {}
  Operation(Operation&&) noexcept = default;
  Operation& operator=(Operation&& other) noexcept;
  ~Operation();

  /// Does the work that is due for all operations of the connection, and says whether this one is done.
  /// Throws: EINVAL in a forked child.
  [[nodiscard]] bool poll();
  /// Like `poll`, but with no system call, for a caller that will not sleep yet: `progress_fd` may stay
  /// silent, and a peer's death unnoticed, until `poll` is called.
  /// Throws: EINVAL in a forked child.
  [[nodiscard]] bool spin();
  /// Whether it is done, without doing any work. Of several operations that wait together, one `poll`s for
  /// all.
  [[nodiscard]] bool done();
  /// Returns once it has succeeded. If it fails or the wait ends first, it is over, and this throws.
  /// Throws: why it failed. ETIMEDOUT or ECANCELED if `wait` ends first.
  Operation& wait(const Wait& wait = {});
  /// Makes it fail with ECANCELED, unless it is done. From then on it leaves its buffer alone, but for a
  /// region, which the connection holds until the device has finished with it. Cancelling a connect or a
  /// close ends the connection.
  void cancel() noexcept;
  /// Like `cancel`, for a `recv_into` whose buffer is gone already. A message that had begun to arrive in it
  /// is lost.
  void abandon() noexcept;

  /// Returns if it has succeeded.
  /// Throws: why it failed, or EINPROGRESS if it is not done.
  void check();
  /// Hands over what a `recv` or a `read` got.
  /// Throws: what `check` throws. EINVAL if it has no bytes, or has handed them over.
  [[nodiscard]] Message take();
  /// Shows what `take` would hand over, for a caller that copies the bytes and then calls `discard`.
  /// Throws: what `take` throws.
  [[nodiscard]] const Message& peek();
  /// Drops the bytes, whose memory may then serve a later message.
  /// Throws: what `take` throws.
  void discard();
  /// Whether a `recv_into` has put its message in its buffer. If not, `take` gives it.
  /// Throws: what `check` throws.
  [[nodiscard]] bool is_placed();
  /// Hands over the message that a `recv_into` has put in its buffer, and gives its length.
  /// Throws: what `check` throws. EINVAL unless it `is_placed`.
  [[nodiscard]] std::size_t take_size();
  /// The value that an atomic found.
  /// Throws: what `check` throws.
  [[nodiscard]] std::uint64_t previous();

 private:
  [[nodiscard]] detail::PeerState& peer() const;

  std::shared_ptr<detail::PeerState> peer_;
  std::shared_ptr<detail::Task> task_;
};

}  // namespace verbsmith
