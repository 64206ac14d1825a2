// What a handle of the uverbs interface stands for. Domains, regions and device memory are the engine's own,
// with its handles.
#pragma once

#include <atomic>
#include <cstdint>

#include "card/uverbs/handle_table.hpp"

namespace verbsmith::card {

class Object : public Usable {
 public:
  /// Needs the engine's lock. Throws a Refusal. `user_handle` is what the application has it named by in
  /// events.
  explicit Object(Session& session, std::uint64_t user_handle = 0);
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object();

  /// Of any session, or null. It needs no lock.
  static Object* at(std::uint32_t handle) noexcept { return handles.find(handle); }

  [[nodiscard]] Session& session() const noexcept { return session_; }
  /// It is not 0, fits in 24 bits, and is used again once the object has gone.
  [[nodiscard]] std::uint32_t handle() const noexcept { return handle_; }
  [[nodiscard]] std::uint64_t user_handle() const noexcept { return user_handle_; }
  /// Counts up in the order in which objects are made.
  [[nodiscard]] std::uint64_t serial() const noexcept { return serial_; }

  /// Refuses while it is in use.
  virtual void check_can_be_destroyed() const { refuse_if_used("object"); }

  /// Sends an asynchronous event that names it.
  virtual void report(ibv_event_type event) noexcept;
  /// Takes back the events that have not been read, and counts those that have: libibverbs waits until the
  /// application has acknowledged as many.
  std::uint32_t withdraw_events() noexcept;

 private:
  static inline constinit HandleTable handles;

  Session& session_;
  std::uint32_t handle_;
  std::uint32_t events_ = 0;
  std::uint64_t user_handle_;
  std::uint64_t serial_;
};

}  // namespace verbsmith::card
