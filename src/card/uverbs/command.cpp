#include "card/uverbs/command.hpp"

#include <algorithm>

#include "soft/os/user_memory.hpp"

namespace verbsmith::card {
namespace {

constexpr std::size_t header_size = offsetof(ib_uverbs_ioctl_hdr, attrs);
constexpr std::size_t max_command_size = 4096;

void copy_from_user(std::uintptr_t address, std::span<std::byte> to) {
  if (!read_user_memory(address, to)) refuse(EFAULT, "{} bytes at {:#x} cannot be read", to.size(), address);
}

void copy_to_user(std::uintptr_t address, Bytes from) {
  if (!from.empty() && !copy_without_fault(reinterpret_cast<std::byte*>(address), from.data(), from.size()))
    refuse(EFAULT, "{} bytes at {:#x} cannot be written", from.size(), address);
}

}  // namespace

bool read_user_memory(std::uintptr_t address, std::span<std::byte> to) noexcept {
  return to.empty() || copy_without_fault(to.data(), reinterpret_cast<const std::byte*>(address), to.size());
}

Command::Command(std::uintptr_t header) : header_(header) {
  alignas(ib_uverbs_ioctl_hdr) std::array<std::byte, header_size> bytes{};
  copy_from_user(header, bytes);
  const auto& fields = *reinterpret_cast<const ib_uverbs_ioctl_hdr*>(bytes.data());
  if (fields.length != header_size + fields.num_attrs * sizeof(ib_uverbs_attr) ||
      fields.length > max_command_size)
    refuse(EINVAL, "a command of {} bytes cannot have {} attributes", fields.length, fields.num_attrs);
  object_ = fields.object_id;
  method_ = fields.method_id;
  attributes_.resize(fields.num_attrs);
  copy_from_user(header + header_size, std::as_writable_bytes(std::span(attributes_)));
}

bool Command::has(unsigned attribute) const noexcept {
  return std::ranges::count(attributes_, attribute, &ib_uverbs_attr::attr_id) != 0;
}

std::size_t Command::size(unsigned attribute) const noexcept {
  const auto found = std::ranges::find(attributes_, attribute, &ib_uverbs_attr::attr_id);
  return found == attributes_.end() ? 0 : found->len;
}

const ib_uverbs_attr& Command::find(unsigned attribute) const {
  const auto found = std::ranges::find(attributes_, attribute, &ib_uverbs_attr::attr_id);
  if (found == attributes_.end()) refuse(EINVAL, "the command lacks its attribute {:#x}", attribute);
  return *found;
}

std::vector<std::byte> Command::bytes(unsigned attribute) const {
  const ib_uverbs_attr& input = find(attribute);
  std::vector<std::byte> result(input.len);
  // A short input lies in the attribute itself.
  if (input.len > sizeof input.data) {
    copy_from_user(input.data, result);
  } else {
    std::copy_n(reinterpret_cast<const std::byte*>(&input.data), input.len, result.begin());
  }
  return result;
}

void Command::read(unsigned attribute, std::span<std::byte> to) const {
  const std::vector<std::byte> given = bytes(attribute);
  const std::size_t known = std::min(given.size(), to.size());
  std::copy_n(given.begin(), known, to.begin());
  if (std::ranges::any_of(std::span(given).subspan(known),
                          [](std::byte byte) { return byte != std::byte{}; }))
    refuse(EOPNOTSUPP, "attribute {:#x} has fields past the {} bytes that the card knows", attribute, known);
}

std::uint32_t Command::handle(unsigned attribute) const {
  return static_cast<std::uint32_t>(find(attribute).data);
}

void Command::put_bytes(unsigned attribute, Bytes data) {
  if (!has(attribute)) return;
  auto& output = const_cast<ib_uverbs_attr&>(find(attribute));
  std::vector<std::byte> whole(output.len);
  std::copy_n(data.begin(), std::min(data.size(), whole.size()), whole.begin());
  copy_to_user(output.data, whole);
  output.flags |= UVERBS_ATTR_F_VALID_OUTPUT;
}

void Command::put_handle(unsigned attribute, std::uint32_t handle) {
  const_cast<ib_uverbs_attr&>(find(attribute)).data = handle;
}

void Command::check_responses() const {
  for (const unsigned attribute : std::array<unsigned, 2>{UVERBS_ATTR_CORE_OUT, UVERBS_ATTR_UHW_OUT}) {
    // The request may lie in the same place.
    std::vector<std::byte> present(size(attribute));
    if (present.empty()) continue;
    const std::uintptr_t address = find(attribute).data;
    static_cast<void>(read_user_memory(address, present));
    copy_to_user(address, present);
  }
}

void Command::finish() const { copy_to_user(header_ + header_size, std::as_bytes(std::span(attributes_))); }

}  // namespace verbsmith::card
