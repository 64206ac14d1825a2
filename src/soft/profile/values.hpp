// Reads the values of a profile into rdma-core's structs, as the schema's tables say.
#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "schema/schema.hpp"
#include "soft/profile/document.hpp"

namespace verbsmith::soft {

/// A value with its path, such as `devices[0].ports[1].lid`. Every fault throws a DocumentError that names
/// it.
struct ProfileValue {
  const JsonNode& node;
  std::string path;

  [[noreturn]] void fail(const std::string& problem) const;
  [[noreturn]] void fail_expecting(std::string_view expected) const;

  [[nodiscard]] ProfileValue member(const JsonNode& child) const;
  [[nodiscard]] std::vector<ProfileValue> elements(std::size_t at_most) const;
  [[nodiscard]] std::uint64_t number() const;

  /// Applies each member of this object to `record`, which holds the soft device's own values. Members named
  /// in `other_keys` are left to the caller, and any others are faults.
  void apply(std::span<const schema::Field> fields, void* record,
             std::initializer_list<std::string_view> other_keys) const;
};

}  // namespace verbsmith::soft
