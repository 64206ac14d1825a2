#include "soft/fault/delay_line.hpp"

namespace verbsmith::soft {
namespace {

// Like a switch's buffer, it loses what does not fit.
constexpr std::size_t capacity = std::size_t{256} << 20;

}  // namespace

void DelayLine::send(const Packet& packet, Time delay) noexcept {
  Node& node = Node::get();
  if (delay == 0 && !lines_.contains(packet.header.destination)) return node.emit(packet);
  if (lines_.empty()) bytes_held_ = 0;
  if (bytes_held_ > capacity) return;
  errno_result([&] {
    Held held{read_clock() + delay, packet.header, {packet.payload.begin(), packet.payload.end()}};
    lines_[packet.header.destination].push_back(std::move(held));
    bytes_held_ += sizeof(Held) + packet.payload.size();
  });
  node.start_timer(*this);
}

std::optional<Time> DelayLine::on_tick(Time now) noexcept {
  // Emitting within the node can add packets and lines, but removes none.
  for (auto& [destination, line] : lines_) {
    while (!line.empty() && line.front().due <= now) {
      const Held held = std::move(line.front());
      line.pop_front();
      bytes_held_ -= sizeof(Held) + held.payload.size();
      Node::get().emit({held.header, held.payload});
    }
  }
  std::erase_if(lines_, [](const auto& entry) { return entry.second.empty(); });
  std::optional<Time> next;
  for (const auto& [destination, line] : lines_)
    next = std::min(next.value_or(line.front().due), line.front().due);
  return next;
}

}  // namespace verbsmith::soft
