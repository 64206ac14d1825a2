// Connections across a port that is down, or a partition.
//
// A connection's socket goes on working, and would bring the news of a disconnect or a death at once. So the
// side that is cut off says so, and from then on each side holds back what it reads, until the cut has
// healed.
#pragma once

#include <vector>

#include "soft/engine/cm/message.hpp"
#include "soft/fabric/host.hpp"
#include "soft/frontend/rdmacm/devices.hpp"
#include "soft/os/descriptor.hpp"

namespace verbsmith::soft::cm {

struct Cut {
  [[nodiscard]] bool is_on() const noexcept { return is_here || is_there; }

  bool is_here = false;    ///< by this process's rules
  bool is_there = false;   ///< by the peer's
  bool is_shared = false;  ///< the peer's are those of the fabric
  bool has_ended = false;  ///< the peer has closed the socket
  std::vector<Message> held;
};

/// The way from a port to a peer.
struct Way {
  Attachment local;
  ibv_gid peer{};
  HostId peer_host = default_host;
};

/// The partitions that are in force in this process at the time of its making.
class Partitions {
 public:
  Partitions();

  [[nodiscard]] bool cut_off(const ibv_gid& address, std::optional<HostId> host) const noexcept;
  /// Also true if a rule holds its port down.
  [[nodiscard]] bool cut(const Way& way) const noexcept;
  /// What to tell the peer: `healed`, `cut` or `partitioned`.
  [[nodiscard]] Message::Kind notice_for(const Way& way) const noexcept;

 private:
  struct Peer {
    [[nodiscard]] bool is(const ibv_gid& other_address, std::optional<HostId> other_host) const noexcept;

    ibv_gid address;
    std::optional<HostId> host;
    bool is_of_the_fabric;
  };

  [[nodiscard]] bool is_port_down(const Way& way) const noexcept;

  std::vector<Peer> peers_;
  std::vector<std::pair<const soft::Device*, std::uint8_t>> ports_down_;
};

/// Sends a message that has nothing but its kind.
void send_notice(const Descriptor& socket, Message::Kind kind) noexcept;

}  // namespace verbsmith::soft::cm
