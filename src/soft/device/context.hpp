// An open device.
#pragma once

#include <sys/types.h>

#include <memory>
#include <unordered_map>

#include "soft/device/device.hpp"
#include "soft/device/event_queue.hpp"

namespace verbsmith::soft {

/// An object that an imported context can reach by its handle.
class Shareable {
 public:
  virtual ~Shareable() = default;

  /// Gives up what the object holds of the device. The structs that name it may still be there.
  virtual void revoke() noexcept = 0;

  std::uint32_t handle = 0;
  unsigned users = 0;
};

/// What a kernel keeps behind a context's command descriptor, and shares with imports of it.
class HandleTable {
 public:
  /// Handles are unique in the process.
  static std::uint32_t new_handle() noexcept;

  void add(const std::shared_ptr<Shareable>& object);

  /// Refuses an object that is in use, or that was destroyed through another import.
  void destroy(Shareable& object, const char* what);

  void revoke_all() noexcept;

  template <typename T>
  std::shared_ptr<T> find(std::uint32_t handle, const char* what) const {
    const auto found = objects_.find(handle);
    auto object = found == objects_.end() ? nullptr : std::dynamic_pointer_cast<T>(found->second);
    if (!object) refuse(ENOENT, "this context has no {} with the handle {}", what, handle);
    return object;
  }

  Device* device = nullptr;
  std::pair<dev_t, ino_t> command_file{};
  unsigned open_contexts = 0;
  bool is_dead = false;  ///< its device was removed

 private:
  std::unordered_map<std::uint32_t, std::shared_ptr<Shareable>> objects_;
};

/// Its objects keep it alive, so that destroying one after `ibv_close_device` is harmless.
struct Context : verbs_context {
  explicit Context(std::shared_ptr<HandleTable> table)
      : verbs_context{}, handles(std::move(table)), device(*handles->device) {}

  static Context& of(ibv_context* context) noexcept {
    auto* extended = reinterpret_cast<std::byte*>(context) - offsetof(verbs_context, context);
    return *static_cast<Context*>(reinterpret_cast<verbs_context*>(extended));
  }

  /// Refuses once the context is closed.
  [[nodiscard]] std::shared_ptr<Context> share() const {
    if (!while_open) refuse(EBADF, "the context is closed");
    return while_open;
  }

  /// Refuses an object of another context.
  void check_owns(const ibv_context* other, const char* what) const;

  std::shared_ptr<HandleTable> handles;
  Device& device;
  Descriptor command_file;
  EventQueue events;
  EventSource device_events;  ///< nothing waits for their acknowledgement
  std::shared_ptr<Context> while_open;
  std::atomic<bool> has_granted_inline_data = false;
};

}  // namespace verbsmith::soft
