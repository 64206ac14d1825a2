// The memory of a queue, from the heap or from a parent domain's allocator.
#pragma once

#include <infiniband/verbs.h>

#include <bit>
#include <cstdint>
#include <utility>

namespace verbsmith::soft {

struct Allocator {
  ibv_pd* pd = nullptr;
  void* context = nullptr;
  decltype(ibv_parent_domain_init_attr::alloc) allocate = nullptr;
  decltype(ibv_parent_domain_init_attr::free) free = nullptr;
};

/// Where the 32-bit positions of queues start: just before they wrap, so that every run meets the wrap.
inline constexpr std::uint32_t first_position = 0U - 5;

/// The `resource_type` that an allocator is told.
enum class QueueKind : std::uint64_t { send = 1, receive, completion };

/// A ring of equal entries, which stay untouched until they are used. An allocator is the application's
/// code, so make and destroy this without the engine's lock.
class QueueMemory {
 public:
  QueueMemory() = default;
  QueueMemory(const Allocator& allocator, QueueKind kind, std::uint32_t entries, std::size_t entry_size);
  QueueMemory(QueueMemory&& other) noexcept { swap(other); }
  QueueMemory& operator=(QueueMemory&& other) noexcept {
    swap(other);
    return *this;
  }
  ~QueueMemory();

  /// `position` counts on for ever.
  template <typename Entry>
  [[nodiscard]] Entry& at(std::uint64_t position) const noexcept {
    return *reinterpret_cast<Entry*>(data_ + (position & mask_) * entry_size_);
  }

  [[nodiscard]] std::size_t entry_size() const noexcept { return entry_size_; }

 private:
  void swap(QueueMemory& other) noexcept;

  std::byte* data_ = nullptr;
  std::size_t entry_size_ = 0;
  std::uint32_t mask_ = 0;
  QueueKind kind_{};
  Allocator source_;  ///< empty if the memory is from the heap
};

}  // namespace verbsmith::soft
