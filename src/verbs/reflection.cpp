#include "verbsmith/reflection.hpp"

#include <bit>

#include "support/format.hpp"

namespace verbsmith::detail {

std::string member_name(std::span<const EnumMember> members, std::int64_t value) {
  for (const EnumMember& member : members) {
    if (member.value == value) return std::string(member.name);
  }
  return std::to_string(value);
}

std::string flag_names(std::span<const EnumMember> members, std::uint64_t bits) {
  if (bits == 0) return "none";
  std::string names;
  const auto append = [&](std::string_view name) { names.append(names.empty() ? "" : " | ").append(name); };
  for (const EnumMember& member : members) {
    const auto bit = static_cast<std::uint64_t>(member.value);
    if (!std::has_single_bit(bit) || (bits & bit) == 0) continue;
    append(member.name);
    bits &= ~bit;
  }
  if (bits != 0) append(support::format("{:#x}", bits));
  return names;
}

}  // namespace verbsmith::detail
