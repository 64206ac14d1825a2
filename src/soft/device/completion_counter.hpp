// Counters of completed work, which a program can read in place of a CQ.
#pragma once

#include <array>
#include <bit>

#include "soft/device/context.hpp"
#include "verbsmith/newer_verbs.hpp"

namespace verbsmith::soft {

struct CompletionCounter : newer::CompCntr {
  static CompletionCounter& of(ibv_comp_cntr* counter) noexcept {
    return static_cast<CompletionCounter&>(newer::layout_of<newer::CompCntr>(counter));
  }

  std::shared_ptr<Context> owner;
  Quota quota;
  bool counts_bytes = false;
  unsigned users = 0;
  std::uint64_t completed = 0;
  std::uint64_t failed = 0;
};

/// The counters of one QP.
class AttachedCounters {
 public:
  /// In the order of the bits of `ibv_qp_attach_comp_cntr_op`.
  enum class Work : std::uint8_t { send, receive, read, remote_read, write, remote_write };
  static constexpr std::uint32_t all_work = (1U << 6) - 1;

  [[nodiscard]] bool any() const noexcept { return attached_ != 0; }
  [[nodiscard]] std::uint32_t attached() const noexcept { return attached_; }

  void attach(CompletionCounter& counter, std::uint32_t mask) noexcept {
    attached_ |= mask;
    for (; mask != 0; mask &= mask - 1) counters_[std::countr_zero(mask)] = Use(&counter);
  }

  void count(Work work, bool succeeded, std::uint32_t bytes) const noexcept {
    if (!any()) [[likely]] {
      return;
    }
    const auto& counter = counters_[static_cast<std::size_t>(work)];
    if (!counter) return;
    if (succeeded) {
      counter->completed += counter->counts_bytes ? bytes : 1;
    } else {
      ++counter->failed;
    }
  }

 private:
  std::uint32_t attached_ = 0;
  std::array<Use<CompletionCounter*>, std::popcount(all_work)> counters_;
};

}  // namespace verbsmith::soft
