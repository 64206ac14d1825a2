#include "soft/engine/queue_memory.hpp"

#include <cstdlib>

#include "soft/refusal.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::size_t alignment = 64;

constexpr std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

}  // namespace

QueueMemory::QueueMemory(const Allocator& allocator, QueueKind kind, std::uint32_t entries,
                         std::size_t entry_size)
    : entry_size_(round_up(entry_size, alignof(std::uint64_t))),
      mask_(std::bit_ceil(entries) - 1),
      kind_(kind) {
  if (entries == 0) return;
  const std::size_t size = round_up((std::size_t{mask_} + 1) * entry_size_, alignment);
  void* memory = IBV_ALLOCATOR_USE_DEFAULT;
  if (allocator.allocate != nullptr) {
    memory = allocator.allocate(allocator.pd, allocator.context, size, alignment,
                                static_cast<std::uint64_t>(kind));
  }
  if (memory == IBV_ALLOCATOR_USE_DEFAULT) {
    memory = std::aligned_alloc(alignment, size);
  } else {
    source_ = allocator;
  }
  if (memory == nullptr) refuse(ENOMEM, "there is no memory for a queue of {} bytes", size);
  data_ = static_cast<std::byte*>(memory);
}

QueueMemory::~QueueMemory() {
  if (source_.free == nullptr) {
    std::free(data_);
  } else {
    source_.free(source_.pd, source_.context, data_, static_cast<std::uint64_t>(kind_));
  }
}

void QueueMemory::swap(QueueMemory& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(entry_size_, other.entry_size_);
  std::swap(mask_, other.mask_);
  std::swap(kind_, other.kind_);
  std::swap(source_, other.source_);
}

}  // namespace verbsmith::soft
