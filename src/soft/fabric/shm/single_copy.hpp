// A large payload that stays in its sender's memory, so that it is copied once instead of into the ring and
// out.
//
// Only the receiver copies, and only from the sender, so this can never harm the receiver's memory beyond
// what the packet could. Where the kernel does not let one process read the other, the receiver asks for the
// packet again, and the link carries all payloads in its ring from then on.
#pragma once

#include <sys/types.h>

#include <atomic>

#include "soft/engine/path.hpp"

namespace verbsmith::soft {

/// What travels in the ring in place of the payload.
struct SingleCopyNote {
  std::uint64_t address;
  /// A secret of the sender's and where it keeps it. Reading it back shows that a pid is still the sender's.
  std::uint64_t secret_address;
  std::uint64_t secret;
  /// Set by a sender whose application has got the memory back.
  std::atomic<std::uint32_t> revoked;
};

/// The receiver's side, which reads with process_vm_readv.
class SingleCopy final : public RemotePayload {
 public:
  SingleCopy(pid_t sender, const SingleCopyNote& note) noexcept : sender_(sender), note_(note) {}

  /// The payload as the sender addresses it.
  [[nodiscard]] Bytes bytes(std::uint32_t length) const noexcept {
    return {reinterpret_cast<const std::byte*>(note_.address), length};
  }

  bool copy(std::byte* to, Bytes from) noexcept override;
  [[nodiscard]] bool is_lost() const noexcept override { return state_ != State::good; }
  /// True after a fault on either side, or a refusal by the kernel.
  [[nodiscard]] bool is_unreadable() const noexcept { return state_ == State::unreadable; }

 private:
  enum class State : std::uint8_t { good, revoked, unreadable };

  bool is_revoked() noexcept;
  bool fetch(std::byte* to, Bytes from, std::size_t tail) noexcept;

  pid_t sender_;
  const SingleCopyNote& note_;
  State state_ = State::good;
};

}  // namespace verbsmith::soft
