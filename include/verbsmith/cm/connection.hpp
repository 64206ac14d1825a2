// Reliable connections by host and port, with blocking calls.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "verbsmith/cm/channel.hpp"

namespace verbsmith {

/// For `Connection::connect`, `Connection::prepare` and `Listener::bind`.
struct ConnectionOptions {
  /// By default 64 requests each way, and a CQ for each queue.
  QpOptions qp{};
  /// By default one that all connections on the device share.
  ProtectionDomain pd{};
  /// What `Connection::connect` and `Listener::accept` tell the peer. `establish` takes its own.
  ConnectionParameters parameters{};
  /// The local address of an outgoing connection. By default the route decides.
  SocketAddress source{};
  /// The name of the device to use. A listener at a wildcard turns away the requests that come to another. By
  /// default the address decides.
  std::string device{};
  /// Of the packets that this side sends, 0 to 255. On RoCE it is the IP header's DSCP times 4, plus its ECN
  /// bits. By default a client has its host's, and a server its client's.
  std::optional<int> traffic_class{};
  /// Of the packets that this side sends: 0 to 15, or on RoCE 0 to 7. By default the client's route decides.
  std::optional<int> service_level{};
  /// This side waits 4.096 microseconds times 2 to this power for an acknowledgement: 1 to 31, or 0 for ever.
  /// By default the client's route decides, or on RoCE its own value.
  std::optional<int> ack_timeout{};
};

/// An RC queue pair and its peer. Copies refer to the same connection, which ends with the last of them.
/// One thread may wait for sends while another waits for receives.
/// Throws: EBADF if the handle is empty, or the driver's errno if it refuses.
/// Threads: any.
/// Man: rdma_cm(7).
class Connection {
 public:
  Connection() noexcept = default;
  /// Wraps `id`, which must be synchronous and have a QP.
  explicit Connection(CmId id) noexcept : id_(std::move(id)) {}

  /// Resolves the host and a route, creates the QP, and returns once the peer has accepted. `wait` does not
  /// bound the look-up of a name.
  /// Throws: EINVAL for an option out of range. ENODEV unless the address leads through `device`. Rejected if
  /// the peer refuses or nobody listens. ENXIO if the host does not resolve. ETIMEDOUT or ECANCELED if `wait`
  /// ends first. Otherwise the errno of the step that failed.
  /// Man: rdma_connect(3).
  [[nodiscard]] static Connection connect(std::string_view host, std::uint16_t port, const Wait& wait = {});
  [[nodiscard]] static Connection connect(std::string_view host, std::uint16_t port,
                                          const ConnectionOptions& options, const Wait& wait = {});
  /// Stops short of connecting, so that memory can be registered and receives posted before `establish`.
  /// Throws: EINVAL for an option out of range. ENODEV unless the address leads through `device`. ETIMEDOUT
  /// or ECANCELED if `wait` ends first. Otherwise the errno of the step that failed.
  /// Man: rdma_resolve_addr(3), rdma_resolve_route(3).
  [[nodiscard]] static Connection prepare(const SocketAddress& peer, const ConnectionOptions& options = {},
                                          const Wait& wait = {});

  /// Connects after `prepare`, and accepts after `Listener::next_request`. After a timeout, calling it again
  /// goes on waiting.
  /// Throws: what `CmId::connect` or `CmId::accept` throws.
  /// Threads: one at a time.
  /// Man: rdma_connect(3), rdma_accept(3).
  void establish(const ConnectionParameters& parameters = {}, const Wait& wait = {}) const;
  /// Refuses a request from `Listener::next_request`.
  /// Throws: EINVAL for too much private data.
  /// Man: rdma_reject(3).
  void reject(const PrivateData& data = {}) const { id_.reject(data); }
  /// Flushes the QP and tells the peer, without waiting for its answer. Harmless when repeated.
  /// Man: rdma_disconnect(3).
  void disconnect() const { id_.disconnect(); }
  /// Returns once either side has disconnected.
  /// Throws: ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Man: rdma_disconnect(3).
  void wait_disconnect(const Wait& wait = {}) const { id_.wait_disconnect(wait); }

  /// Whether it refers to a connection.
  explicit operator bool() const noexcept { return static_cast<bool>(id_); }
  /// Empties this handle.
  /// Threads: one, while no other uses this handle. Its copies are not affected.
  void close() noexcept { id_.close(); }
  /// The underlying id; empty if this handle is.
  [[nodiscard]] const CmId& id() const noexcept { return id_; }
  /// The context of the connection's device.
  [[nodiscard]] Context context() const { return id_.context(); }
  /// The PD of its QP, in which to register memory.
  [[nodiscard]] ProtectionDomain pd() const { return id_.pd(); }
  /// The QP to post to. The reference is valid while the connection lives.
  [[nodiscard]] const QueuePair& qp() const { return id_.qp(); }
  /// This side's IP address and port.
  /// Man: rdma_get_local_addr(3).
  [[nodiscard]] SocketAddress local_address() const { return id_.local_address(); }
  /// The other side's IP address and port.
  /// Man: rdma_get_peer_addr(3).
  [[nodiscard]] SocketAddress peer_address() const { return id_.peer_address(); }
  /// What the peer sent with its request or its acceptance.
  [[nodiscard]] PrivateData private_data() const { return id_.peer_event().private_data(); }
  /// Whether it is established, and neither side has been seen to disconnect.
  [[nodiscard]] bool connected() const { return id_.connected(); }

  /// The next successful completion of the send queue.
  /// Throws: CompletionError for a failed one. ECONNRESET once the connection has ended and all that came
  /// before has been returned. ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Man: ibv_poll_cq(3).
  // NOLINTBEGIN(modernize-use-nodiscard): returning at all is the result
  Completion wait_send(const Wait& wait = {}) const { return checked(id_.wait_send(wait)); }
  /// The next successful completion of a receive.
  /// Throws: CompletionError for a failed one. ECONNRESET once the connection has ended and all that came
  /// before has been returned. ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Man: ibv_poll_cq(3).
  Completion wait_recv(const Wait& wait = {}) const { return checked(id_.wait_recv(wait)); }
  // NOLINTEND(modernize-use-nodiscard)

 private:
  [[nodiscard]] Completion checked(const Completion& completion) const {
    if (!completion.ok()) fail(completion);
    return completion;
  }
  [[noreturn, gnu::cold]] void fail(const Completion& completion) const;

  CmId id_;
};

/// Accepts Connections. Copies refer to the same listener, which frees its port with the last of them. Its
/// connections outlive it.
/// Throws: EBADF if the handle is empty, or the driver's errno if it refuses.
/// Threads: any.
/// Man: rdma_listen(3).
class Listener {
 public:
  Listener() = default;

  /// Binds and listens. Port 0 picks a free one. `options` are for the connections that it makes. At a
  /// loopback address it turns away every request that is to another address, or from another host.
  /// Throws: EINVAL for an option out of range. ENODEV unless the address is one of `device`. ENXIO if the
  /// host does not resolve, and what `CmId::bind` and `CmId::listen` throw.
  /// Man: rdma_bind_addr(3), rdma_listen(3).
  [[nodiscard]] static Listener bind(std::string_view host, std::uint16_t port,
                                     ConnectionOptions options = {}, int backlog = 0);
  [[nodiscard]] static Listener bind(const SocketAddress& address, ConnectionOptions options = {},
                                     int backlog = 0);

  /// The next established connection. Peers that give up halfway are passed over. If the wait ends during a
  /// handshake, the next call goes on with it.
  /// Throws: ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Man: rdma_accept(3).
  [[nodiscard]] Connection accept(const Wait& wait = {}) const;
  /// The next request, with its QP and its private data, to `establish` or `reject`.
  /// Throws: ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Man: rdma_get_request(3).
  [[nodiscard]] Connection next_request(const Wait& wait = {}) const;

  /// Whether it refers to a listener.
  explicit operator bool() const noexcept { return static_cast<bool>(id_); }
  /// Empties this handle.
  /// Threads: one, while no other uses this handle. Its copies are not affected.
  void close() noexcept { *this = {}; }
  /// The listening id; empty if this handle is.
  [[nodiscard]] const CmId& id() const noexcept { return id_; }
  /// The address that it is bound to.
  /// Man: rdma_get_local_addr(3).
  [[nodiscard]] SocketAddress address() const { return id_.local_address(); }
  /// The port that it is bound to, also where that was picked for it.
  /// Man: rdma_get_local_addr(3).
  [[nodiscard]] std::uint16_t port() const { return address().port(); }
  /// Readable while a request waits, which may be one that `next_request` turns away.
  [[nodiscard]] int fd() const { return id_.fd(); }

 private:
  struct State;
  [[nodiscard]] State& state() const;

  CmId id_;
  std::shared_ptr<State> state_;
};

}  // namespace verbsmith
