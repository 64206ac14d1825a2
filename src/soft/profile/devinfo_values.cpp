#include "soft/profile/devinfo_values.hpp"

#include <strings.h>

#include <algorithm>
#include <cstring>

#include "soft/profile/gid_shape.hpp"
#include "soft/profile/values.hpp"
#include "support/format.hpp"
#include "support/printable.hpp"

namespace verbsmith::soft {
namespace {

[[noreturn]] void fail_line(const DevinfoLine& line, std::string_view expected) {
  throw DocumentError{
      line.number, support::format("{:.80} is \"{:.80}\", but must be {}", line.label, line.value, expected)};
}

/// What follows it may be the poster's remark.
std::string_view first_word(std::string_view text) { return text.substr(0, text.find(' ')); }

/// The 2 of "4X (2)".
std::optional<std::uint64_t> code_in(std::string_view value) {
  const std::size_t open = value.find('(');
  const std::size_t close = value.find(')', open);
  if (close == std::string_view::npos) return std::nullopt;
  return parse_whole(value.substr(open + 1, close - open - 1));
}

std::optional<JsonNode> choice_of(const DevinfoLine& line, const schema::Field& field) {
  std::string_view word = first_word(line.value);
  if (word == "invalid" || word == "Unknown") {
    const std::optional<std::uint64_t> code = code_in(line.value);
    if (!code || std::ranges::count(field.names, *code, &schema::Name::value) == 0) return std::nullopt;
    return node_of(*code, field, line.number);
  }
  for (const std::string_view prefix : {"PORT_", "ATOMIC_"}) {
    if (word.starts_with(prefix)) word.remove_prefix(prefix.size());
  }
  // Vendors add kinds of their own, as in ATOMIC_HCA_REPLY_BE.
  if (word.starts_with("HCA_")) word = "HCA";
  return JsonNode::of_text(word == "IB" ? "InfiniBand" : word, line.number);
}

std::uint64_t number_of(const DevinfoLine& line, const schema::Field& field) {
  constexpr std::string_view coded[] = {"active_width", "active_speed", "phys_state", "max_vl_num"};
  if (std::ranges::count(coded, field.key) == 0) return devinfo_number(line);
  const std::optional<std::uint64_t> code = code_in(line.value);
  if (!code) fail_line(line, "followed by its code, as in \"4X (2)\"");
  // Faster links are reported in active_speed_ex, beside the highest code that active_speed can hold.
  constexpr std::uint64_t fastest = 128;
  return field.key == "active_speed" ? std::min(*code, fastest) : *code;
}

/// Only a GID's kind matters, and that can still be told where the poster has blacked out the rest.
std::string address_in(const DevinfoLine& line) {
  std::string address(line.value.substr(0, line.value.find_first_of(", ")));
  if (parse_gid(address)) return address;
  const auto begins = [&](std::string_view start) {
    return strncasecmp(address.c_str(), start.data(), start.size()) == 0;
  };
  if (begins("fe80:")) return "fe80::1";
  if (begins("::ffff:") || begins("0000:0000:0000:0000:0000:ffff:")) return "::ffff:192.0.2.1";
  if (address.find(':') == 4 && std::ranges::all_of(address.substr(0, 4), ::isxdigit)) return "2001:db8::1";
  fail_line(line, "a GID");
}

std::uint64_t index_in(const DevinfoLine& line) {
  std::string digits(line.label.substr(line.label.find('[') + 1));
  std::erase_if(digits, [](char letter) { return letter == ' ' || letter == ']'; });
  if (const std::optional<std::uint64_t> index = parse_whole(digits)) return *index;
  throw DocumentError{line.number, support::format("{:.80} has no index", line.label)};
}

}  // namespace

std::uint64_t devinfo_number(const DevinfoLine& line) {
  std::string_view word = first_word(line.value);
  for (const std::string_view unit : {"kbps", "kHZ", "Bytes"}) {
    if (word.ends_with(unit)) word.remove_suffix(unit.size());
  }
  // Unsigned limits of 2^31 and more are printed as negative numbers.
  const bool is_negative = word.starts_with('-');
  const std::optional<std::uint64_t> number = parse_whole(word.substr(is_negative ? 1 : 0));
  if (!number || (is_negative && *number > 1U << 31U)) fail_line(line, "a whole number");
  return is_negative ? static_cast<std::uint32_t>(-*number) : *number;
}

JsonNode node_of(std::uint64_t value, const schema::Field& field, std::size_t line) {
  using enum schema::Notation;
  if (field.notation == hex) return JsonNode::of_text(support::format("{:#x}", value), line);
  if (field.notation == choice)
    return JsonNode::of_text(std::ranges::find(field.names, value, &schema::Name::value)->text, line);
  if (field.notation != flags) return JsonNode::of_number(value, line);
  JsonNode list = JsonNode::empty_list(line);
  for (const std::string& name : schema::flag_names(value, field.names))
    list.children.push_back(JsonNode::of_text(name, line));
  return list;
}

std::optional<JsonNode> devinfo_value(const DevinfoLine& line, const schema::Field& field) {
  using enum schema::Notation;
  const std::string_view word = first_word(line.value);
  // It is empty, or its poster has blacked it out.
  if (word.find_first_not_of("xX*") == std::string_view::npos) return std::nullopt;
  if (field.notation == text) return JsonNode::of_text(support::printable(line.value), line.number);
  if (field.notation == choice) return choice_of(line, field);
  if (field.notation == guid)
    return parse_guid(word) ? std::optional(JsonNode::of_text(word, line.number)) : std::nullopt;
  if (field.notation == mtu && word == "invalid") return std::nullopt;
  return node_of(number_of(line, field), field, line.number);
}

std::uint64_t devinfo_flag(std::string_view label, std::span<const schema::Name> names) {
  constexpr std::pair<std::string_view, std::string_view> spellings[] = {
      {"SUPPORT_SRQ", "SRQ_RECV"},
      {"C-VLAN stripping offload", "CVLAN_STRIPPING"},
      {"Scatter FCS offload", "SCATTER_FCS"},
      {"IP csum offload", "IP_CSUM"},
      {"Delay drop", "DELAY_DROP"}};
  for (const auto& [printed, name] : spellings) {
    if (label == printed) label = name;
  }
  for (const std::string_view prefix : {"SUPPORT_", "ODP_", "IBV_TM_CAP_", "IBV_EXP_TM_CAP_"}) {
    if (label.starts_with(prefix)) label.remove_prefix(prefix.size());
  }
  const auto found =
      std::ranges::find_if(names, [&](const schema::Name& name) { return label == name.text; });
  return found == names.end() ? 0 : found->value;
}

JsonNode devinfo_gids(std::span<const DevinfoLine> lines, bool is_ethernet) {
  if (lines.size() > max_gid_slots) {
    throw DocumentError{lines[max_gid_slots].number,
                        support::format("the port has more GIDs than the limit of {}", max_gid_slots)};
  }
  std::vector<std::string> addresses;
  std::vector<bool> repeats;
  for (const DevinfoLine& line : lines) {
    const std::string address = address_in(line);
    const ibv_gid gid = parse_gid(address).value_or(ibv_gid{});
    repeats.push_back(std::ranges::any_of(addresses, [&](const std::string& earlier) {
      const ibv_gid other = parse_gid(earlier).value_or(ibv_gid{});
      return kind_of(gid) != GidKind::empty && std::memcmp(gid.raw, other.raw, sizeof gid.raw) == 0;
    }));
    addresses.push_back(address);
  }
  // Older versions print no type. A card that has both lists each address twice, and RoCE v1 first.
  const bool has_both = std::ranges::count(repeats, true) != 0;
  JsonNode list = JsonNode::empty_list(lines.front().number);
  for (std::size_t row = 0; row < lines.size(); ++row) {
    const DevinfoLine& line = lines[row];
    std::string_view type = has_both && !repeats[row] ? "RoCE v1" : "RoCE v2";
    for (const std::string_view stated : {"RoCE v1", "RoCE v2"}) {
      if (line.value.find(stated) != std::string_view::npos) type = stated;
    }
    JsonNode& entry = list.children.emplace_back(JsonNode::empty_object(line.number));
    entry.put(schema::key::index, JsonNode::of_number(index_in(line), line.number));
    entry.put(schema::key::gid, JsonNode::of_text(addresses[row], line.number));
    entry.put(schema::key::type, JsonNode::of_text(is_ethernet ? type : "InfiniBand", line.number));
  }
  return list;
}

}  // namespace verbsmith::soft
