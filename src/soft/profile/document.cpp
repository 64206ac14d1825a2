#include "soft/profile/document.hpp"

#include <iconv.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "support/format.hpp"

namespace verbsmith::soft {
namespace {

using JsonKind = JsonNode::Kind;
using support::format;

std::size_t count_newlines(std::string_view text) { return std::count(text.begin(), text.end(), '\n'); }

std::string from_utf16(std::string bytes, bool big_endian) {
  iconv_t converter = ::iconv_open("UTF-8", big_endian ? "UTF-16BE" : "UTF-16LE");
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    throw DocumentError{1, "the C library has no converter for UTF-16: save the file as UTF-8"};
  const std::unique_ptr<void, int (*)(iconv_t)> closer(converter, ::iconv_close);

  // Two bytes of UTF-16 take at most three of UTF-8.
  std::string text(bytes.size() / 2 * 3, '\0');
  char* input = bytes.data();
  char* output = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  while (unread >= 2 && ::iconv(converter, &input, &unread, &output, &room) != 0 && unread >= 2) {
    // An unpaired surrogate becomes invalid UTF-8, which the parser refuses everywhere but in a comment.
    *output++ = '\xff';
    --room;
    input += 2;
    unread -= 2;
  }
  text.resize(text.size() - room);
  if (unread != 0) throw DocumentError{count_newlines(text) + 1, "the UTF-16 text ends within a character"};

  // Files that were joined have a byte order mark at each joint.
  constexpr std::string_view mark = "\xef\xbb\xbf";
  for (std::size_t at = 0; (at = text.find(mark, at)) != std::string::npos;) text.erase(at, mark.size());
  return text;
}

class TreeBuilder final : public nlohmann::json::json_sax_t {
 public:
  explicit TreeBuilder(const std::string& text) : text_(text), input_(text) {}

  JsonNode build() {
    open_.push_back({&holder_, {}});
    nlohmann::json::sax_parse(input_, this, nlohmann::json::input_format_t::json, /*strict=*/true,
                              /*ignore_comments=*/true);
    return std::move(holder_.children.front());
  }

  bool null() override { return add(JsonKind::other, "null"); }
  bool boolean(bool value) override { return add(JsonKind::other, value ? "true" : "false"); }
  bool number_integer(std::int64_t value) override { return add(JsonKind::other, std::to_string(value)); }
  bool number_unsigned(std::uint64_t value) override {
    return add(JsonKind::whole_number, std::to_string(value), value);
  }
  bool string(std::string& value) override { return add(JsonKind::string, value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(JsonKind::object, "an object"); }
  bool start_array(std::size_t /*size*/) override { return open(JsonKind::array, "a list"); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  /// Tools that keep numbers as doubles write 4096.0, and round the largest 64-bit value up.
  bool number_float(double value, const std::string& text) override {
    if (value < 0 || value > 0x1p64 || value != std::floor(value)) return add(JsonKind::other, text);
    return add(
        JsonKind::whole_number, text,
        value == 0x1p64 ? std::numeric_limits<std::uint64_t>::max() : static_cast<std::uint64_t>(value));
  }

  bool key(std::string& name) override {
    if (!open_.back().keys.insert(name).second)
      throw DocumentError{line(), format("the key \"{:.80}\" appears twice", name)};
    key_ = name;
    key_line_ = line();
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    // The message reads "[id] parse error at line 1, column 2: problem", or "[id] problem".
    std::string_view problem = error.what();
    const std::size_t column = problem.find("column ");
    problem.remove_prefix(column != std::string_view::npos ? column : problem.find(' ') + 1);
    throw DocumentError{line(), format("not valid JSON: {:.200}", problem)};
  }

 private:
  struct Container {
    JsonNode* node;
    std::set<std::string> keys;
  };

  /// The line of the last character read.
  std::size_t line() {
    const auto read = static_cast<std::size_t>(input_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in));
    if (read > counted_ + 1) {
      line_ += count_newlines(text_.substr(counted_, read - 1 - counted_));
      counted_ = read - 1;
    }
    return line_;
  }

  bool add(JsonKind kind, std::string text, std::uint64_t number = 0) {
    JsonNode& parent = *open_.back().node;
    const bool keyed = parent.kind == JsonKind::object;
    parent.children.push_back(
        {kind, keyed ? key_ : "", std::move(text), number, keyed ? key_line_ : line(), {}});
    return true;
  }

  bool open(JsonKind kind, const char* description) {
    constexpr std::size_t max_depth = 16;
    if (open_.size() > max_depth) throw DocumentError{line(), "the values are nested too deeply"};
    add(kind, description);
    open_.push_back({&open_.back().node->children.back(), {}});
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  std::string_view text_;
  std::istringstream input_;
  JsonNode holder_;
  std::vector<Container> open_;
  std::string key_;
  std::size_t key_line_ = 1;
  std::size_t line_ = 1;
  std::size_t counted_ = 0;
};

std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

std::string json_text(const JsonNode& node, const std::string& indent) {
  if (node.kind == JsonKind::string) return json_string(node.text);
  if (node.kind == JsonKind::whole_number) return std::to_string(node.number);
  if (node.kind == JsonKind::other) return node.text;
  const bool is_object = node.kind == JsonKind::object;
  const std::string inner = indent + "  ";
  std::string members;
  for (const JsonNode& child : node.children) {
    members += format("{}\n{}{}{}", members.empty() ? "" : ",", inner,
                      is_object ? json_string(child.key) + ": " : "", json_text(child, inner));
  }
  if (!members.empty()) members += '\n' + indent;
  return is_object ? '{' + members + '}' : '[' + members + ']';
}

}  // namespace

JsonNode JsonNode::of_text(std::string_view text, std::size_t line) {
  return {.kind = Kind::string, .text = std::string(text), .line = line};
}

JsonNode JsonNode::of_number(std::uint64_t number, std::size_t line) {
  return {.kind = Kind::whole_number, .text = std::to_string(number), .number = number, .line = line};
}

JsonNode JsonNode::empty_object(std::size_t line) {
  return {.kind = Kind::object, .text = "an object", .line = line};
}

JsonNode JsonNode::empty_list(std::size_t line) {
  return {.kind = Kind::array, .text = "a list", .line = line};
}

const JsonNode* JsonNode::find(std::string_view child_key) const {
  const auto found = std::ranges::find(children, child_key, &JsonNode::key);
  return found == children.end() ? nullptr : &*found;
}

void JsonNode::put(std::string_view path, JsonNode value) {
  const std::size_t dot = path.find('.');
  const std::string_view name = path.substr(0, dot);
  if (dot == std::string_view::npos) {
    children.emplace_back(std::move(value)).key = name;
    return;
  }
  if (find(name) == nullptr) put(name, empty_object(value.line));
  std::ranges::find(children, name, &JsonNode::key)->put(path.substr(dot + 1), std::move(value));
}

std::string decode_text(std::string_view bytes) {
  // A document starts with an ASCII character, so a zero byte gives away UTF-16 that has no mark.
  const bool big_endian = bytes.starts_with("\xfe\xff") || bytes.starts_with('\0');
  const bool little_endian = bytes.starts_with("\xff\xfe") || (bytes.size() > 1 && bytes[1] == '\0');
  std::string text =
      big_endian || little_endian ? from_utf16(std::string(bytes), big_endian) : std::string(bytes);
  // The parser would take a zero byte for the end, and drop the rest in silence.
  if (const std::size_t zero = text.find('\0'); zero != std::string::npos) {
    throw DocumentError{count_newlines(text.substr(0, zero)) + 1,
                        "a zero byte: this is not UTF-8 or UTF-16 text"};
  }
  return text;
}

JsonNode parse_json(const std::string& text) { return TreeBuilder(text).build(); }

std::string write_json(const JsonNode& root) { return json_text(root, "") + '\n'; }

}  // namespace verbsmith::soft
