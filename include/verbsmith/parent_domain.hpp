// What a parent domain adds to a protection domain.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "verbsmith/handle.hpp"

namespace verbsmith {

/// A promise that one thread at a time uses the queues made with it, so that the device need not lock them.
/// Man: ibv_alloc_td(3).
class ThreadDomain : public Handle<ThreadDomain, ibv_td> {
 public:
  using Handle::Handle;

  /// The context that created it.
  [[nodiscard]] Context context() const;
};

/// Supplies the memory of a device's queues. `resource_type` is the provider's code for what it is for.
/// Threads: whichever creates or destroys a queue, so perhaps several at once.
/// Man: ibv_alloc_parent_domain(3).
class QueueAllocator {
 public:
  virtual ~QueueAllocator() = default;

  /// Returns zeroed memory, or `use_default()` to leave this one to the device. Null or an exception fails
  /// the creation of the queue.
  /// Throws: anything; the library catches it, and reports null to the provider.
  virtual void* allocate(std::size_t size, std::size_t alignment, std::uint64_t resource_type) = 0;
  /// Takes back what `allocate` returned, once the device has finished with it.
  virtual void deallocate(void* memory, std::uint64_t resource_type) noexcept = 0;

  /// What `allocate` returns to let the provider allocate as usual.
  /// Threads: any.
  [[nodiscard]] static void* use_default() noexcept { return IBV_ALLOCATOR_USE_DEFAULT; }
};

/// For `ProtectionDomain::create_parent_domain`.
/// Man: ibv_alloc_parent_domain(3).
struct ParentDomainOptions {
  ThreadDomain thread_domain{};                 ///< if set, the queues take no locks
  std::shared_ptr<QueueAllocator> allocator{};  ///< if set, supplies the queues' memory
  /// In a confidential VM, lets queues and provider buffers lie in memory that the host can read.
  bool allow_unprotected_memory = false;
};

}  // namespace verbsmith
