#include "soft/fault/delay_line.hpp"

#include <algorithm>

namespace verbsmith::soft {
namespace {

constexpr std::size_t capacity = std::size_t{256} << 20;
// So that one peer that has stopped reading leaves room for the others.
constexpr std::size_t lane_capacity = capacity / 4;
constexpr Time pause_between_looks = 10 * millisecond;

}  // namespace

bool DelayLine::admit(Endpoint& sender, std::uint32_t destination) noexcept {
  const auto found = lanes_.find(destination);
  if (found == lanes_.end()) return true;
  Lane& lane = found->second;
  if (lane.packets.empty() || (lane.bytes < lane_capacity && bytes_held_ < capacity)) return true;
  sender.transmit_hook.unlink();
  lane.waiting_senders.push_back(sender.transmit_hook);
  return false;
}

bool DelayLine::awaits_receiver(std::uint32_t destination) const noexcept {
  const auto found = lanes_.find(destination);
  if (found == lanes_.end()) return false;
  const Lane& lane = found->second;
  return lane.is_unread() || !lane.waiting_senders.empty() ||
         (!lane.packets.empty() && lane.packets.front().due <= read_clock());
}

void DelayLine::send(const Packet& packet, Time delay) noexcept {
  Node& node = Node::get();
  const std::uint32_t destination = packet.header.destination;
  const auto found = lanes_.find(destination);
  if (delay == 0 && (found == lanes_.end() || found->second.packets.empty())) return node.emit(packet);
  errno_result([&] {
    Lane& lane = lanes_.try_emplace(destination, *this, destination).first->second;
    lane.packets.push_back(
        {read_clock() + delay, packet.header, {packet.payload.begin(), packet.payload.end()}});
    lane.bytes += lane.packets.back().size();
    bytes_held_ += lane.packets.back().size();
  });
  node.start_timer(*this);
}

void DelayLine::Lane::transmit() noexcept {
  Node& node = Node::get();
  const Time now = read_clock();
  // Emitting within the node can add packets and lanes, but removes none.
  while (!packets.empty() && packets.front().due <= now) {
    const Header& header = packets.front().header;
    Link* link = node.is_own(destination) ? nullptr : node.route(destination);
    // As with no rule in force: see Outlet::admit_unreliable.
    const bool is_dropped = link != nullptr && link->stalled() && !is_reliable(header.service);
    if (link != nullptr && !is_dropped && !link->admit(*this, header.length)) return node.keep_ticking();

    const Held held = std::move(packets.front());
    packets.pop_front();
    bytes -= held.size();
    line.bytes_held_ -= held.size();
    if (!is_dropped) node.emit({held.header, held.payload});
    if (link != nullptr) link_position = link->position();
    while (Endpoint* sender = waiting_senders.pop_front()) node.queue_transmit(*sender);
  }
}

bool DelayLine::Lane::is_unread() const noexcept {
  const Link* link = Node::get().existing_link(destination);
  return link != nullptr && link_position && link->has_unread(*link_position);
}

std::optional<Time> DelayLine::on_tick(Time now) noexcept {
  for (auto& [destination, lane] : lanes_) {
    if (!lane.transmit_hook.linked()) lane.transmit();
  }
  std::erase_if(lanes_,
                [](const auto& entry) { return entry.second.packets.empty() && !entry.second.is_unread(); });
  std::optional<Time> next;
  for (const auto& [destination, lane] : lanes_) {
    const bool awaits_peer = lane.packets.empty() || lane.transmit_hook.linked();
    const Time due = awaits_peer ? now + pause_between_looks : lane.packets.front().due;
    next = std::min(next.value_or(due), due);
  }
  if (!holds_packets()) on_empty_();
  return next;
}

void DelayLine::after_fork() noexcept {
  lanes_.clear();
  bytes_held_ = 0;
}

}  // namespace verbsmith::soft
