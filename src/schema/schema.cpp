#include "schema/schema.hpp"

#include <endian.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "rules/rules.hpp"
#include "support/format.hpp"
#include "support/words.hpp"

namespace verbsmith::schema {
namespace {

/// Where a 64-bit integer keeps its `size` lowest bytes.
char* low_bytes(std::uint64_t& value, std::size_t size) {
  return reinterpret_cast<char*>(&value) +
         (std::endian::native == std::endian::big ? sizeof value - size : 0);
}

}  // namespace

std::uint64_t Field::get(const void* record) const noexcept {
  std::uint64_t value = 0;
  std::memcpy(low_bytes(value, size), static_cast<const char*>(record) + offset, size);
  return notation == Notation::guid ? be64toh(value) : value;
}

void Field::set(void* record, std::uint64_t value) const noexcept {
  if (notation == Notation::guid) value = htobe64(value);
  std::memcpy(static_cast<char*>(record) + offset, low_bytes(value, size), size);
}

std::string Field::text(const void* record) const {
  if (notation == Notation::text) {
    const char* start = static_cast<const char*>(record) + offset;
    return {start, strnlen(start, size - 1)};
  }
  const std::uint64_t value = get(record);
  switch (notation) {
    case Notation::hex: return support::format("{:#x}", value);
    case Notation::mtu: return std::to_string(rules::mtu_bytes(static_cast<ibv_mtu>(value)));
    case Notation::flags: return value == 0 ? "none" : support::joined(flag_names(value, names));
    case Notation::guid:
      return support::format("{:04x}:{:04x}:{:04x}:{:04x}", value >> 48U, value >> 32U & 0xffffU,
                             value >> 16U & 0xffffU, value & 0xffffU);
    default:
      const auto name = std::ranges::find(names, value, &Name::value);
      return name != names.end() ? name->text : std::to_string(value);
  }
}

unsigned port_speed(const ibv_port_attr& port) noexcept {
  constexpr unsigned lane_speeds[] = {25, 50, 100, 100, 140, 250, 500, 1000};
  constexpr unsigned lanes[] = {1, 4, 8, 12, 2};
  const std::size_t speed = std::countr_zero(port.active_speed);
  const std::size_t width = std::countr_zero(port.active_width);
  return speed < std::size(lane_speeds) && width < std::size(lanes) ? lane_speeds[speed] * lanes[width] : 0;
}

std::vector<std::string> flag_names(std::uint64_t flags, std::span<const Name> names) {
  std::vector<std::string> found;
  for (const Name& name : names) {
    if ((flags & name.value) != 0) found.emplace_back(name.text);
    flags &= ~name.value;
  }
  if (flags != 0) found.push_back(support::format("{:#x}", flags));
  return found;
}

}  // namespace verbsmith::schema
