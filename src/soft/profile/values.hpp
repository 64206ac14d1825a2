// Reads the values of a profile into rdma-core's structs, as the schema's tables say.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "schema/schema.hpp"
#include "soft/profile/document.hpp"

namespace verbsmith::soft {

inline constexpr std::size_t max_profile_devices = 128;

/// Decimal, or hexadecimal after "0x".
std::optional<std::uint64_t> parse_whole(std::string_view text);
/// "0002:c903:0000:0001", with or without its colons.
std::optional<std::uint64_t> parse_guid(std::string_view text);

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
  /// The value of the name that this is, in any case.
  [[nodiscard]] std::uint64_t choice(std::span<const schema::Name> names) const;

  /// Applies each member of this object to `record`, which holds the soft device's own values. Members named
  /// in `other_keys` are left to the caller, and any others are faults.
  void apply(std::span<const schema::Field> fields, void* record,
             std::initializer_list<std::string_view> other_keys) const;
};

}  // namespace verbsmith::soft
