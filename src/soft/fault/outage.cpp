#include "soft/fault/outage.hpp"

#include "soft/fault/faults.hpp"
#include "soft/log.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint8_t link_polling = 2;

std::atomic<void (*)() noexcept> listener = nullptr;

void announce(const Device& device, const ibv_async_event& event) noexcept {
  for (Context* context : device.contexts) {
    if (!context->handles->is_dead) context->events.push(context->device_events, event);
  }
  if (const auto wake = listener.load()) wake();
}

}  // namespace

void on_device_change(void (*wake)() noexcept) { listener = wake; }

void take_port_down(Device& device, std::uint8_t number) noexcept {
  Port& port = device.ports[number - 1];
  if (port.outages++ != 0) return;
  log_error("port {} of {} has been taken down by a fault rule", number, device.profile.name);
  port.attributes.state = IBV_PORT_DOWN;
  port.attributes.phys_state = link_polling;
  announce(device, {.element = {.port_num = number}, .event_type = IBV_EVENT_PORT_ERR});
}

void bring_port_up(Device& device, std::uint8_t number) noexcept {
  Port& port = device.ports[number - 1];
  if (--port.outages != 0) return;
  port.attributes.state = device.profile.ports[number - 1].state;
  port.attributes.phys_state = device.profile.ports[number - 1].phys_state;
  announce(device, {.element = {.port_num = number}, .event_type = IBV_EVENT_PORT_ACTIVE});
}

void remove_device(Device& device) noexcept {
  if (device.removals++ != 0) return;
  log_error("{} has been removed by a fault rule", device.profile.name);
  announce(device, {.event_type = IBV_EVENT_DEVICE_FATAL});
  for (Context* context : device.contexts) context->handles->is_dead = true;
  for (Endpoint* endpoint : Node::get().endpoints().owners()) {
    auto* qp = static_cast<Qp*>(endpoint);
    if (qp != nullptr && &qp->owner->device == &device) qp->enter_error();
  }
}

void restore_device(Device& device) noexcept {
  if (--device.removals != 0) return;
  if (const auto wake = listener.load()) wake();
}

}  // namespace verbsmith::soft
