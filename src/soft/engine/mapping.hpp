// Memory that a key allows, and that cannot simply be copied to and from.
#pragma once

#include <cstddef>
#include <span>

#include "soft/engine/path.hpp"

namespace verbsmith::soft {

class Mapping;

/// Memory that a key allowed. With a `mapping`, only that knows what `data` stands for.
struct Extent {
  std::byte* data = nullptr;
  const Mapping* mapping = nullptr;

  explicit operator bool() const noexcept { return data != nullptr; }
};

/// Its members give false, or null, if the memory is not there.
class Mapping {
 public:
  /// For memory that may be unmapped at any moment.
  static const Mapping& on_demand() noexcept;
  /// For a dma-buf's pages, which the kernel does not let another process read.
  static const Mapping& dma_buf() noexcept;

  [[nodiscard]] virtual bool read(const std::byte* from, std::span<std::byte> to) const noexcept = 0;
  /// `remote` is that of the packet that `from` is part of.
  [[nodiscard]] virtual bool write(std::byte* to, Bytes from, RemotePayload* remote) const noexcept = 0;
  /// Where an atomic can act on these bytes.
  [[nodiscard]] virtual std::byte* word_at(std::byte* place, std::size_t size) const noexcept = 0;
  /// True if these bytes can be read where they lie after all.
  [[nodiscard]] virtual bool lies_in_place(const std::byte* /*place*/, std::size_t /*size*/) const noexcept {
    return false;
  }
  /// True if `write` decides by itself in which order the bytes land.
  [[nodiscard]] virtual bool orders_writes() const noexcept { return false; }

 protected:
  ~Mapping() = default;
};

}  // namespace verbsmith::soft
