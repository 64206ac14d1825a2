#include "soft/fabric/faults/rule.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <memory>

#include "soft/fabric/faults/failable_calls.hpp"
#include "soft/refusal.hpp"
#include "soft/wire/gid.hpp"
#include "support/environment.hpp"

namespace verbsmith::soft {
namespace {

using FaultKind = FaultRule::Kind;

template <typename Value>
struct Named {
  std::string_view name;
  Value value;
};

struct Shape {
  FaultKind kind;
  std::string_view keys;
  std::string_view needed;
};

constexpr auto kinds = std::to_array<Named<Shape>>({
    {"drop", {FaultKind::drop, "rate nth count op qp peer device", ""}},
    {"delay", {FaultKind::delay, "ms rate nth count op qp peer device", "ms"}},
    {"duplicate", {FaultKind::duplicate, "rate nth count op qp peer device", ""}},
    {"rnr", {FaultKind::rnr, "rate nth count qp peer device", ""}},
    {"fail", {FaultKind::fail, "status rate nth count op qp peer device", "status"}},
    {"verb", {FaultKind::verb, "name errno rate nth count device", "name"}},
    {"port-down", {FaultKind::port_down, "ms port nth after device", ""}},
    {"remove-device", {FaultKind::remove_device, "nth after device", ""}},
    {"partition", {FaultKind::partition, "peer ms nth after", "peer"}},
});

constexpr auto operations = std::to_array<Named<unsigned>>({{"send", FaultRule::send},
                                                            {"write", FaultRule::write},
                                                            {"read", FaultRule::read},
                                                            {"atomic", FaultRule::atomic},
                                                            {"answer", FaultRule::ack_or_response},
                                                            {"any", ~0U}});

#define VERBSMITH_STATUS(name) {#name, IBV_WC_##name}
constexpr auto statuses = std::to_array<Named<ibv_wc_status>>(
    {VERBSMITH_STATUS(LOC_LEN_ERR), VERBSMITH_STATUS(LOC_QP_OP_ERR), VERBSMITH_STATUS(LOC_PROT_ERR),
     VERBSMITH_STATUS(WR_FLUSH_ERR), VERBSMITH_STATUS(MW_BIND_ERR), VERBSMITH_STATUS(BAD_RESP_ERR),
     VERBSMITH_STATUS(LOC_ACCESS_ERR), VERBSMITH_STATUS(REM_INV_REQ_ERR), VERBSMITH_STATUS(REM_ACCESS_ERR),
     VERBSMITH_STATUS(REM_OP_ERR), VERBSMITH_STATUS(RETRY_EXC_ERR), VERBSMITH_STATUS(RNR_RETRY_EXC_ERR),
     VERBSMITH_STATUS(REM_ABORT_ERR), VERBSMITH_STATUS(FATAL_ERR), VERBSMITH_STATUS(RESP_TIMEOUT_ERR),
     VERBSMITH_STATUS(GENERAL_ERR)});

#define VERBSMITH_ERRNO(name) {#name, name}
constexpr auto errors = std::to_array<Named<int>>(
    {VERBSMITH_ERRNO(EACCES),        VERBSMITH_ERRNO(EADDRINUSE),   VERBSMITH_ERRNO(EAGAIN),
     VERBSMITH_ERRNO(EBUSY),         VERBSMITH_ERRNO(ECONNREFUSED), VERBSMITH_ERRNO(EFAULT),
     VERBSMITH_ERRNO(EINVAL),        VERBSMITH_ERRNO(EIO),          VERBSMITH_ERRNO(EMFILE),
     VERBSMITH_ERRNO(ENETUNREACH),   VERBSMITH_ERRNO(ENODEV),       VERBSMITH_ERRNO(ENOMEM),
     VERBSMITH_ERRNO(ENOSPC),        VERBSMITH_ERRNO(EOPNOTSUPP),   VERBSMITH_ERRNO(EPERM),
     VERBSMITH_ERRNO(EADDRNOTAVAIL), VERBSMITH_ERRNO(EHOSTUNREACH), VERBSMITH_ERRNO(EINTR),
     VERBSMITH_ERRNO(ENOENT),        VERBSMITH_ERRNO(ENOSYS),       VERBSMITH_ERRNO(ETIMEDOUT)});

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (auto start = text.find_first_not_of(separators); start != std::string_view::npos;) {
    const auto end = text.find_first_of(separators, start);
    parts.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return parts;
}

bool lists(std::string_view words, std::string_view word) {
  return std::ranges::count(split(words, " "), word) != 0;
}

template <typename Value, std::size_t Size>
Value look_up(const std::array<Named<Value>, Size>& table, std::string_view name, std::string_view what) {
  std::string known;
  for (const auto& entry : table) {
    if (entry.name == name) return entry.value;
    (known += known.empty() ? "" : " ") += entry.name;
  }
  refuse(EINVAL, "'{}' is no {}; choose from: {}", name, what, known);
}

template <typename Number>
Number number(std::string_view key, std::string_view text, Number least,
              Number most = std::numeric_limits<Number>::max()) {
  Number value{};
  const char* begin = std::to_address(text.begin());
  const char* end = begin + text.size();
  std::from_chars_result result{};
  if constexpr (std::is_integral_v<Number>) {
    result = text.starts_with("0x") ? std::from_chars(begin + 2, end, value, 16)
                                    : std::from_chars(begin, end, value);
  } else {
    result = std::from_chars(begin, end, value);
  }
  const bool in_range = value >= least && value <= most;  // false for NaN
  if (result.ec != std::errc{} || result.ptr != end || !in_range) {
    refuse(EINVAL, "{} must be a number from {} to {}, not '{}'", key, least, most, text);
  }
  return value;
}

bool is_numeric(std::string_view text) { return !text.empty() && text.front() >= '0' && text.front() <= '9'; }

ibv_wc_status status_named(std::string_view text) {
  if (is_numeric(text)) return static_cast<ibv_wc_status>(number<int>("status", text, 1, IBV_WC_GENERAL_ERR));
  constexpr std::string_view prefix = "IBV_WC_";
  return look_up(statuses, text.substr(text.starts_with(prefix) ? prefix.size() : 0), "status");
}

void set(FaultRule& rule, std::string_view key, std::string_view value) {
  if (key == "rate") rule.rate = number<double>(key, value, 0, 1);
  if (key == "nth") rule.nth = number<std::uint64_t>(key, value, 1);
  if (key == "count") rule.count = number<std::uint64_t>(key, value, 1);
  if (key == "after") rule.after_ms = number<std::uint32_t>(key, value, 0);
  if (key == "ms") rule.ms = number<std::uint32_t>(key, value, 1);
  if (key == "qp") rule.qp_number = number<std::uint32_t>(key, value, 0, 0xffffff);
  if (key == "port") rule.port = static_cast<std::uint8_t>(number<int>(key, value, 1, 255));
  if (key == "op") rule.operations = look_up(operations, value, "operation");
  if (key == "status") rule.status = status_named(value);
  if (key == "errno")
    rule.error = is_numeric(value) ? number<int>(key, value, 1, 4095) : look_up(errors, value, "errno");
  if (key == "peer") rule.peer = parse_ip_address(value, "peer");
  if (key == "device") rule.device = value;
  if (key == "name") {
    value = plain_form_of(value);
    if (!lists(failable_calls, value))
      refuse(EINVAL, "'{}' is no verb that can fail; choose from: {}", value, failable_calls);
    rule.verb = value;
  }
}

FaultRule parse_rule(std::string_view text) {
  const auto colon = std::min(text.find(':'), text.size());
  const Shape shape = look_up(kinds, text.substr(0, colon), "kind of fault");
  FaultRule rule{.kind = shape.kind, .text = std::string(text)};
  std::vector<std::string_view> given;
  for (const auto setting : split(text.substr(std::min(colon + 1, text.size())), ",")) {
    const auto equals = setting.find('=');
    const auto key = setting.substr(0, equals);
    if (!lists(shape.keys, key)) refuse(EINVAL, "'{}' is not one of its keys: {}", key, shape.keys);
    if (equals >= setting.size() - 1) refuse(EINVAL, "{} has no value", key);
    if (std::ranges::count(given, key) != 0) refuse(EINVAL, "{} is given twice", key);
    given.push_back(key);
    set(rule, key, setting.substr(equals + 1));
  }
  const auto has = [&](std::string_view key) { return std::ranges::count(given, key) != 0; };
  if (!shape.needed.empty() && !has(shape.needed)) refuse(EINVAL, "it needs {}=...", shape.needed);
  if (has("nth") && (has("rate") || has("after"))) refuse(EINVAL, "nth goes with neither rate nor after");
  if (has("count") && !has("nth")) refuse(EINVAL, "count needs nth");
  if (rule.kind == FaultKind::fail && rule.operations == FaultRule::ack_or_response)
    refuse(EINVAL, "an answer is not a work request");
  return rule;
}

}  // namespace

std::vector<FaultRule> parse_fault_rules(std::string_view text) {
  std::vector<FaultRule> rules;
  for (const auto part : split(text, "; \t\r\n")) {
    try {
      rules.push_back(parse_rule(part));
    } catch (const Refusal& refusal) {
      refuse(EINVAL, "in the fault rule '{}': {}", part, refusal.detail);
    }
  }
  return rules;
}

std::uint64_t seed_from_environment() {
  const std::string_view text = support::setting("VERBSMITH_FAULT_SEED", "0");
  std::uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (error != std::errc{} || end != text.data() + text.size()) {
    refuse(EINVAL, "the fault seed must be a whole number of up to 64 bits, not '{}'", text);
  }
  return seed;
}

}  // namespace verbsmith::soft
