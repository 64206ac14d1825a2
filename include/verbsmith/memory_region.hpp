// Memory that the device may use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "verbsmith/flags.hpp"
#include "verbsmith/handle.hpp"
#include "verbsmith/slice.hpp"

namespace verbsmith {

namespace detail {
struct RegionView {
  std::uint64_t iova = 0;
  std::uint64_t size = 0;
  std::span<std::byte> bytes{};
  Slice whole{};  ///< cut short if the region has 4 GiB or more
};

/// Throws ERANGE unless `part` lies within `whole`.
std::size_t offset_within(std::span<const std::byte> whole, std::span<const std::byte> part);
}  // namespace detail

/// Registered memory, which a ProtectionDomain makes. It must outlive the requests that use it.
/// Man: ibv_reg_mr(3).
class MemoryRegion : public Handle<MemoryRegion, ibv_mr> {
 public:
  MemoryRegion() noexcept = default;
  explicit MemoryRegion(std::shared_ptr<detail::Resource> resource) noexcept;

  /// The memory itself. Empty where the CPU cannot reach it: device memory, a dma-buf, a null, implicit or
  /// imported region.
  [[nodiscard]] std::span<std::byte> bytes() const { return view().bytes; }
  /// In bytes. It is SIZE_MAX for a null or an implicit region.
  [[nodiscard]] std::size_t size() const { return view().size; }
  /// The address by which work requests name the first byte.
  [[nodiscard]] std::uint64_t iova() const { return view().iova; }
  /// The key by which local requests name the region.
  [[nodiscard]] std::uint32_t lkey() const { return checked()->lkey; }
  /// The key by which a peer's requests name the region.
  [[nodiscard]] std::uint32_t rkey() const { return checked()->rkey; }
  /// What `ProtectionDomain::import_region` takes.
  /// Man: ibv_import_mr(3).
  [[nodiscard]] std::uint32_t handle() const { return checked()->handle; }
  /// The PD that it is registered in.
  [[nodiscard]] ProtectionDomain pd() const;

  /// Part of the region, for a work request; without a length, all from `offset` on. It does not keep the
  /// region alive.
  /// Throws: ERANGE unless it lies within the region and is shorter than 4 GiB.
  [[nodiscard]] Slice slice(std::size_t offset, std::size_t length) const& {
    detail::check_range(offset, length, size());
    if (length > std::numeric_limits<std::uint32_t>::max()) detail::throw_bad_slice(offset, length, size());
    return Slice({iova() + offset, static_cast<std::uint32_t>(length), lkey()});
  }
  [[nodiscard]] Slice slice(std::size_t offset = 0) const& { return slice(offset, size() - offset); }
  /// The region would be gone before the request is posted.
  void slice(std::size_t = 0, std::size_t = 0) const&& = delete;
  /// The slice that covers `view`: a span, a string or a container whose bytes lie in the region.
  /// Throws: ERANGE unless they do.
  template <detail::Copyable View>
  [[nodiscard]] Slice slice_of(View&& view) const& {
    const std::span<const std::byte> part = detail::bytes_of(view);
    return slice(detail::offset_within(bytes(), part), part.size());
  }
  template <typename View>
  void slice_of(View&&) const&& = delete;
  /// Lets a post take the region in place of a slice of all of it.
  /// Throws: ERANGE unless it is shorter than 4 GiB.
  operator const Slice&() const& {
    if (size() > std::numeric_limits<std::uint32_t>::max()) detail::throw_bad_slice(0, size(), size());
    return view_->whole;
  }
  operator const Slice&() const&& = delete;

  /// What a peer needs to reach the region.
  [[nodiscard]] RemoteSlice remote() const { return {iova(), size(), rkey()}; }

  /// Replaces the access flags. The keys may change.
  /// Threads: one, while no other uses the region.
  /// Man: ibv_rereg_mr(3).
  void reregister(Access access) const;
  /// Moves the region to `pd`. The keys may change.
  /// Throws: EINVAL if `pd` is of another context.
  /// Threads: one, while no other uses the region.
  /// Man: ibv_rereg_mr(3).
  void reregister(const ProtectionDomain& pd) const;
  /// Moves the region to `memory`, whose address becomes its iova. The keys may change. The region holds on
  /// to the owner of its old memory, unless `keep_alive` names a new one.
  /// Threads: one, while no other uses the region.
  /// Man: ibv_rereg_mr(3).
  void reregister(std::span<std::byte> memory, Parents keep_alive = {}) const;
  /// Several changes at once: `changes` holds ibv_rereg_mr_flags, which say which arguments count.
  /// Throws: EINVAL if the new PD is of another context.
  /// Threads: one, while no other uses the region.
  /// Man: ibv_rereg_mr(3).
  void reregister(int changes, const ProtectionDomain& pd, void* address, std::size_t length, Access access,
                  Parents keep_alive = {}) const;

 private:
  const detail::RegionView& view() const {
    checked();
    return *view_;
  }

  const detail::RegionView* view_ = nullptr;
};

}  // namespace verbsmith
