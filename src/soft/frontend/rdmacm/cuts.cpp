#include "soft/frontend/rdmacm/cuts.hpp"

#include <sys/socket.h>

#include "soft/fabric/faults/fault_layer.hpp"
#include "soft/fabric/hosts.hpp"
#include "soft/frontend/ibverbs/call.hpp"

namespace verbsmith::soft::cm {

Partitions::Partitions() {
  if (!are_faults_in_use()) return;
  const auto& devices = Runtime::get().devices();
  const CallGuard guard;
  for (const ActiveRule& active : guard.runtime().faults().rules()) {
    if (!active.is_partitioning()) continue;
    const ibv_gid& peer = *active.rule().peer;
    peers_.push_back({peer, find_host(peer), guard.runtime().management().is_of_a_cut(active.group())});
  }
  for (const soft::Device& device : devices) {
    for (std::size_t port = 1; port <= device.ports().size(); ++port) {
      if (device.port(port).is_down()) ports_down_.emplace_back(&device, port);
    }
  }
}

// A host with no process has only the address to go by.
bool Partitions::Peer::is(const ibv_gid& other_address, std::optional<HostId> other_host) const noexcept {
  return host && other_host ? host == other_host : same_gid(address, other_address);
}

bool Partitions::cut_off(const ibv_gid& address, std::optional<HostId> host) const noexcept {
  return std::ranges::any_of(peers_, [&](const Peer& peer) { return peer.is(address, host); });
}

bool Partitions::cut(const Way& way) const noexcept {
  return cut_off(way.peer, way.peer_host) || is_port_down(way);
}

Message::Kind Partitions::notice_for(const Way& way) const noexcept {
  if (!cut(way)) return Message::Kind::healed;
  const auto is_own_rule = [&](const Peer& peer) {
    return !peer.is_of_the_fabric && peer.is(way.peer, way.peer_host);
  };
  return is_port_down(way) || std::ranges::any_of(peers_, is_own_rule) ? Message::Kind::cut
                                                                       : Message::Kind::partitioned;
}

bool Partitions::is_port_down(const Way& way) const noexcept {
  const std::pair<const soft::Device*, std::uint8_t> port{way.local.device->target, way.local.port_number};
  return std::ranges::count(ports_down_, port) != 0;
}

void send_notice(const Descriptor& socket, Message::Kind kind) noexcept {
  const Message notice{.kind = kind};
  ::send(socket.get(), &notice, sizeof notice, MSG_NOSIGNAL);
}

}  // namespace verbsmith::soft::cm
