// The result of a work request.
// Threads: any.
// Man: ibv_poll_cq(3).
#pragma once

#include <endian.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <system_error>

#include "verbsmith/enums.hpp"
#include "verbsmith/error.hpp"
#include "verbsmith/flags.hpp"

namespace verbsmith {

/// What the status means, in a few words: "remote access error".
[[nodiscard]] std::string_view meaning(Status status) noexcept;
/// What usually leads to it.
[[nodiscard]] std::string_view likely_causes(Status status) noexcept;

/// The category of the error codes that hold a Status.
/// Man: none.
[[nodiscard]] const std::error_category& status_category() noexcept;
/// Lets a Status convert to, and compare with, a std::error_code.
/// Man: none.
[[nodiscard]] inline std::error_code make_error_code(Status status) noexcept {
  return {to_native(status), status_category()};
}

/// A work completion, as a value. Of a failed one only `id`, `status`, `qp_num` and `vendor_error` are
/// meaningful.
class Completion {
 public:
  /// Indeterminate until polled into, so that an array of them costs nothing.
  Completion() noexcept = default;
  /// Copies rdma-core's form.
  explicit Completion(const ibv_wc& entry) noexcept : entry_(entry) {}

  /// The `wr_id` that the request was posted with.
  [[nodiscard]] std::uint64_t id() const noexcept { return entry_.wr_id; }
  /// How the request ended.
  [[nodiscard]] Status status() const noexcept { return static_cast<Status>(entry_.status); }
  /// Whether the status is `success`.
  [[nodiscard]] bool ok() const noexcept { return entry_.status == IBV_WC_SUCCESS; }
  /// The kind of request that completed.
  [[nodiscard]] CompletionOpcode opcode() const noexcept {
    return static_cast<CompletionOpcode>(entry_.opcode);
  }
  /// What came with a received message, such as a GRH or immediate data.
  [[nodiscard]] CompletionFlags flags() const noexcept { return CompletionFlags{entry_.wc_flags}; }
  /// The bytes that a receive, a read or an atomic got. For a datagram it includes `grh_size`.
  [[nodiscard]] std::uint32_t byte_len() const noexcept { return entry_.byte_len; }
  /// The number of the local QP.
  [[nodiscard]] std::uint32_t qp_num() const noexcept { return entry_.qp_num; }
  /// The number of the QP that sent a received datagram.
  [[nodiscard]] std::uint32_t src_qp() const noexcept { return entry_.src_qp; }
  /// The device's own code for a failure.
  [[nodiscard]] std::uint32_t vendor_error() const noexcept { return entry_.vendor_err; }
  /// The P_Key index of a message that a GSI QP received.
  [[nodiscard]] std::uint16_t pkey_index() const noexcept { return entry_.pkey_index; }
  /// The source LID of a received datagram.
  [[nodiscard]] std::uint16_t slid() const noexcept { return entry_.slid; }
  /// The service level of a received datagram.
  [[nodiscard]] std::uint8_t sl() const noexcept { return entry_.sl; }
  /// The low bits of the LID that a datagram was sent to.
  [[nodiscard]] std::uint8_t dlid_path_bits() const noexcept { return entry_.dlid_path_bits; }

  /// The immediate data in host byte order, if the message had any.
  [[nodiscard]] std::optional<std::uint32_t> immediate() const noexcept {
    if (!has(flags(), CompletionFlags::with_immediate)) return std::nullopt;
    return be32toh(entry_.imm_data);
  }
  /// The key that a send with invalidate has invalidated, if the message was one.
  [[nodiscard]] std::optional<std::uint32_t> invalidated_rkey() const noexcept {
    if (!has(flags(), CompletionFlags::with_invalidate)) return std::nullopt;
    return entry_.invalidated_rkey;
  }

  /// Returns the completion if it succeeded.
  /// Throws: CompletionError unless `ok()`.
  const Completion& check() const& {
    if (!ok()) fail();
    return *this;
  }
  Completion check() const&& { return check(); }

  /// In rdma-core's form.
  [[nodiscard]] const ibv_wc& native() const noexcept { return entry_; }

 private:
  [[noreturn, gnu::cold]] void fail() const;

  ibv_wc entry_;
};

static_assert(sizeof(Completion) == sizeof(ibv_wc), "the device fills an array of completions as it is");

/// A work request failed. `code()` compares equal to its Status.
class CompletionError : public Error {
 public:
  /// The message names `peer`; by default the one that the completion's QP is connected to.
  /// Throws: nothing.
  explicit CompletionError(const Completion& completion, std::string_view peer = {});

  /// The failed completion.
  [[nodiscard]] const Completion& completion() const noexcept { return completion_; }
  /// That completion's status.
  [[nodiscard]] Status status() const noexcept { return completion_.status(); }

 private:
  Completion completion_;
};

}  // namespace verbsmith

template <>
struct std::is_error_code_enum<verbsmith::Status> : std::true_type {};
