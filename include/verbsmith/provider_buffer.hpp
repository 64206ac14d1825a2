// Memory of the kind that the device's provider chooses.
#pragma once

#include <cstddef>
#include <span>

#include "verbsmith/handle.hpp"
#include "verbsmith/newer_verbs.hpp"

namespace verbsmith {

/// In a confidential VM it is memory that the host shares, if its PD is a parent domain with
/// `allow_unprotected_memory`. `ProtectionDomain::register_buffer` makes it usable in work requests.
class ProviderBuffer : public Handle<ProviderBuffer, ibv_buf> {
 public:
  using Handle::Handle;

  /// Page-aligned. An `ibv_buf` is opaque, so a borrowed or adopted one has no bytes and no `pd()`.
  [[nodiscard]] std::span<std::byte> bytes() const;
  [[nodiscard]] ProtectionDomain pd() const;

  /// A new descriptor, which the caller closes. Throws ENODATA unless the memory is a dma-buf.
  [[nodiscard]] int export_dmabuf() const;
};

}  // namespace verbsmith
