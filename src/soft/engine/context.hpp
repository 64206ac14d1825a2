// An open device, as a kernel keeps it behind a command descriptor.
#pragma once

#include <memory>
#include <unordered_map>

#include "soft/engine/device.hpp"

namespace verbsmith::soft {

/// An object that can be imported by its handle, so that several of a front end's structs may name it.
class Shareable : public Usable {
 public:
  virtual ~Shareable() = default;

  [[nodiscard]] std::uint32_t handle() const noexcept { return handle_; }

 private:
  friend class Context;

  /// Gives up what the object holds of the device. The structs that name it may still be there.
  virtual void revoke() noexcept = 0;

  std::uint32_t handle_ = 0;
};

class Context {
 public:
  /// Refuses a device that is removed.
  explicit Context(Device& device);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { revoke_objects(); }

  [[nodiscard]] Device& device() const noexcept { return device_; }
  [[nodiscard]] Engine& engine() const noexcept { return device_.engine(); }
  /// True once its device has been removed.
  [[nodiscard]] bool is_dead() const noexcept { return device_.times_removed() != removals_before_; }

  /// Gives the object its handle.
  void add(const std::shared_ptr<Shareable>& object);

  /// Refuses an object that is in use, or that was destroyed through another import. `what` is its kind.
  void destroy(Shareable& object, const char* what);

  template <typename T>
  std::shared_ptr<T> find(std::uint32_t handle, const char* what) const {
    const auto found = objects_.find(handle);
    auto object = found == objects_.end() ? nullptr : std::dynamic_pointer_cast<T>(found->second);
    if (!object) refuse(ENOENT, "this context has no {} with the handle {}", what, handle);
    return object;
  }

  /// Whatever is left can touch no memory any more, and can only be destroyed.
  void close() noexcept;

 private:
  void revoke_objects() noexcept;

  Device& device_;
  unsigned removals_before_;
  bool is_closed_ = false;
  std::unordered_map<std::uint32_t, std::shared_ptr<Shareable>> objects_;
};

}  // namespace verbsmith::soft
