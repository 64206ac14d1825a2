// Packets that a fault rule delays.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "soft/engine/engine.hpp"

namespace verbsmith::soft {

/// As on a wire, a packet does not overtake an earlier one to the same QP, and none is lost: when too many
/// bytes are held, their senders wait. A `destination` is a ForwardingPath::hop_to.
class DelayLine final : private Timer {
 public:
  class Owner {
   public:
    /// Where packets go when their time has come.
    [[nodiscard]] virtual Router& next_router() const noexcept = 0;
    /// The last packet has left.
    virtual void on_delay_line_empty() noexcept = 0;

   protected:
    ~Owner() = default;
  };

  DelayLine(Engine& engine, Owner& owner) noexcept : engine_(engine), owner_(owner) {}

  /// False if `sender` must wait, because too much is held; its `transmit` is called when it can go on.
  bool admit(Sender& sender, std::uint32_t destination) noexcept;
  /// True if traffic for that QP waits for more than its delay: for room, or for its receiver to read.
  [[nodiscard]] bool awaits_receiver(std::uint32_t destination) const noexcept;
  [[nodiscard]] bool holds_packets() const noexcept { return bytes_held_ != 0; }
  [[nodiscard]] bool holds_packets_for(std::uint32_t destination) const noexcept;

  /// Sends a copy of the packet after `delay`, which may be 0. With no memory to hold it, it is lost.
  void hold(std::uint32_t destination, const Header& header, const std::byte* payload, Time delay) noexcept;

  void clear() noexcept;

 private:
  struct Held {
    [[nodiscard]] std::size_t size() const noexcept { return sizeof(Held) + payload.size(); }

    Time due;
    Header header;
    std::vector<std::byte> payload;
  };

  /// The packets for one QP. It takes its turn at a full path as a QP would.
  struct Lane final : Sender {
    Lane(DelayLine& owner, std::uint32_t qp_number) noexcept : line(owner), destination(qp_number) {}

    void transmit() noexcept override;
    [[nodiscard]] bool is_unread() const noexcept;

    DelayLine& line;
    std::uint32_t destination;
    std::deque<Held> packets;
    std::size_t bytes = 0;
    std::optional<std::uint32_t> path_position;  ///< see Path::position
    List<Sender> waiting_senders;
  };

  std::optional<Time> on_tick(Time now) noexcept override;

  Engine& engine_;
  Owner& owner_;
  std::map<std::uint32_t, Lane> lanes_;
  std::size_t bytes_held_ = 0;
};

}  // namespace verbsmith::soft
