// Turns the values that `ibv_devinfo` prints into those of a profile. Each fault throws a DocumentError.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "schema/schema.hpp"
#include "soft/profile/devinfo_lines.hpp"
#include "soft/profile/document.hpp"

namespace verbsmith::soft {

/// The number that the value begins with, less its unit.
std::uint64_t devinfo_number(const DevinfoLine& line);

/// Empty for a value that says nothing: one that is missing, blacked out, or "invalid MTU (0)".
std::optional<JsonNode> devinfo_value(const DevinfoLine& line, const schema::Field& field);

/// `value` as a profile writes it.
JsonNode node_of(std::uint64_t value, const schema::Field& field, std::size_t line);

/// The bit that a line below a heading names, or 0.
std::uint64_t devinfo_flag(std::string_view label, std::span<const schema::Name> names);

/// A port's `gids`, from its lines "GID[  3]: ::ffff:192.0.2.1, RoCE v2".
JsonNode devinfo_gids(std::span<const DevinfoLine> lines, bool is_ethernet);

}  // namespace verbsmith::soft
