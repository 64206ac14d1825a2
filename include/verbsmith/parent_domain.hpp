// What a parent domain adds to a protection domain.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "verbsmith/handle.hpp"

namespace verbsmith {

/// A promise that one thread at a time uses the queues made with it, so that the device need not lock them.
class ThreadDomain : public Handle<ThreadDomain, ibv_td> {
 public:
  using Handle::Handle;

  [[nodiscard]] Context context() const;
};

/// Supplies the memory of a device's queues. `resource_type` is the provider's code for what it is for.
class QueueAllocator {
 public:
  virtual ~QueueAllocator() = default;

  /// Returns zeroed memory, or `use_default()` to leave this one to the device. Null or an exception fails
  /// the creation of the queue.
  virtual void* allocate(std::size_t size, std::size_t alignment, std::uint64_t resource_type) = 0;
  virtual void deallocate(void* memory, std::uint64_t resource_type) noexcept = 0;

  [[nodiscard]] static void* use_default() noexcept { return IBV_ALLOCATOR_USE_DEFAULT; }
};

struct ParentDomainOptions {
  ThreadDomain thread_domain{};
  std::shared_ptr<QueueAllocator> allocator{};
  /// In a confidential VM, lets queues and provider buffers lie in memory that the host can read.
  bool allow_unprotected_memory = false;
};

}  // namespace verbsmith
