// A large payload that stays in its sender's memory, so that it is copied once instead of twice.
//
// Only the receiver copies, and only from the sender, so a loan can never harm the receiver's memory
// beyond what the packet could. Where the kernel does not let one process read the other, the receiver
// asks for the packet again, and the link carries payloads by value from then on.
#pragma once

#include <sys/types.h>

#include <atomic>

#include "soft/link/wire.hpp"

namespace verbsmith::soft {

/// What travels in the ring in place of the payload.
struct LoanNote {
  std::uint64_t address;
  /// A secret of the sender's and where it keeps it. Reading it back shows that a pid is still the sender's.
  std::uint64_t secret_address;
  std::uint64_t secret;
  /// Set by a sender whose application has got the memory back.
  std::atomic<std::uint32_t> withdrawn;
};

/// The receiver's view of a loan.
class Loan {
 public:
  enum class State : std::uint8_t { good, withdrawn, unreadable };

  Loan(pid_t lender, const LoanNote& note) noexcept : lender_(lender), note_(note) {}

  /// The payload as the lender addresses it.
  [[nodiscard]] Bytes bytes(std::uint32_t length) const noexcept {
    return {reinterpret_cast<const std::byte*>(note_.address), length};
  }

  /// Copies a part of `bytes`. Its end lands last. A fault on either side makes the loan unreadable.
  bool copy(std::byte* to, Bytes from) noexcept;

  [[nodiscard]] State state() const noexcept { return state_; }

 private:
  bool is_withdrawn() noexcept;
  bool fetch(std::byte* to, Bytes from, std::size_t tail) noexcept;

  pid_t lender_;
  const LoanNote& note_;
  State state_ = State::good;
};

/// The header is a private copy. The payload may lie in memory that the peer can still change, so copy
/// what is to be parsed. With a loan, it lies in another process, and only the loan can read it.
struct Packet {
  const Header& header;
  Bytes payload;
  Loan* loan = nullptr;

  /// True if its payload could not be had after all.
  [[nodiscard]] bool is_lost() const noexcept {
    return loan != nullptr && loan->state() != Loan::State::good;
  }
};

}  // namespace verbsmith::soft
