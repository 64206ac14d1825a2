#include "soft/frontend/rdmacm/cuts.hpp"

#include <sys/socket.h>

#include "soft/fabric/faults/fault_layer.hpp"
#include "soft/fabric/hosts.hpp"
#include "soft/frontend/ibverbs/call.hpp"

namespace verbsmith::soft::cm {

Partitions::Partitions() {
  if (!are_faults_in_use()) return;
  const auto& devices = DeviceHandle::all();
  const CallGuard guard;
  for (const ActiveRule& active : guard.runtime().faults().rules()) {
    if (active.is_partitioning()) peers_.emplace_back(*active.rule().peer, find_host(*active.rule().peer));
  }
  for (const DeviceHandle& handle : devices) {
    for (std::size_t port = 1; port <= handle.device.ports().size(); ++port) {
      if (handle.device.port(port).is_down()) ports_down_.emplace_back(&handle, port);
    }
  }
}

// A host with no process has only the address to go by.
bool Partitions::cut_off(const ibv_gid& address, std::optional<HostId> host) const noexcept {
  return std::ranges::any_of(peers_, [&](const auto& peer) {
    return host && peer.second ? host == peer.second : same_gid(peer.first, address);
  });
}

bool Partitions::cut(const Way& way) const noexcept {
  const std::pair<const ibv_device*, std::uint8_t> port{way.local.device->context->device,
                                                        way.local.port_number};
  return cut_off(way.peer, way.peer_host) || std::ranges::count(ports_down_, port) != 0;
}

void send_notice(const Descriptor& socket, Message::Kind kind) noexcept {
  const Message notice{.kind = kind};
  ::send(socket.get(), &notice, sizeof notice, MSG_NOSIGNAL);
}

}  // namespace verbsmith::soft::cm
