// Packets that a fault holds back.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "soft/link/node.hpp"

namespace verbsmith::soft {

/// As on a wire, a packet does not overtake an earlier one to the same QP.
class DelayLine final : private Timer, private ForkAware {
 public:
  DelayLine() noexcept { Node::get().repair_after_fork(*this); }

  /// Emits the packet after `delay`, which may be 0. With no memory to hold it, it is lost.
  void send(const Packet& packet, Time delay) noexcept;

 private:
  struct Held {
    Time due;
    Header header;
    std::vector<std::byte> payload;
  };

  std::optional<Time> on_tick(Time now) noexcept override;
  void after_fork() noexcept override { lines_.clear(); }

  std::map<std::uint32_t, std::deque<Held>> lines_;
  std::size_t bytes_held_ = 0;
};

}  // namespace verbsmith::soft
