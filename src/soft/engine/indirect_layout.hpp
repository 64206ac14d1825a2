// What an indirect key stands for: pieces of other keys' memory, one after another, in any number of rounds.
#pragma once

#include <cstdint>
#include <vector>

#include "soft/engine/mapping.hpp"

namespace verbsmith::soft {

class KeyTable;

/// The pieces' keys are looked up at each access, so any of them may go meanwhile.
class IndirectLayout final : public Mapping {
 public:
  struct Piece {
    std::uint32_t key = 0;
    std::uint64_t address = 0;
    std::uint64_t length = 0;
    std::uint64_t stride = 0;  ///< added to the address in each further round
  };

  /// In an Extent, this stands for the first byte. It is not 0, which would make the extent empty.
  static constexpr std::uintptr_t origin = 1 << 12;

  IndirectLayout(const KeyTable& keys, std::uint32_t protection) noexcept
      : keys_(keys), protection_(protection) {}

  /// Each piece must be shorter than 2^40 bytes, and they must be fewer than 2^24.
  void assign(std::vector<Piece> pieces, std::uint64_t rounds);

  [[nodiscard]] bool read(const std::byte* from, std::span<std::byte> to) const noexcept override;
  [[nodiscard]] bool write(std::byte* to, Bytes from, RemotePayload* remote) const noexcept override;
  [[nodiscard]] std::byte* word_at(std::byte* place, std::size_t size) const noexcept override;

 private:
  /// Calls `visit(extent, offset, size)` for each part of a range, and stops if that gives false.
  bool for_each_part(const std::byte* place, std::size_t size, unsigned rights, auto visit) const noexcept;

  const KeyTable& keys_;
  std::uint32_t protection_;
  std::vector<Piece> pieces_;
  std::vector<std::uint64_t> ends_;  ///< of each piece, within a round
  std::uint64_t rounds_ = 0;
};

}  // namespace verbsmith::soft
