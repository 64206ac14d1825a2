// What all resources share: counted ownership, and the way to and from rdma-core's raw pointers.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <utility>
#include <vector>

#include "verbsmith/error.hpp"

namespace verbsmith {

class AddressHandle;
class CompletionChannel;
class CompletionCounter;
class CompletionQueue;
class Context;
class Counters;
class DeviceMemory;
class DmaHandle;
class ExtendedCompletionQueue;
class Flow;
class IndirectionTable;
class MemoryRegion;
class MemoryWindow;
class ProtectionDomain;
class ProviderBuffer;
class QueuePair;
class SharedReceiveQueue;
class ThreadDomain;
class WorkQueue;
class XrcDomain;

namespace detail {
class Resource;
struct Internals;

[[noreturn, gnu::cold]] void throw_empty_handle();
}  // namespace detail

/// A counted reference to any resource. Copies are cheap and refer to the same resource, which is
/// destroyed with the last of them and of its children, so no order of destruction is wrong.
///
/// A default-constructed, moved-from or closed handle is empty. Calls on it throw EBADF.
/// Threads: any.
/// Man: none.
class AnyHandle {
 public:
  AnyHandle() noexcept = default;
  AnyHandle(const AnyHandle&) noexcept = default;
  AnyHandle(AnyHandle&& other) noexcept
      : native_(std::exchange(other.native_, nullptr)), resource_(std::move(other.resource_)) {}
  AnyHandle& operator=(const AnyHandle&) noexcept = default;
  AnyHandle& operator=(AnyHandle&& other) noexcept {
    native_ = std::exchange(other.native_, nullptr);
    resource_ = std::move(other.resource_);
    return *this;
  }
  ~AnyHandle() = default;

  /// Whether it refers to a resource.
  explicit operator bool() const noexcept { return native_ != nullptr; }
  /// Whether both refer to the same object of the driver's, or both are empty.
  friend bool operator==(const AnyHandle& left, const AnyHandle& right) noexcept {
    return left.native_ == right.native_;
  }

  /// Empties this handle, as a destructor would. But if that destroys the resource and the device
  /// refuses, it throws and the handle stays as it was. Harmless on an empty handle.
  /// Throws: the driver's errno, such as EBUSY while an object that was made from a raw pointer to the
  /// resource still exists.
  /// Threads: one, while no other uses this handle. Its copies are not affected.
  void close();

 protected:
  explicit AnyHandle(std::shared_ptr<detail::Resource> resource) noexcept;

  void* native_ = nullptr;

 private:
  friend class Parent;
  friend struct detail::Internals;

  std::shared_ptr<detail::Resource> resource_;
};

/// Something that a resource keeps alive until after its own destruction: a handle, or any shared_ptr.
/// Threads: any.
/// Man: none.
class Parent {
 public:
  /// Holds the handle's resource, if it has one.
  Parent(const AnyHandle& handle) noexcept : resource_(handle.resource_) {}
  /// Holds any object, such as the owner of registered memory.
  template <typename Object>
  Parent(std::shared_ptr<Object> object) noexcept : object_(std::move(object)) {}

 private:
  friend class detail::Resource;

  std::shared_ptr<detail::Resource> resource_;
  std::shared_ptr<const void> object_;
};

/// Written in braces: `{pd, cq}`. Empty handles are ignored.
using Parents = std::vector<Parent>;

namespace detail {
enum class Ownership : bool { borrowed, owned };

template <typename Native>
std::shared_ptr<Resource> wrap(Native* native, Ownership ownership, Parents parents);
}  // namespace detail

/// The base of each resource's class, where `Native` is rdma-core's struct for it.
/// Throws: EBADF if the handle is empty, or the driver's errno if it refuses.
template <typename Derived, typename Native>
class Handle : public AnyHandle {
 public:
  // NOLINTBEGIN(bugprone-crtp-constructor-accessibility): each resource inherits these, access included
  Handle() noexcept = default;
  explicit Handle(std::shared_ptr<detail::Resource> resource) noexcept : AnyHandle(std::move(resource)) {}
  // NOLINTEND(bugprone-crtp-constructor-accessibility)

  /// Valid while the resource lives; null if the handle is empty. A pointer of the soft device may be
  /// passed to libibverbs' inline functions, but to its exported ones only under `verbsmith run`.
  [[nodiscard]] Native* native() const noexcept { return static_cast<Native*>(native_); }

  /// Uses an object that someone else destroys: perhaps the deleter of a shared_ptr among `parents`.
  /// Throws: EINVAL if `native` is null.
  [[nodiscard]] static Derived borrow(Native* native, Parents parents = {}) {
    return Derived(detail::wrap(native, detail::Ownership::borrowed, std::move(parents)));
  }

  /// Takes over an object made by the process's driver, and destroys it before letting `parents` go.
  /// Throws: EINVAL if `native` is null.
  [[nodiscard]] static Derived adopt(Native* native, Parents parents = {}) {
    return Derived(detail::wrap(native, detail::Ownership::owned, std::move(parents)));
  }

 protected:
  /// `native()` for the inline calls, which throws if the handle is empty.
  Native* checked() const {
    if (native_ == nullptr) detail::throw_empty_handle();
    return native();
  }
};

}  // namespace verbsmith
