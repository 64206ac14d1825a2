// Memory of the kind that the device's provider chooses.
#pragma once

#include <cstddef>
#include <span>

#include "verbsmith/handle.hpp"
#include "verbsmith/newer_verbs.hpp"

namespace verbsmith {

/// In a confidential VM it is memory that the host shares, if its PD is a parent domain with
/// `allow_unprotected_memory`. `ProtectionDomain::register_buffer` makes it usable in work requests.
/// Man: ibv_alloc_buf(3).
class ProviderBuffer : public Handle<ProviderBuffer, ibv_buf> {
 public:
  using Handle::Handle;

  /// The memory, which is page-aligned. An `ibv_buf` is opaque, so a borrowed or adopted one has no bytes.
  [[nodiscard]] std::span<std::byte> bytes() const;
  /// The PD that allocated it. Empty for a borrowed or adopted buffer.
  [[nodiscard]] ProtectionDomain pd() const;

  /// A new dma-buf descriptor for the memory, which the caller closes.
  /// Throws: ENODATA unless the memory is a dma-buf.
  /// Man: ibv_export_buf_dmabuf_fd(3).
  [[nodiscard]] int export_dmabuf() const;
};

}  // namespace verbsmith
