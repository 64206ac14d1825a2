// The events of objects that commands have made. They go to the channels that have subscribed to them, and
// not to the context.
#pragma once

#include "card/mlx5/devx/firmware.hpp"

namespace verbsmith::card::mlx5::devx {

enum class EventType : std::uint8_t {
  completion = 0x00,
  communication_established = 0x02,
  cq_error = 0x04,
  qp_fatal = 0x05,
  invalid_request = 0x10,
  access_error = 0x11,
  srq_error = 0x12,
  last_wqe_reached = 0x13,
};

/// Refuses the number of an event that the card never raises.
EventType event_type_of(std::uint16_t number);

/// A descriptor of our own for the application's eventfd. Refuses any other file.
std::shared_ptr<const Descriptor> hold_counter(int descriptor);

class EventSource : public FirmwareObject {
 public:
  struct Subscription {
    std::weak_ptr<EventFile> channel;
    EventType type;
    std::uint64_t cookie;
    bool omits_data;
    std::shared_ptr<const Descriptor> counter{};  ///< an eventfd, which then takes the channel's place
  };

  void subscribe(Subscription subscription);

 protected:
  /// `number` is the object's.
  void announce(EventType type, std::uint32_t number) const noexcept;
  void announce(ibv_event_type event, std::uint32_t number) const noexcept;

 private:
  std::vector<Subscription> subscriptions_;
};

}  // namespace verbsmith::card::mlx5::devx
