// The offsets and lengths that `Peer::write_many` and `Peer::read_many` take.
// Threads: any.
// Man: none.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <optional>
#include <ranges>
#include <type_traits>
#include <vector>

namespace verbsmith {

namespace detail {
template <typename Value>
concept Count = std::integral<Value> && !std::same_as<Value, bool> && sizeof(Value) <= sizeof(std::uint64_t);
}  // namespace detail

/// One field of every row: a contiguous range of integers, which it refers to, or one integer for all rows.
/// Throws: nothing.
class Column {
 public:
  /// Integers in memory that need not be contiguous, such as a member of an array of structs.
  struct Strided {
    const void* first = nullptr;  ///< the value of row 0
    std::size_t rows = 0;         ///< how many values there are
    std::ptrdiff_t stride = 0;    ///< bytes from one row to the next
    std::size_t width = 8;        ///< bytes in each: 1, 2, 4 or 8
    bool is_signed = false;       ///< then a negative value is refused, and not taken for a huge one
  };

  /// The same value for all rows.
  template <detail::Count Value>
  Column(Value value) noexcept
      : items_{.is_signed = std::is_signed_v<Value>}, common_(static_cast<std::uint64_t>(+value)) {}
  /// Refers to the values, without a copy.
  template <std::ranges::contiguous_range Range, detail::Count Value = std::ranges::range_value_t<Range>>
  Column(const Range& values) noexcept
      : items_{std::ranges::data(values), std::ranges::size(values), sizeof(Value), sizeof(Value),
               std::is_signed_v<Value>} {}
  /// Keeps a temporary vector.
  /// Throws: std::bad_alloc.
  template <detail::Count Value>
  Column(std::vector<Value>&& values) {
    const auto own = std::make_shared<const std::vector<Value>>(std::move(values));
    items_ = Column(*own).items_;
    own_ = own;
  }
  /// Keeps a copy of values in braces.
  /// Throws: std::bad_alloc.
  Column(std::initializer_list<std::uint64_t> values) : Column(std::vector<std::uint64_t>(values)) {}
  /// Refers to the values, without a copy.
  explicit Column(const Strided& items) noexcept : items_(items) {}

  /// How many rows it has. Empty if it is one value for all.
  [[nodiscard]] std::optional<std::size_t> rows() const noexcept {
    return common_ ? std::nullopt : std::optional(items_.rows);
  }
  /// Whether a value with its top bit set stands for a negative one.
  [[nodiscard]] bool is_signed() const noexcept { return items_.is_signed; }
  /// The value in a row that it has, widened with its sign.
  [[nodiscard]] std::uint64_t operator[](std::size_t row) const noexcept {
    if (common_) return *common_;
    switch (items_.width) {
      case 1: return load<std::uint8_t>(row);
      case 2: return load<std::uint16_t>(row);
      case 4: return load<std::uint32_t>(row);
      default: return load<std::uint64_t>(row);
    }
  }

 private:
  template <typename Item>
  [[nodiscard]] std::uint64_t load(std::size_t row) const noexcept {
    Item item;
    const auto* first = static_cast<const std::byte*>(items_.first);
    std::memcpy(&item, first + static_cast<std::ptrdiff_t>(row) * items_.stride, sizeof item);
    const std::uint64_t sign = items_.is_signed ? std::uint64_t{1} << (8 * sizeof item - 1) : 0;
    return (item ^ sign) - sign;
  }

  Strided items_;
  std::optional<std::uint64_t> common_;
  std::shared_ptr<const void> own_;
};

}  // namespace verbsmith
