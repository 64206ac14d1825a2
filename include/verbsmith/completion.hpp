// The result of a work request.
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

[[nodiscard]] const std::error_category& status_category() noexcept;
[[nodiscard]] inline std::error_code make_error_code(Status status) noexcept {
  return {to_native(status), status_category()};
}

/// Of a failed completion only `id`, `status`, `qp_num` and `vendor_error` are meaningful.
class Completion {
 public:
  /// Indeterminate until polled into, so that an array of them costs nothing.
  Completion() noexcept = default;
  explicit Completion(const ibv_wc& entry) noexcept : entry_(entry) {}

  [[nodiscard]] std::uint64_t id() const noexcept { return entry_.wr_id; }
  [[nodiscard]] Status status() const noexcept { return static_cast<Status>(entry_.status); }
  [[nodiscard]] bool ok() const noexcept { return entry_.status == IBV_WC_SUCCESS; }
  [[nodiscard]] CompletionOpcode opcode() const noexcept {
    return static_cast<CompletionOpcode>(entry_.opcode);
  }
  [[nodiscard]] CompletionFlags flags() const noexcept { return CompletionFlags{entry_.wc_flags}; }
  [[nodiscard]] std::uint32_t byte_len() const noexcept { return entry_.byte_len; }
  [[nodiscard]] std::uint32_t qp_num() const noexcept { return entry_.qp_num; }
  [[nodiscard]] std::uint32_t src_qp() const noexcept { return entry_.src_qp; }
  [[nodiscard]] std::uint32_t vendor_error() const noexcept { return entry_.vendor_err; }
  [[nodiscard]] std::uint16_t pkey_index() const noexcept { return entry_.pkey_index; }
  [[nodiscard]] std::uint16_t slid() const noexcept { return entry_.slid; }
  [[nodiscard]] std::uint8_t sl() const noexcept { return entry_.sl; }
  [[nodiscard]] std::uint8_t dlid_path_bits() const noexcept { return entry_.dlid_path_bits; }

  /// In host byte order.
  [[nodiscard]] std::optional<std::uint32_t> immediate() const noexcept {
    if (!has(flags(), CompletionFlags::with_immediate)) return std::nullopt;
    return be32toh(entry_.imm_data);
  }
  [[nodiscard]] std::optional<std::uint32_t> invalidated_rkey() const noexcept {
    if (!has(flags(), CompletionFlags::with_invalidate)) return std::nullopt;
    return entry_.invalidated_rkey;
  }

  /// Throws CompletionError unless `ok()`.
  const Completion& check() const& {
    if (!ok()) fail();
    return *this;
  }
  Completion check() const&& { return check(); }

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
  explicit CompletionError(const Completion& completion, std::string_view peer = {});

  [[nodiscard]] const Completion& completion() const noexcept { return completion_; }
  [[nodiscard]] Status status() const noexcept { return completion_.status(); }

 private:
  Completion completion_;
};

}  // namespace verbsmith

template <>
struct std::is_error_code_enum<verbsmith::Status> : std::true_type {};
