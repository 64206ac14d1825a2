// The input and the output of a firmware command: big-endian fields, at any bit.
#pragma once

#include <vector>

#include "card/card.hpp"
#include "soft/wire/packet.hpp"

namespace verbsmith::card::mlx5::devx {

/// In bits, counted from the highest of the first byte.
struct Field {
  std::uint32_t offset;
  std::uint32_t width;
};

/// A field of the structure that begins at the bit `start`.
constexpr Field operator+(std::uint32_t start, Field field) noexcept {
  return {start + field.offset, field.width};
}

enum class Status : std::uint8_t {
  bad_opcode = 0x02,
  bad_parameter = 0x03,
  bad_resource = 0x05,
  resource_busy = 0x06,
  limit_exceeded = 0x08,
  bad_qp_state = 0x10,
  bad_input_length = 0x50,
};

/// Thrown for a command that the firmware refuses. A Refusal will do too, and gets the nearest status.
struct BadCommand {
  Status status;
  std::string problem;
};

template <typename... Arguments>
[[noreturn, gnu::cold]] void fail(Status status, fmt::format_string<Arguments...> pattern,
                                  Arguments&&... arguments) {
  throw BadCommand{status, support::format(pattern, std::forward<Arguments>(arguments)...)};
}

/// It keeps track of the bits that have been read, since any other that is set asks for something that the
/// card does not do. Its members throw a BadCommand.
class Inbox {
 public:
  explicit Inbox(std::vector<std::byte> bytes) : bytes_(std::move(bytes)), unread_(bytes_) {}

  /// False if the input ends before that field does.
  [[nodiscard]] bool has(Field field) const noexcept {
    return field.offset + field.width <= 8 * bytes_.size();
  }
  [[nodiscard]] std::uint64_t get64(Field field);
  [[nodiscard]] std::uint32_t get(Field field) { return static_cast<std::uint32_t>(get64(field)); }
  [[nodiscard]] bool is_set(Field field) { return get64(field) != 0; }
  /// Refuses a value above `most`.
  std::uint32_t get_up_to(Field field, std::uint32_t most, const char* name);
  [[nodiscard]] ibv_gid get_gid(Field field);
  /// For fields that change nothing on this card, whatever they hold.
  void ignore(std::initializer_list<Field> fields);

  /// Refuses what is set and has not been read.
  void check_all_read() const;

 private:
  std::vector<std::byte> bytes_;
  std::vector<std::byte> unread_;
};

/// What lies past the room that the application gave is left out.
class Outbox {
 public:
  explicit Outbox(std::size_t size) : bytes_(size) {}

  void set(Field field, std::uint64_t value) noexcept;
  void set_gid(Field field, const ibv_gid& gid) noexcept;

  [[nodiscard]] Bytes bytes() const noexcept { return bytes_; }

 private:
  std::vector<std::byte> bytes_;
};

}  // namespace verbsmith::card::mlx5::devx
