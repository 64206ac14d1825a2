#include "soft/engine/device_memory.hpp"

namespace verbsmith::soft {

std::shared_ptr<DeviceMemory> DeviceMemory::allocate(Context& context, std::size_t size,
                                                     std::uint32_t log_alignment,
                                                     std::shared_ptr<std::byte[]> place) {
  constexpr std::uint32_t max_log_alignment = 16;
  Device& device = context.device();
  const std::uint64_t capacity = device.features().max_dm_size;
  device.require(capacity != 0, kind);
  if (size == 0 || size > capacity)
    refuse(EINVAL, "the length must be 1 to max_dm_size, {}, not {}", capacity, size);
  // Its regions count from zero, so any alignment that the application can see is met.
  if (log_alignment > max_log_alignment)
    refuse(EINVAL, "log_align_req is {}, and the limit is {}", log_alignment, max_log_alignment);

  auto memory = std::make_shared<DeviceMemory>();
  memory->place_ = place ? std::move(place) : std::make_shared<std::byte[]>(size);
  memory->bytes_ = {memory->place_.get(), size};
  device.claim_memory(size);
  memory->device_ = &device;
  context.add(memory);
  return memory;
}

std::span<std::byte> DeviceMemory::range(std::uint64_t offset, std::size_t length, int code) {
  if (offset > bytes_.size() || length > bytes_.size() - offset) {
    refuse(code, "{} bytes at offset {} do not fit in {} bytes of device memory", length, offset,
           bytes_.size());
  }
  return bytes_.subspan(offset, length);
}

std::span<std::byte> DeviceMemory::words(std::uint64_t offset, std::size_t length) {
  constexpr std::size_t word_size = 4;
  if (offset % word_size != 0 || length % word_size != 0) {
    refuse(EINVAL, "device memory is copied in words: offset {} and length {} must be multiples of {}",
           offset, length, word_size);
  }
  return range(offset, length, EFAULT);
}

void DeviceMemory::revoke() noexcept {
  if (device_ != nullptr) std::exchange(device_, nullptr)->release_memory(bytes_.size());
}

}  // namespace verbsmith::soft
