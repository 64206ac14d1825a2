#include "soft/engine/full_queue.hpp"

#include "soft/log.hpp"
#include "soft/refusal.hpp"

namespace verbsmith::soft {
namespace {

int report_full(const char* call, fmt::format_string<std::uint32_t&> pattern, std::uint32_t depth) noexcept {
  std::string detail;
  errno_result([&] { detail = support::format(pattern, depth); });
  log_error("{} failed with errno {}: {}", call, ENOMEM, detail);
  return record_failure(ENOMEM, std::move(detail));
}

}  // namespace

int report_full_send_queue(const char* call, std::uint32_t depth) noexcept {
  return report_full(
      call, "the send queue is full: all {} slots are posted or await the poll of a signaled completion",
      depth);
}

int report_full_receive_queue(const char* call, std::uint32_t depth) noexcept {
  return report_full(call, "the receive queue is full: all {} slots are posted or await a poll", depth);
}

}  // namespace verbsmith::soft
