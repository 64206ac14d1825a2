#include "schema/schema.hpp"

#include <endian.h>

#include <bit>
#include <cstring>

#include "support/format.hpp"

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
  const char* start = static_cast<const char*>(record) + offset;
  return {start, strnlen(start, size - 1)};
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
