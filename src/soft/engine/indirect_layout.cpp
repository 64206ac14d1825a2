#include "soft/engine/indirect_layout.hpp"

#include "soft/engine/scatter_list.hpp"

namespace verbsmith::soft {
namespace {

/// A piece may name another indirect key, or its own.
constexpr unsigned max_indirection = 4;
thread_local unsigned indirection = 0;

}  // namespace

void IndirectLayout::assign(std::vector<Piece> pieces, std::uint64_t rounds) {
  std::vector<std::uint64_t> ends;
  ends.reserve(pieces.size());
  for (const Piece& piece : pieces) ends.push_back((ends.empty() ? 0 : ends.back()) + piece.length);
  pieces_ = std::move(pieces);
  ends_ = std::move(ends);
  rounds_ = rounds;
}

bool IndirectLayout::for_each_part(const std::byte* place, std::size_t size, unsigned rights,
                                   auto visit) const noexcept {
  if (size == 0) return true;
  if (ends_.empty() || ends_.back() == 0 || indirection == max_indirection) return false;
  const std::uint64_t start = reinterpret_cast<std::uintptr_t>(place) - origin;
  ++indirection;
  std::size_t done = 0;
  while (done != size) {
    const std::uint64_t round = (start + done) / ends_.back();
    const std::uint64_t position = (start + done) % ends_.back();
    const auto end = std::ranges::upper_bound(ends_, position);
    const Piece& piece = pieces_[end - ends_.begin()];
    const std::size_t part = std::min<std::uint64_t>(size - done, *end - position);
    const std::uint64_t address = piece.address + round * piece.stride + piece.length - (*end - position);
    const Region* region = keys_.find(piece.key);
    if (round >= rounds_ || region == nullptr || region->is_window()) break;
    const Extent extent = region->extent(protection_, rights, address, part);
    if (!extent || !visit(extent, done, part)) break;
    done += part;
  }
  --indirection;
  return done == size;
}

bool IndirectLayout::read(const std::byte* from, std::span<std::byte> to) const noexcept {
  return for_each_part(from, to.size(), 0, [&](const Extent& extent, std::size_t offset, std::size_t size) {
    return copy_out(extent, to.subspan(offset, size));
  });
}

bool IndirectLayout::write(std::byte* to, Bytes from, RemotePayload* remote) const noexcept {
  return for_each_part(to, from.size(), IBV_ACCESS_LOCAL_WRITE,
                       [&](const Extent& extent, std::size_t offset, std::size_t size) {
                         return copy_in(extent, from.subspan(offset, size), remote);
                       });
}

std::byte* IndirectLayout::word_at(std::byte* place, std::size_t size) const noexcept {
  std::byte* word = nullptr;
  for_each_part(place, size, IBV_ACCESS_LOCAL_WRITE,
                [&](const Extent& extent, std::size_t, std::size_t part) {
                  if (part == size) word = word_of(extent, size);
                  return false;
                });
  return word;
}

}  // namespace verbsmith::soft
