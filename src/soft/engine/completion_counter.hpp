// Counters of completed work, which a program can read in place of a CQ.
#pragma once

#include <array>
#include <bit>

#include "soft/engine/device.hpp"

namespace verbsmith::soft {

class CompletionCounter : public Usable {
 public:
  /// The application may set both.
  struct Values {
    std::uint64_t completed = 0;
    std::uint64_t failed = 0;
  };

  CompletionCounter(Device& device, bool counts_bytes)
      : quota_(device.claim(Device::Resource::completion_counter)), counts_bytes_(counts_bytes) {}

  [[nodiscard]] Values& values() noexcept { return values_; }

  void count(bool succeeded, std::uint32_t bytes) noexcept {
    if (succeeded) {
      values_.completed += counts_bytes_ ? bytes : 1;
    } else {
      ++values_.failed;
    }
  }

 private:
  Quota quota_;
  bool counts_bytes_;
  Values values_;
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
    if (const auto& counter = counters_[static_cast<std::size_t>(work)]) counter->count(succeeded, bytes);
  }

 private:
  std::uint32_t attached_ = 0;
  std::array<Use<CompletionCounter*>, std::popcount(all_work)> counters_;
};

}  // namespace verbsmith::soft
