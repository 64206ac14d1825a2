#include "cm/peer/rows.hpp"

#include "support/format.hpp"

namespace verbsmith::detail {
namespace {

std::size_t count_rows(const Rows::Table& table) {
  std::optional<std::size_t> count;
  std::string_view counted;
  for (const auto& [name, column] : {std::pair{"local_offsets", &table.local_offsets},
                                     {"remote_offsets", &table.remote_offsets},
                                     {"lengths", &table.lengths}}) {
    const std::optional<std::size_t> rows = column->rows();
    if (!rows) continue;
    if (count && *count != *rows) {
      throw Error(EINVAL, support::format("row {} is incomplete: {} has {} rows, but {} has {}",
                                          std::min(*count, *rows), counted, *count, name, *rows));
    }
    count = rows;
    counted = name;
  }
  return count.value_or(1);
}

[[noreturn, gnu::cold]] void throw_negative(std::size_t row, std::string_view name, std::int64_t value) {
  throw Error(ERANGE, support::format("row {} is out of range: its {} is {}", row, name, value));
}

[[noreturn, gnu::cold]] void throw_overrun(std::size_t row, std::uint64_t offset, std::uint64_t length,
                                           std::string_view side, std::uint64_t size) {
  throw Error(ERANGE,
              support::format("row {} is out of range: {} bytes at offset {}, but the {} memory has {}", row,
                              length, offset, side, size));
}

inline std::uint64_t cell(const Column& column, std::size_t row, std::string_view name) {
  const std::uint64_t value = column[row];
  if (static_cast<std::int64_t>(value) < 0 && column.is_signed()) throw_negative(row, name, value);
  return value;
}

inline void check_row(std::size_t row, std::uint64_t offset, std::uint64_t length, std::string_view side,
                      std::uint64_t size) {
  if (offset > size || length > size - offset) throw_overrun(row, offset, length, side, size);
}

/// Whether one request can move both.
bool continues(const Piece& first, const Piece& second) noexcept {
  if (first.remote_address + first.length != second.remote_address || first.rkey != second.rkey) return false;
  if (first.buffer == second.buffer) return first.offset + first.length == second.offset;
  const ConstBuffer& left = *first.buffer;
  const ConstBuffer& right = *second.buffer;
  return left.region() && left.region() == right.region() &&
         left.offset() + first.offset + first.length == right.offset() + second.offset;
}

}  // namespace

Rows::Rows(Table table) : source_(std::move(table)), count_(count_rows(std::get<Table>(source_))) {
  for (std::size_t row = 0; row < count_; ++row) static_cast<void>(at(row));
}

Rows::Rows(Pairs pairs) : source_(std::move(pairs)), count_(std::get<Pairs>(source_).size()) {
  for (std::size_t row = 0; row < count_; ++row) static_cast<void>(at(row));
}

Piece Rows::at(std::size_t row) const {
  if (const auto* table = std::get_if<Table>(&source_)) {
    const std::uint64_t local = cell(table->local_offsets, row, "local offset");
    const std::uint64_t remote = cell(table->remote_offsets, row, "remote offset");
    const std::uint64_t length = cell(table->lengths, row, "length");
    check_row(row, local, length, "local", table->local.size());
    check_row(row, remote, length, "remote", table->remote.size);
    return {&table->local, local, length, table->remote.address + remote, table->remote.rkey};
  }
  const auto& [buffer, remote] = std::get<Pairs>(source_)[row];
  check_row(row, 0, buffer.size(), "remote", remote.size);
  return {&buffer, 0, buffer.size(), remote.address, remote.rkey};
}

Piece Rows::next() {
  Piece run;
  for (; next_ < count_; ++next_) {
    const Piece piece = at(next_);
    if (piece.length == 0) continue;
    if (run.length == 0) {
      run = piece;
    } else if (continues(run, piece)) {
      run.length += piece.length;
    } else {
      break;
    }
  }
  return run;
}

}  // namespace verbsmith::detail
