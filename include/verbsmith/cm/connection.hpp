// Reliable connections by host and port, with blocking calls.
#pragma once

#include <string_view>

#include "verbsmith/cm/channel.hpp"

namespace verbsmith {

struct ConnectionOptions {
  /// By default 64 requests each way, and a CQ for each queue.
  QpOptions qp{};
  /// By default one that all connections on the device share.
  ProtectionDomain pd{};
  ConnectionParameters parameters{};
  /// The local address of an outgoing connection. By default the route decides.
  SocketAddress source{};
};

/// An RC queue pair and its peer. Copies refer to the same connection, which ends with the last of them.
/// One thread may wait for sends while another waits for receives.
class Connection {
 public:
  Connection() noexcept = default;
  /// `id` is synchronous and has a QP.
  explicit Connection(CmId id) noexcept : id_(std::move(id)) {}

  /// Throws Rejected if the peer refuses or nobody listens.
  [[nodiscard]] static Connection connect(std::string_view host, std::uint16_t port, const Wait& wait = {});
  [[nodiscard]] static Connection connect(std::string_view host, std::uint16_t port,
                                          const ConnectionOptions& options, const Wait& wait = {});
  /// Stops short of connecting, so that memory can be registered and receives posted before `establish`.
  [[nodiscard]] static Connection prepare(const SocketAddress& peer, const ConnectionOptions& options = {},
                                          const Wait& wait = {});

  /// Connects after `prepare`, and accepts after `Listener::next_request`.
  void establish(const ConnectionParameters& parameters = {}, const Wait& wait = {}) const;
  /// Refuses a request from `Listener::next_request`.
  void reject(const PrivateData& data = {}) const { id_.reject(data); }
  /// Flushes the QP and tells the peer, without waiting for its answer. Harmless when repeated.
  void disconnect() const { id_.disconnect(); }
  /// Returns once either side has disconnected.
  void wait_disconnect(const Wait& wait = {}) const { id_.wait_disconnect(wait); }

  explicit operator bool() const noexcept { return static_cast<bool>(id_); }
  /// Empties this handle.
  void close() noexcept { id_.close(); }
  [[nodiscard]] const CmId& id() const noexcept { return id_; }
  [[nodiscard]] Context context() const { return id_.context(); }
  [[nodiscard]] ProtectionDomain pd() const { return id_.pd(); }
  [[nodiscard]] const QueuePair& qp() const { return id_.qp(); }
  [[nodiscard]] SocketAddress local_address() const { return id_.local_address(); }
  [[nodiscard]] SocketAddress peer_address() const { return id_.peer_address(); }
  /// What the peer sent with its request or its acceptance.
  [[nodiscard]] PrivateData private_data() const { return id_.peer_event().private_data(); }
  [[nodiscard]] bool connected() const { return id_.connected(); }

  /// The next successful completion. A failed one throws CompletionError; the end of the connection, once
  /// all that came before it has been returned, throws ECONNRESET.
  // NOLINTBEGIN(modernize-use-nodiscard): returning at all is the result
  Completion wait_send(const Wait& wait = {}) const { return checked(id_.wait_send(wait)); }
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

/// Copies refer to the same listener, which frees its port with the last of them. Its connections outlive it.
class Listener {
 public:
  Listener() = default;

  /// Binds and listens. Port 0 picks a free one. `options` are for the connections that it makes. At a
  /// loopback address it turns away every request that is to another address, or from another host.
  [[nodiscard]] static Listener bind(std::string_view host, std::uint16_t port,
                                     ConnectionOptions options = {}, int backlog = 0);
  [[nodiscard]] static Listener bind(const SocketAddress& address, ConnectionOptions options = {},
                                     int backlog = 0);

  /// The next established connection. Peers that give up halfway are passed over.
  [[nodiscard]] Connection accept(const Wait& wait = {}) const;
  /// The next request, with its QP and its private data, to `establish` or `reject`.
  [[nodiscard]] Connection next_request(const Wait& wait = {}) const;

  explicit operator bool() const noexcept { return static_cast<bool>(id_); }
  /// Empties this handle.
  void close() noexcept { *this = {}; }
  [[nodiscard]] const CmId& id() const noexcept { return id_; }
  [[nodiscard]] SocketAddress address() const { return id_.local_address(); }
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
