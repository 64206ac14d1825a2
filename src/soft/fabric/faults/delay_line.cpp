#include "soft/fabric/faults/delay_line.hpp"

#include <algorithm>

namespace verbsmith::soft {
namespace {

constexpr std::size_t capacity = std::size_t{256} << 20;
// So that one peer that has stopped reading leaves room for the others.
constexpr std::size_t lane_capacity = capacity / 4;
constexpr Time peer_check_interval = 10 * millisecond;

}  // namespace

bool DelayLine::admit(Sender& sender, std::uint32_t destination) noexcept {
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
         (!lane.packets.empty() && lane.packets.front().due <= engine_.now());
}

bool DelayLine::holds_packets_for(std::uint32_t destination) const noexcept {
  const auto found = lanes_.find(destination);
  return found != lanes_.end() && !found->second.packets.empty();
}

void DelayLine::hold(std::uint32_t destination, const Header& header, const std::byte* payload,
                     Time delay) noexcept {
  errno_result([&] {
    Lane& lane = lanes_.try_emplace(destination, *this, destination).first->second;
    lane.packets.push_back({engine_.now() + delay, header, {payload, payload + header.length}});
    lane.bytes += lane.packets.back().size();
    bytes_held_ += lane.packets.back().size();
  });
  engine_.scheduler().start_timer(*this);
}

void DelayLine::Lane::transmit() noexcept {
  const Time now = line.engine_.now();
  // Sending within the engine can add packets and lanes, but removes none.
  while (!packets.empty() && packets.front().due <= now) {
    Path* path = line.owner_.next_router().path_to(destination).admit(*this, packets.front().header);
    if (path == nullptr) return;

    const Held held = std::move(packets.front());
    packets.pop_front();
    bytes -= held.size();
    line.bytes_held_ -= held.size();
    const bool is_ack =
        held.header.type == PacketType::acknowledge && Syndrome{held.header.key} == Syndrome::ack;
    is_ack ? path->acknowledge(held.header, true) : path->commit(held.header, held.payload.data());
    path_position = path->position();
    while (Sender* sender = waiting_senders.pop_front()) line.engine_.scheduler().queue_transmit(*sender);
  }
}

bool DelayLine::Lane::is_unread() const noexcept {
  return path_position && line.owner_.next_router()
                              .existing_path_to(destination)
                              .is_peer_behind(destination, *path_position, false);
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
    const Time due = awaits_peer ? now + peer_check_interval : lane.packets.front().due;
    next = std::min(next.value_or(due), due);
  }
  if (!holds_packets()) owner_.on_delay_line_empty();
  return next;
}

void DelayLine::clear() noexcept {
  lanes_.clear();
  bytes_held_ = 0;
}

}  // namespace verbsmith::soft
