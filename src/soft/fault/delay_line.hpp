// Packets that a fault holds back.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "soft/link/node.hpp"

namespace verbsmith::soft {

/// As on a wire, a packet does not overtake an earlier one to the same QP, and none is lost: when too many
/// bytes are held, their senders wait.
class DelayLine final : private Timer, private ForkAware {
 public:
  /// `on_empty` is called when the last packet has left.
  explicit DelayLine(std::function<void()> on_empty) noexcept : on_empty_(std::move(on_empty)) {
    Node::get().repair_after_fork(*this);
  }

  // See Disturbance.
  bool admit(Endpoint& sender, std::uint32_t destination) noexcept;
  [[nodiscard]] bool awaits_receiver(std::uint32_t destination) const noexcept;
  [[nodiscard]] bool holds_packets() const noexcept { return bytes_held_ != 0; }

  /// Emits the packet after `delay`, which may be 0. With no memory to hold it, it is lost.
  void send(const Packet& packet, Time delay) noexcept;

 private:
  struct Held {
    [[nodiscard]] std::size_t size() const noexcept { return sizeof(Held) + payload.size(); }

    Time due;
    Header header;
    std::vector<std::byte> payload;
  };

  /// The packets for one QP. It takes its turn at a full link as a QP would.
  struct Lane final : Endpoint {
    Lane(DelayLine& owner, std::uint32_t qp_number) noexcept : line(owner), destination(qp_number) {}

    void transmit() noexcept override;
    void receive(const Packet& /*packet*/) noexcept override {}
    void answer() noexcept override {}
    [[nodiscard]] bool is_unread() const noexcept;

    DelayLine& line;
    std::uint32_t destination;
    std::deque<Held> packets;
    std::size_t bytes = 0;
    std::optional<std::uint32_t> link_position;  ///< just after its latest packet
    List<Endpoint> waiting_senders;
  };

  std::optional<Time> on_tick(Time now) noexcept override;
  void after_fork() noexcept override;

  std::function<void()> on_empty_;
  std::map<std::uint32_t, Lane> lanes_;
  std::size_t bytes_held_ = 0;
};

}  // namespace verbsmith::soft
