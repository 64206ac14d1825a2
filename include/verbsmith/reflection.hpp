// Enums and flags whose members are listed once; their printed names derive from the list.
// Throws: nothing.
// Threads: any.
// Man: none.
#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace verbsmith {

/// One member of an enum, as `members(Enum{})` lists it.
struct EnumMember {
  std::int64_t value = 0;     ///< that of its C constant
  std::string_view name{};    ///< "local_write"
  std::string_view c_name{};  ///< "IBV_ACCESS_LOCAL_WRITE"
};

/// An enum for which `members(Enum{})` lists the members.
template <typename Enum>
concept DescribedEnum = std::is_enum_v<Enum> && requires(Enum value) { members(value); };

/// A described enum whose members are bits. It combines with `|`, `&` and `~`, but only with its own kind.
template <typename Enum>
concept FlagEnum = DescribedEnum<Enum> && is_flag_enum(Enum{});

/// The number that rdma-core uses for `value`.
template <DescribedEnum Enum>
[[nodiscard]] constexpr std::underlying_type_t<Enum> to_native(Enum value) noexcept {
  return static_cast<std::underlying_type_t<Enum>>(value);
}

/// The bits of either.
template <FlagEnum Enum>
constexpr Enum operator|(Enum left, Enum right) noexcept {
  return static_cast<Enum>(to_native(left) | to_native(right));
}

/// The bits of both.
template <FlagEnum Enum>
constexpr Enum operator&(Enum left, Enum right) noexcept {
  return static_cast<Enum>(to_native(left) & to_native(right));
}

/// Every other bit, named or not.
template <FlagEnum Enum>
constexpr Enum operator~(Enum flags) noexcept {
  return static_cast<Enum>(~to_native(flags));
}

/// Adds the bits of `right`.
/// Threads: one, while no other uses `left`.
template <FlagEnum Enum>
constexpr Enum& operator|=(Enum& left, Enum right) noexcept {
  return left = left | right;
}

/// Keeps only the bits of `right`.
/// Threads: one, while no other uses `left`.
template <FlagEnum Enum>
constexpr Enum& operator&=(Enum& left, Enum right) noexcept {
  return left = left & right;
}

/// Whether `flags` has every bit of `wanted`.
template <FlagEnum Enum>
[[nodiscard]] constexpr bool has(Enum flags, Enum wanted) noexcept {
  return (flags & wanted) == wanted;
}

namespace detail {
/// A constant that older headers lack is spelled `newer::NAME` in a list of members.
constexpr std::string_view unqualified(std::string_view name) { return name.substr(name.rfind(':') + 1); }

std::string member_name(std::span<const EnumMember> members, std::int64_t value);
std::string flag_names(std::span<const EnumMember> members, std::uint64_t bits);
}  // namespace detail

/// "rts", or "local_write | remote_read". What has no name is shown as a number.
template <DescribedEnum Enum>
[[nodiscard]] std::string to_string(Enum value) {
  if constexpr (FlagEnum<Enum>) {
    return detail::flag_names(members(value), to_native(value));
  } else {
    return detail::member_name(members(value), to_native(value));
  }
}

/// Prints `to_string(value)`.
/// Throws: what the stream throws.
/// Threads: as the stream allows.
template <typename Traits, DescribedEnum Enum>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, Enum value) {
  return stream << to_string(value);
}

}  // namespace verbsmith

#define VERBSMITH_ENUMERATOR(name, constant) name = (constant),
#define VERBSMITH_ENUM_MEMBER(name, constant) \
  {static_cast<std::int64_t>(constant), #name, ::verbsmith::detail::unqualified(#constant)},
#define VERBSMITH_DESCRIBE(Name, LIST)                                                          \
  inline constexpr ::verbsmith::EnumMember members_of_##Name[] = {LIST(VERBSMITH_ENUM_MEMBER)}; \
  constexpr std::span<const ::verbsmith::EnumMember> members(Name) noexcept { return members_of_##Name; }

/// Declares `enum class Name` from a macro `LIST(X)` that calls `X(member, C_CONSTANT)` for each member.
#define VERBSMITH_ENUM(Name, LIST)                      \
  enum class Name : int { LIST(VERBSMITH_ENUMERATOR) }; \
  VERBSMITH_DESCRIBE(Name, LIST)

/// The same for a set of bits, which also has the member `none`.
#define VERBSMITH_FLAGS(Name, Bits, LIST)                          \
  enum class Name : Bits { none = 0, LIST(VERBSMITH_ENUMERATOR) }; \
  constexpr bool is_flag_enum(Name) noexcept { return true; }      \
  VERBSMITH_DESCRIBE(Name, LIST)
