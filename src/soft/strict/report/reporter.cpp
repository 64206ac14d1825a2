#include "soft/strict/report/reporter.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "soft/log.hpp"
#include "soft/os/append.hpp"
#include "soft/os/interruptions.hpp"
#include "soft/strict/report/symbols.hpp"
#include "support/printable.hpp"

namespace verbsmith::soft::strict {
namespace {

using Json = nlohmann::ordered_json;
using support::format;

std::string lines_of(const std::vector<Frame>& frames) {
  std::string text;
  for (const Frame& frame : frames) {
    const std::string where = frame.file.empty() ? format("{}+{:#x}", frame.module, frame.offset)
                                                 : format("{}:{}", frame.file, frame.line);
    text += "    " +
            support::printable(frame.function.empty() ? where : format("{}  {}", frame.function, where)) +
            '\n';
  }
  return frames.empty() ? "    (no stack: the device's own thread found it)\n" : text;
}

std::string request_line(const Finding& finding) {
  if (!finding.request) return finding.qp ? format("  QP {:#x}\n", *finding.qp) : "";
  const Finding::Request& request = *finding.request;
  std::string line = format("  request: {} of {} bytes", request.operation, request.length);
  if (request.id) line += format(", wr_id {0} ({0:#x})", *request.id);
  line += finding.qp ? format(", on QP {:#x}", *finding.qp) : ", on a shared queue";
  if (request.address != 0) line += format("; {} bytes at {:#x}", request.size, request.address);
  return line + '\n';
}

Json json_of(const std::vector<Frame>& frames) {
  Json list = Json::array();
  for (const Frame& frame : frames) {
    Json& entry = list.emplace_back(Json::object());
    if (!frame.function.empty()) entry["function"] = frame.function;
    if (!frame.file.empty()) entry.update({{"file", frame.file}, {"line", frame.line}});
    if (!frame.module.empty()) entry.update({{"module", frame.module}, {"offset", frame.offset}});
  }
  return list;
}

Json json_of(const Finding::Request& request) {
  return {{"operation", request.operation},
          {"wr_id", request.id ? Json(*request.id) : Json()},
          {"length", request.length},
          {"address", request.address},
          {"bytes", request.size}};
}

}  // namespace

void Reporter::read_switches() noexcept {
  try {
    off_ = rules_switched_off();
  } catch (const Refusal& refusal) {
    if (std::exchange(has_bad_switch_, true)) return;
    warn("{}", refusal.detail);
    count_report();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): they stay as they were
  }
}

void Reporter::write(Rule rule, const Finding& finding) {
  const Uninterrupted uninterrupted;
  const RuleText& about = text_of(rule);
  std::string text = format("verbsmith[{}]: strict: {}: {}\n{}", ::getpid(), about.name,
                            support::printable(finding.what), request_line(finding));
  Json stacks = Json::object();
  for (const auto& [event, place] : finding.stacks) {
    const std::vector<Frame> frames = frames_of(*place);
    const std::string lines = lines_of(frames);
    if (stacks.empty() && !written_.insert(format("{} {}\n{}", ::getpid(), about.name, lines)).second) return;
    text += format("  {} at:\n{}", event, lines);
    stacks[event] = json_of(frames);
  }
  text += format("  On a NIC: {}\n  Cure: {}\n", about.on_a_nic, about.cure);
  count_report();
  // One raw write, so that the reports of several processes do not mix.
  ::syscall(SYS_write, STDERR_FILENO, text.data(), text.size());
  if (settings_.json_file.empty()) return;
  const Json line{{"rule", about.name},
                  {"what", finding.what},
                  {"pid", ::getpid()},
                  {"qp", finding.qp ? Json(*finding.qp) : Json()},
                  {"request", finding.request ? json_of(*finding.request) : Json()},
                  {"stacks", stacks},
                  {"on_a_nic", about.on_a_nic},
                  {"cure", about.cure},
                  {"text", text}};
  if (!append_to_file(settings_.json_file, line.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n'))
    warn("strict: that report could not be added to {}", settings_.json_file);
}

void Reporter::count_report() noexcept {
  if (reporting_process_.exchange(::getpid()) != ::getpid()) reports_ = 0;
  if (++reports_ == 1) add_tally_marks(settings_.tally_files);
}

void Reporter::say_off(Rule rule, std::string_view extent, std::string_view cause) noexcept {
  if (!is_on(rule) || (said_off_ & bit_of(rule)) != 0) return;
  said_off_ |= bit_of(rule);
  warn("strict: the rule {} is off{}: {}", text_of(rule).name, extent, cause);
}

int Reporter::exit_status(int status) const noexcept {
  return (status & 0xff) == 0 && reporting_process_ == ::getpid() ? status_after_reports : status;
}

void Reporter::write_summary() const noexcept {
  if (reporting_process_ == ::getpid()) warn("strict: {} report{}", reports_, reports_ == 1 ? "" : "s");
}

}  // namespace verbsmith::soft::strict
