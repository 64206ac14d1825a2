// The listening side of `connect`.
#pragma once

#include "verbsmith/cm/peer.hpp"

namespace verbsmith {

namespace detail {
class ServerState;
}

/// Accepts Peers. `listen` makes it. Copies refer to the same server, and its peers outlive it.
/// Throws: EBADF if the handle is empty.
/// Threads: any.
/// Man: rdma_listen(3).
class Server {
 public:
  Server() noexcept = default;
  explicit Server(std::shared_ptr<detail::ServerState> state) noexcept : state_(std::move(state)) {}

  /// The next client. Those that give up or stall halfway, or do not come from `connect`, are passed over.
  /// Throws: what `try_accept` throws. ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Man: rdma_accept(3).
  [[nodiscard]] Peer accept(const Wait& wait = {}) const;
  /// Like `accept` without waiting: an empty handle if there is no client yet.
  /// Throws: EBADF once the server is closed. ENODEV if it has lost its device or its address. EINVAL in a
  /// forked child. The driver's errno if it cannot set up a client, which it turns away.
  /// Man: rdma_accept(3).
  [[nodiscard]] Peer try_accept() const;
  /// Readable when `try_accept` has work to do.
  [[nodiscard]] int fd() const;

  /// Frees the port. From then on `accept` throws EBADF, on any copy, also where it is waiting. Harmless when
  /// repeated, and on an empty handle.
  /// Throws: nothing.
  /// Man: rdma_destroy_id(3).
  void close() const;

  /// Whether it refers to a server, closed or not.
  explicit operator bool() const noexcept { return state_ != nullptr; }
  /// The address that it was bound to.
  /// Man: rdma_get_local_addr(3).
  [[nodiscard]] SocketAddress address() const;
  /// The port that it was bound to, also where that was picked for it.
  /// Man: rdma_get_local_addr(3).
  [[nodiscard]] std::uint16_t port() const { return address().port(); }
  /// The listening id; empty once the server is closed. The server takes its events.
  [[nodiscard]] CmId id() const;

 private:
  [[nodiscard]] detail::ServerState& state() const;

  std::shared_ptr<detail::ServerState> state_;
};

/// Listens for clients of `connect`. An empty host means every address, and port 0 picks a free port.
/// `options` are for its peers. At a loopback address it turns away every request that is to another address,
/// or from another host.
/// Throws: EINVAL for an option out of range. ENODEV unless the address is one of `device`. ENXIO if the host
/// does not resolve. What `CmId::bind` and `CmId::listen` throw.
/// Threads: any.
/// Man: rdma_bind_addr(3), rdma_listen(3).
[[nodiscard]] Server listen(std::string_view host, std::uint16_t port, const PeerOptions& options = {},
                            int backlog = 0);

}  // namespace verbsmith
