#include "soft/profile/values.hpp"

#include <infiniband/verbs.h>
#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <numeric>
#include <optional>

#include "rules/rules.hpp"
#include "support/format.hpp"
#include "support/printable.hpp"

namespace verbsmith::soft {
namespace {

using schema::Effect;
using schema::Field;
using schema::Notation;
using support::format;
using JsonKind = JsonNode::Kind;

std::optional<std::uint64_t> parse_digits(std::string_view digits, int base) {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
  if (error != std::errc{} || end != digits.data() + digits.size()) return std::nullopt;
  return value;
}

std::optional<std::uint64_t> as_number(const JsonNode& node) {
  if (node.kind == JsonKind::whole_number) return node.number;
  return node.kind == JsonKind::string ? parse_whole(node.text) : std::nullopt;
}

std::uint64_t read_flags(const ProfileValue& value, std::span<const schema::Name> names) {
  const auto read_one = [&](const ProfileValue& flag) {
    const std::optional<std::uint64_t> number = as_number(flag.node);
    return number ? *number : flag.choice(names);
  };
  if (value.node.kind != JsonKind::array) return read_one(value);
  std::uint64_t flags = 0;
  for (const ProfileValue& flag : value.elements(64)) flags |= read_one(flag);
  return flags;
}

std::uint64_t read_guid(const ProfileValue& value) {
  const std::optional<std::uint64_t> guid = parse_guid(value.node.text);
  if (value.node.kind == JsonKind::string && guid) return *guid;
  value.fail_expecting("a GUID such as \"0002:c903:0000:0001\"");
}

std::uint64_t read_mtu(const ProfileValue& value) {
  for (const ibv_mtu mtu : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
    if (as_number(value.node) == rules::mtu_bytes(mtu)) return mtu;
  }
  value.fail_expecting("256, 512, 1024, 2048 or 4096");
}

std::uint64_t read_number(const ProfileValue& value, const Field& field) {
  switch (field.notation) {
    case Notation::guid: return read_guid(value);
    case Notation::mtu: return read_mtu(value);
    case Notation::choice: return value.choice(field.names);
    case Notation::flags: return read_flags(value, field.names);
    default: return value.number();
  }
}

/// Other programs print a device's text as it is. Escapes lengthen it, so whole characters go until it fits.
std::string printable_within(std::string_view text, std::size_t room) {
  std::string spelled = support::printable(text);
  while (spelled.size() > room) {
    const auto continues = [](char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80U; };
    while (text.size() > 1 && continues(text.back())) text.remove_suffix(1);
    text.remove_suffix(1);
    spelled = support::printable(text);
  }
  return spelled;
}

void apply_field(const ProfileValue& value, const Field& field, void* record) {
  if (field.notation == Notation::text) {
    if (value.node.kind != JsonKind::string || value.node.text.size() >= field.size) {
      value.fail_expecting(format("a string of at most {} bytes", field.size - 1));
    }
    const std::string text = printable_within(value.node.text.c_str(), field.size - 1);
    std::memcpy(static_cast<char*>(record) + field.offset, text.c_str(), text.size() + 1);
    return;
  }
  const std::uint64_t given = read_number(value, field);
  if (given > field.maximum()) value.fail_expecting(format("at most {}", field.maximum()));
  const std::uint64_t own = field.get(record);
  switch (field.effect) {
    case Effect::copied: field.set(record, given); break;
    case Effect::limit: field.set(record, std::min(given, own)); break;
    case Effect::features: field.set(record, given & own); break;
    case Effect::presence: field.set(record, given != 0 ? own : 0); break;
    case Effect::none: break;
  }
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t column = 1; column < row.size(); ++column) {
      const std::size_t replaced = diagonal + (letter == to[column - 1] ? 0 : 1);
      diagonal = row[column];
      row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
    }
  }
  return row.back();
}

[[noreturn]] void fail_unknown_key(const ProfileValue& value, const std::vector<std::string_view>& known) {
  const auto distance = [&](std::string_view key) {
    return edit_distance(value.node.key.substr(0, 80), key);
  };
  const std::string_view nearest = std::ranges::min(known, {}, distance);
  value.fail(distance(nearest) <= 3 ? format("is an unknown key; did you mean \"{}\"?", nearest)
                                    : "is an unknown key; `verbsmith info --json` shows the known ones");
}

/// `prefix` is the part of a field's key that the enclosing objects have matched.
void apply_object(const ProfileValue& object, const std::string& prefix, std::span<const Field> fields,
                  void* record, std::initializer_list<std::string_view> other_keys) {
  if (object.node.kind != JsonKind::object) object.fail_expecting("an object");
  std::vector<std::string_view> known(other_keys);
  for (const Field& field : fields) {
    if (!field.key.starts_with(prefix)) continue;
    const std::string_view rest = field.key.substr(prefix.size());
    known.push_back(rest.substr(0, rest.find('.')));
  }
  for (const JsonNode& child : object.node.children) {
    const ProfileValue value = object.member(child);
    if (std::ranges::count(known, child.key) == 0) fail_unknown_key(value, known);
    if (std::ranges::count(other_keys, child.key) != 0) continue;
    const std::string key = prefix + child.key;
    if (const auto field = std::ranges::find(fields, key, &Field::key); field != fields.end()) {
      apply_field(value, *field, record);
    } else {
      apply_object(value, key + '.', fields, record, {});
    }
  }
}

}  // namespace

std::optional<std::uint64_t> parse_whole(std::string_view text) {
  return text.starts_with("0x") || text.starts_with("0X") ? parse_digits(text.substr(2), 16)
                                                          : parse_digits(text, 10);
}

std::optional<std::uint64_t> parse_guid(std::string_view text) {
  std::string digits(text);
  std::erase(digits, ':');
  return digits.size() == 16 ? parse_digits(digits, 16) : std::nullopt;
}

void ProfileValue::fail(const std::string& problem) const {
  throw DocumentError{node.line, format("{} {}", path.empty() ? "the profile" : path, problem)};
}

void ProfileValue::fail_expecting(std::string_view expected) const {
  const char* quote = node.kind == JsonKind::string ? "\"" : "";
  fail(format("is {0}{1:.80}{0}, but must be {2}", quote, node.text, expected));
}

ProfileValue ProfileValue::member(const JsonNode& child) const {
  return {child, format("{}{}{:.80}", path, path.empty() ? "" : ".", child.key)};
}

std::vector<ProfileValue> ProfileValue::elements(std::size_t at_most) const {
  if (node.kind != JsonKind::array) fail_expecting("a list");
  if (node.children.size() > at_most)
    fail(format("has {} entries, over the limit of {}", node.children.size(), at_most));
  std::vector<ProfileValue> values;
  values.reserve(node.children.size());
  for (const JsonNode& child : node.children)
    values.push_back({child, format("{}[{}]", path, values.size())});
  return values;
}

std::uint64_t ProfileValue::number() const {
  if (const std::optional<std::uint64_t> value = as_number(node)) return *value;
  fail_expecting("a whole number, 0 or more");
}

std::uint64_t ProfileValue::choice(std::span<const schema::Name> names) const {
  std::string known;
  for (const schema::Name& name : names) {
    if (node.kind == JsonKind::string && strcasecmp(node.text.c_str(), name.text) == 0) return name.value;
    known += format("{}{}", known.empty() ? "" : ", ", name.text);
  }
  fail_expecting("one of " + known);
}

void ProfileValue::apply(std::span<const Field> fields, void* record,
                         std::initializer_list<std::string_view> other_keys) const {
  apply_object(*this, "", fields, record, other_keys);
}

}  // namespace verbsmith::soft
