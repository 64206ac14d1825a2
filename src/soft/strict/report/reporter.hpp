// Decides which findings become reports, writes those, and fails the process.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <set>

#include "soft/refusal.hpp"
#include "soft/strict/report/place.hpp"
#include "soft/strict/report/rules.hpp"

namespace verbsmith::soft::strict {

/// As ThreadSanitizer's, and unlike those that programs use.
inline constexpr int status_after_reports = 66;

struct Finding {
  struct Request {
    const char* operation = "";
    std::optional<std::uint64_t> id{};  ///< a card does not always see it
    std::uint64_t address = 0;          ///< of the bytes that the finding is about
    std::uint64_t size = 0;
    std::uint64_t length = 0;  ///< of the whole request
  };
  struct Stack {
    const char* event;  ///< such as "posted"
    const Place* place;
  };

  std::string what;
  std::optional<std::uint32_t> qp{};
  std::optional<Request> request{};
  std::vector<Stack> stacks{};
};

/// Needs the engine's lock, but for `is_on` and `exit_status`.
class Reporter {
 public:
  explicit Reporter(Settings settings) : settings_(std::move(settings)) {}

  /// As of the latest `read_switches`.
  [[nodiscard]] bool is_on(Rule rule) const noexcept {
    return (off_.load(std::memory_order_relaxed) & bit_of(rule)) == 0;
  }
  /// A test may change VERBSMITH_STRICT_OFF while it runs.
  void read_switches() noexcept;

  /// Calls `describe` for a Finding, unless the rule is off, or has been reported for this place.
  void report(Rule rule, Place& place, auto describe) noexcept {
    if ((place.reported_rules & bit_of(rule)) != 0 || !is_on(rule)) return;
    read_switches();
    if (!is_on(rule)) return;
    place.reported_rules |= bit_of(rule);
    const int callers_errno = errno;
    if (errno_result([&] { write(rule, describe()); }) != 0) count_report();
    errno = callers_errno;
  }

  /// Says so once for each rule.
  void say_off(Rule rule, std::string_view extent, std::string_view cause) noexcept;

  /// What a process that exits with `status` must exit with. A signal handler may ask.
  [[nodiscard]] int exit_status(int status) const noexcept;
  void write_summary() const noexcept;

 private:
  [[gnu::cold]] void write(Rule rule, const Finding& finding);
  void count_report() noexcept;

  Settings settings_;
  std::atomic<std::uint32_t> off_ = rules_switched_off();
  std::uint32_t said_off_ = 0;
  bool has_bad_switch_ = false;
  std::atomic<pid_t> reporting_process_ = 0;  ///< a child answers only for its own reports
  unsigned reports_ = 0;
  std::set<std::string> written_;  ///< one line of the program may have been compiled several times
};

}  // namespace verbsmith::soft::strict
