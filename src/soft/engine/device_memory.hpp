// Memory on the device, which the application reaches only by copying and through zero-based regions.
#pragma once

#include <span>

#include "soft/engine/context.hpp"

namespace verbsmith::soft {

class DeviceMemory final : public Shareable {
 public:
  static constexpr const char* kind = "device memory";

  /// `place` is memory of that size which the application can map. By default it gets some of its own.
  static std::shared_ptr<DeviceMemory> allocate(Context& context, std::size_t size,
                                                std::uint32_t log_alignment,
                                                std::shared_ptr<std::byte[]> place = {});

  /// Refuses with `code` a range that does not lie within it.
  [[nodiscard]] std::span<std::byte> range(std::uint64_t offset, std::size_t length, int code);

  /// The same for a copy from or to the host, which NICs make in words.
  [[nodiscard]] std::span<std::byte> words(std::uint64_t offset, std::size_t length);

 private:
  void revoke() noexcept override;

  Device* device_ = nullptr;
  std::shared_ptr<std::byte[]> place_;
  std::span<std::byte> bytes_;
};

}  // namespace verbsmith::soft
