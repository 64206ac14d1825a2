// What a read or a write moves, as the pieces that become its requests.
#pragma once

#include <variant>

#include "verbsmith/cm/peer.hpp"

namespace verbsmith::detail {

/// Bytes that are contiguous on both sides.
struct Piece {
  /// `length` bytes of `buffer`, which outlives the piece.
  const ConstBuffer* buffer = nullptr;
  std::size_t offset = 0;
  std::size_t length = 0;
  std::uint64_t remote_address = 0;
  std::uint32_t rkey = 0;

  void skip(std::size_t bytes) noexcept {
    offset += bytes;
    remote_address += bytes;
    length -= bytes;
  }
};

/// The rows of a `write_many` or a `read_many`. It reads the caller's columns as it goes, and copies none.
class Rows {
 public:
  struct Table {
    ConstBuffer local;
    RemoteSlice remote;
    Column local_offsets;
    Column remote_offsets;
    Column lengths;
  };
  using Pairs = std::vector<WritePair>;

  /// Each checks every row, and throws an error that names the first bad one.
  explicit Rows(Table table);
  explicit Rows(Pairs pairs);

  /// The next run of neighbouring rows. Its length is 0 at the end.
  /// Throws if a column has changed, and is now out of range.
  Piece next();

  /// Calls `visit` with each local buffer.
  template <typename Visit>
  void for_each_buffer(Visit visit) {
    if (auto* table = std::get_if<Table>(&source_)) return visit(table->local);
    for (WritePair& pair : *std::get_if<Pairs>(&source_)) visit(pair.buffer);
  }

 private:
  [[nodiscard]] Piece at(std::size_t row) const;

  std::variant<Table, Pairs> source_;
  std::size_t count_ = 0;
  std::size_t next_ = 0;
};

}  // namespace verbsmith::detail
