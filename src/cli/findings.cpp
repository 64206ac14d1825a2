#include "cli/findings.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/terminal.hpp"
#include "support/format.hpp"
#include "support/printable.hpp"

namespace verbsmith::cli {
namespace {

using check::Finding;
using check::Result;
using check::Stage;
using support::format;
using support::printable;
using Json = nlohmann::ordered_json;

constexpr int json_version = 1;
constexpr int status_traffic_failed = 1;
constexpr int status_setup_failed = 3;

struct Look {
  Result result;
  std::string_view word;
  Style style;
};

constexpr Look looks[] = {{Result::passed, "passed", Style::green},
                          {Result::warning, "warning", Style::yellow},
                          {Result::failed, "failed", Style::red},
                          {Result::unsupported, "unsupported", Style::plain},
                          {Result::skipped, "skipped", Style::plain}};

const Look& look_of(const Finding& finding) {
  return *std::ranges::find(looks, finding.verdict.result, &Look::result);
}

std::string heading(const Finding& finding) {
  if (finding.device.empty()) return "Host";
  return finding.port == 0 ? finding.device : format("{}, port {}", finding.device, finding.port);
}

bool any(Findings findings, Stage stage, Result result) {
  return std::ranges::any_of(findings, [&](const Finding& finding) {
    return finding.stage == stage && finding.verdict.result == result;
  });
}

std::string_view conclusion(Findings findings, std::string_view driver) {
  const int status = exit_status(findings);
  if (status == status_setup_failed) return "RDMA is not set up right here.";
  if (any(findings, Stage::traffic, Result::failed)) return "Traffic failed.";
  if (status == status_traffic_failed) return "No traffic could be tried.";
  return driver == "soft" ? "The soft device works." : "RDMA works within this host.";
}

Json text_or_null(std::string_view text) { return text.empty() ? Json() : Json(text); }

}  // namespace

std::string latest_as_text(Findings findings) {
  constexpr std::size_t cell = 12;
  constexpr std::size_t reason_column = 2 + 2 * cell;
  constexpr std::size_t advice_column = 7;
  const Finding& finding = findings.back();
  std::string text;
  if (findings.size() == 1 || heading(findings[findings.size() - 2]) != heading(finding)) {
    text =
        format("{}{}\n", findings.size() == 1 ? "" : "\n", styled(Style::bold, printable(heading(finding))));
  }
  const Look& look = look_of(finding);
  text += format("  {:{}}{}{:{}}{}", finding.name, cell, styled(look.style, look.word), "",
                 cell - look.word.size(), wrapped(printable(finding.verdict.reason), reason_column));
  if (finding.verdict.advice.empty()) return text;
  return text +
         format("{:>{}}{}", "-> ", advice_column, wrapped(printable(finding.verdict.advice), advice_column));
}

std::string summary(Findings findings, std::string_view driver) {
  std::string counts;
  for (const Look& look : looks) {
    const auto count =
        std::ranges::count(findings, &look, [](const Finding& finding) { return &look_of(finding); });
    if (count == 0) continue;
    counts += format("{}{} {}{}", counts.empty() ? "" : ", ", count, look.word,
                     look.result == Result::warning && count > 1 ? "s" : "");
  }
  return format("\n{}\n{}.\n", styled(Style::bold, conclusion(findings, driver)), counts);
}

std::string to_json(Findings findings, std::string_view driver) {
  Json checks = Json::array();
  for (const Finding& finding : findings) {
    checks.push_back({{"name", finding.name},
                      {"stage", finding.stage == Stage::setup ? "setup" : "traffic"},
                      {"device", text_or_null(finding.device)},
                      {"port", finding.port == 0 ? Json() : Json(finding.port)},
                      {"result", look_of(finding).word},
                      {"reason", finding.verdict.reason},
                      {"advice", text_or_null(finding.verdict.advice)}});
  }
  const Json report{{"version", json_version},
                    {"driver", text_or_null(driver)},
                    {"exit_status", exit_status(findings)},
                    {"checks", std::move(checks)}};
  return report.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

int exit_status(Findings findings) {
  if (any(findings, Stage::setup, Result::failed)) return status_setup_failed;
  // Success must mean that something was seen to work.
  const bool proven =
      any(findings, Stage::traffic, Result::passed) && !any(findings, Stage::traffic, Result::failed);
  return proven ? 0 : status_traffic_failed;
}

}  // namespace verbsmith::cli
