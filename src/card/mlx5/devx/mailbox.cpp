#include "card/mlx5/devx/mailbox.hpp"

#include <algorithm>
#include <bit>

namespace verbsmith::card::mlx5::devx {
namespace {

constexpr std::byte mask_of(std::uint32_t bit) noexcept { return std::byte{0x80} >> bit % 8; }

}  // namespace

std::uint64_t Inbox::get64(Field field) {
  const std::uint32_t end = field.offset + field.width;
  if (end > bytes_.size() * 8)
    fail(Status::bad_input_length, "its {} bytes end before the field at bit {:#x}", bytes_.size(),
         field.offset);
  std::uint64_t value = 0;
  for (std::uint32_t bit = field.offset; bit != end; ++bit) {
    value = value << 1 | ((bytes_[bit / 8] & mask_of(bit)) != std::byte{} ? 1 : 0);
    unread_[bit / 8] &= ~mask_of(bit);
  }
  return value;
}

std::uint32_t Inbox::get_up_to(Field field, std::uint32_t most, const char* name) {
  const std::uint32_t value = get(field);
  if (value > most)
    fail(Status::bad_parameter, "its {} is {}, and the card takes at most {}", name, value, most);
  return value;
}

ibv_gid Inbox::get_gid(Field field) {
  ibv_gid gid{};
  for (std::uint32_t index = 0; index < sizeof gid.raw; ++index)
    gid.raw[index] = get({field.offset + 8 * index, 8});
  return gid;
}

void Inbox::ignore(std::initializer_list<Field> fields) {
  for (const Field field : fields) static_cast<void>(get64(field));
}

void Inbox::check_all_read() const {
  const auto found = std::ranges::find_if(unread_, [](std::byte byte) { return byte != std::byte{}; });
  if (found == unread_.end()) return;
  fail(Status::bad_parameter, "bit {:#x} of its input is set, and the card does not have that field",
       8 * (found - unread_.begin()) + std::countl_zero(static_cast<std::uint8_t>(*found)));
}

void Outbox::set(Field field, std::uint64_t value) noexcept {
  for (std::uint32_t bit = field.offset + field.width; bit-- != field.offset; value >>= 1) {
    if (bit / 8 >= bytes_.size()) continue;
    bytes_[bit / 8] &= ~mask_of(bit);
    if ((value & 1) != 0) bytes_[bit / 8] |= mask_of(bit);
  }
}

void Outbox::set_gid(Field field, const ibv_gid& gid) noexcept {
  for (std::uint32_t index = 0; index < sizeof gid.raw; ++index)
    set({field.offset + 8 * index, 8}, gid.raw[index]);
}

}  // namespace verbsmith::card::mlx5::devx
