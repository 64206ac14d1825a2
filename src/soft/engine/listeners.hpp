// How the engine's objects tell a front end of their events. A listener is called in the middle of the
// engine's work, so it must not call back into it.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace verbsmith::soft {

/// For the asynchronous events of a QP, an SRQ or a work queue.
class EventListener {
 public:
  virtual void on_event(ibv_event_type event) noexcept = 0;

 protected:
  ~EventListener() = default;
};

class CqListener : public EventListener {
 public:
  /// An armed CQ has a new completion, and is armed no longer.
  virtual void on_completion() noexcept = 0;

 protected:
  ~CqListener() = default;
};

class DeviceListener {
 public:
  /// `port` is 0 for an event of the whole device.
  virtual void on_device_event(ibv_event_type event, std::uint8_t port) noexcept = 0;
  /// A removed device can be opened again.
  virtual void on_device_restored() noexcept {}

 protected:
  ~DeviceListener() = default;
};

}  // namespace verbsmith::soft
