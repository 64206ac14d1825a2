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
};
}  // namespace detail

class MemoryRegion : public Handle<MemoryRegion, ibv_mr> {
 public:
  MemoryRegion() noexcept = default;
  explicit MemoryRegion(std::shared_ptr<detail::Resource> resource) noexcept;

  /// Empty where the CPU cannot reach the memory: device memory, a dma-buf, a null, implicit or imported
  /// region.
  [[nodiscard]] std::span<std::byte> bytes() const { return view().bytes; }
  [[nodiscard]] std::size_t size() const { return view().size; }
  /// The address by which work requests name the first byte.
  [[nodiscard]] std::uint64_t iova() const { return view().iova; }
  [[nodiscard]] std::uint32_t lkey() const { return checked()->lkey; }
  [[nodiscard]] std::uint32_t rkey() const { return checked()->rkey; }
  [[nodiscard]] std::uint32_t handle() const { return checked()->handle; }
  [[nodiscard]] ProtectionDomain pd() const;

  /// Throws ERANGE unless it lies within the region and is shorter than 4 GiB.
  [[nodiscard]] Slice slice(std::size_t offset, std::size_t length) const& {
    detail::check_range(offset, length, size());
    if (length > std::numeric_limits<std::uint32_t>::max()) detail::throw_bad_slice(offset, length, size());
    return Slice({iova() + offset, static_cast<std::uint32_t>(length), lkey()});
  }
  [[nodiscard]] Slice slice(std::size_t offset = 0) const& { return slice(offset, size() - offset); }
  /// The region would be gone before the request is posted.
  void slice(std::size_t = 0, std::size_t = 0) const&& = delete;

  /// What a peer needs to reach the region.
  [[nodiscard]] RemoteSlice remote() const { return {iova(), size(), rkey()}; }

  /// Each changes one thing in place, and may change the keys. No other thread may be using the region.
  void reregister(Access access) const;
  void reregister(const ProtectionDomain& pd) const;
  /// The region holds on to the owner of its old memory, unless `keep_alive` names a new one.
  void reregister(std::span<std::byte> memory, Parents keep_alive = {}) const;
  /// ibv_rereg_mr: `changes` holds ibv_rereg_mr_flags, which say which arguments count.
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
