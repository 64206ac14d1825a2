// A JSON document that remembers where each value stood, so that an error can name the place.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace verbsmith::soft {

struct JsonNode {
  enum class Kind { object, array, string, whole_number, other };

  Kind kind = Kind::other;
  std::string key{};   ///< In the parent, if that is an object.
  std::string text{};  ///< A string's content, or how any other value reads in a message.
  std::uint64_t number = 0;
  std::size_t line = 1;
  std::vector<JsonNode> children{};

  static JsonNode of_text(std::string_view text, std::size_t line);
  static JsonNode of_number(std::uint64_t number, std::size_t line);
  static JsonNode empty_object(std::size_t line);
  static JsonNode empty_list(std::size_t line);

  [[nodiscard]] const JsonNode* find(std::string_view child_key) const;
  /// Adds a member to an object. Each dot in `path` opens a nested one.
  void put(std::string_view path, JsonNode value);
};

/// A fault in a document. Whoever catches it knows the file's name.
struct DocumentError {
  std::size_t line;
  std::string problem;
};

/// UTF-8, from that or from UTF-16, with or without a byte order mark. Throws a DocumentError.
std::string decode_text(std::string_view bytes);

/// Allows comments. Throws a DocumentError.
JsonNode parse_json(const std::string& text);

/// Indented, and in ASCII.
std::string write_json(const JsonNode& root);

}  // namespace verbsmith::soft
