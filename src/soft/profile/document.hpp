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
  std::string key;   ///< In the parent, if that is an object.
  std::string text;  ///< A string's content, or how any other value reads in a message.
  std::uint64_t number = 0;
  std::size_t line = 1;
  std::vector<JsonNode> children;

  [[nodiscard]] const JsonNode* find(std::string_view child_key) const;
};

/// A fault in a document. Whoever catches it knows the file's name.
struct DocumentError {
  std::size_t line;
  std::string problem;
};

/// Takes UTF-8 or UTF-16, with or without a byte order mark, and allows comments. Throws a DocumentError.
JsonNode parse_json(std::string_view bytes);

}  // namespace verbsmith::soft
