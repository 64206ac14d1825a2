// The listening side of `connect`.
#pragma once

#include "verbsmith/cm/peer.hpp"

namespace verbsmith {

namespace detail {
class ServerState;
}

/// Copies refer to the same server, which any number of threads may use. Its peers outlive it.
class Server {
 public:
  Server() noexcept = default;
  explicit Server(std::shared_ptr<detail::ServerState> state) noexcept : state_(std::move(state)) {}

  /// The next client. Those that give up or stall halfway, or do not come from `connect`, are passed over.
  [[nodiscard]] Peer accept(const Wait& wait = {}) const;
  /// The same without waiting: an empty handle if there is none yet.
  [[nodiscard]] Peer try_accept() const;
  /// Readable when `try_accept` has work to do.
  [[nodiscard]] int fd() const;

  /// Frees the port. From then on `accept` throws EBADF, on any copy, also where it is waiting.
  void close() const;

  explicit operator bool() const noexcept { return state_ != nullptr; }
  [[nodiscard]] SocketAddress address() const;
  [[nodiscard]] std::uint16_t port() const { return address().port(); }
  /// Empty once it is closed. The server takes its events.
  [[nodiscard]] CmId id() const;

 private:
  [[nodiscard]] detail::ServerState& state() const;

  std::shared_ptr<detail::ServerState> state_;
};

/// An empty host means every address, and port 0 picks a free port. `options` are for its peers. At a
/// loopback address it turns away every request that is to another address, or from another host.
[[nodiscard]] Server listen(std::string_view host, std::uint16_t port, const PeerOptions& options = {},
                            int backlog = 0);

}  // namespace verbsmith
