// The connection manager's counterpart of a socket.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "verbsmith/cm/address_info.hpp"
#include "verbsmith/cm/parameters.hpp"
#include "verbsmith/cm/socket_address.hpp"
#include "verbsmith/context.hpp"
#include "verbsmith/protection_domain.hpp"
#include "verbsmith/queue_pair.hpp"
#include "verbsmith/wait.hpp"

namespace verbsmith {

class CmChannel;
struct CmEvent;

namespace detail {
class IdState;
}

struct MulticastOptions {
  bool send_only = false;
  void* user_context = nullptr;  ///< comes back in the event
};

/// The contexts that ids use, one for each device.
[[nodiscard]] std::vector<Context> cm_contexts();

/// An id on a CmChannel is asynchronous: its calls return at once, and their results are events. An id
/// without one is synchronous: each call that takes a Wait returns when its step is done, or throws why it
/// failed. After a timeout, making the same call again goes on waiting.
///
/// Copies refer to the same id, which is destroyed with the last of them; that ends its connection. Its QP
/// and whatever was made in its PD may outlive it. Calls on an empty handle throw EBADF.
class CmId {
 public:
  CmId() noexcept = default;
  explicit CmId(std::shared_ptr<detail::IdState> state) noexcept : state_(std::move(state)) {}

  /// A synchronous id. `CmChannel::create_id` makes the other kind.
  [[nodiscard]] static CmId create(PortSpace space = PortSpace::tcp);
  /// Takes over, as a synchronous one, an id of the process's driver that has no QP and no event
  /// unacknowledged.
  [[nodiscard]] static CmId adopt(rdma_cm_id* native);

  explicit operator bool() const noexcept { return state_ != nullptr; }
  friend bool operator==(const CmId&, const CmId&) noexcept = default;
  /// Empties this handle.
  void close() noexcept { state_.reset(); }
  /// Null if the handle is empty. Its `context` field is the application's, and a request's id inherits it.
  [[nodiscard]] rdma_cm_id* native() const noexcept;

  [[nodiscard]] PortSpace port_space() const;
  [[nodiscard]] SocketAddress local_address() const;
  [[nodiscard]] SocketAddress peer_address() const;
  /// An id gets a device by binding to one of its addresses, or by resolving an address. A listener on a
  /// wildcard takes that of its first request.
  [[nodiscard]] bool has_device() const;
  [[nodiscard]] Context context() const;
  [[nodiscard]] std::uint8_t port_number() const;
  /// The one given to `set_pd`, or else one that all ids on the device share.
  [[nodiscard]] ProtectionDomain pd() const;
  /// Throws EINVAL if it has none.
  [[nodiscard]] const QueuePair& qp() const;
  [[nodiscard]] bool has_qp() const;
  /// What the peer said last: its request, answer or rejection; or the latest multicast join. `id` is empty.
  [[nodiscard]] CmEvent peer_event() const;
  /// Whether it is established, and neither side has been seen to disconnect.
  [[nodiscard]] bool connected() const;
  /// Whether it has been seen to be disconnected or rejected, or to fail.
  [[nodiscard]] bool has_ended() const;
  /// Whether it came from a listener.
  [[nodiscard]] bool is_passive() const;
  /// Readable when there is news for the id: a request, say, or the peer's disconnecting.
  [[nodiscard]] int fd() const;

  /// Looks up a host and a service, which ends in the event `addrinfo_resolved` or `addrinfo_error`. The
  /// system's resolver is asked within this call. Throws EOPNOTSUPP if librdmacm or the kernel is too old.
  void resolve_addrinfo(std::string_view host, std::string_view service, const AddressHints& hints = {},
                        const Wait& wait = {}) const;
  /// Takes the result, which makes room for the next. Throws ENOENT if there is none.
  [[nodiscard]] std::vector<AddressInfo> query_addrinfo() const;

  /// Port 0 picks a free one. The kernel takes a loopback address for a wildcard: an id that listens at
  /// 127.0.0.1 or ::1 gets requests from every host. `Listener` and `verbsmith::listen` turn those away.
  void bind(const SocketAddress& address) const;
  void resolve_address(const SocketAddress& destination, const SocketAddress& source = {},
                       const Wait& wait = {}) const;
  void resolve_route(const Wait& wait = {}) const;

  /// Any PD of the id's device will do. A listener passes it on to the ids of its requests.
  void set_pd(ProtectionDomain pd) const;
  /// Makes the QP that the id takes through its states. In a datagram port space it is a UD QP. A
  /// device that has ECE negotiates its options, unless `set_local_ece` was called.
  // NOLINTNEXTLINE(modernize-use-nodiscard): the id keeps it
  const QueuePair& create_qp(QpOptions options = {}) const;

  /// A backlog of 0 asks for the system's largest.
  void listen(int backlog = 0) const;
  /// For a synchronous listener: the synchronous id of the next request, to `accept` or `reject`.
  [[nodiscard]] CmId next_request(const Wait& wait = {}) const;
  /// A synchronous call throws Rejected if the peer refuses or nobody listens.
  void connect(const ConnectionParameters& parameters = {}, const Wait& wait = {}) const;
  void accept(const ConnectionParameters& parameters = {}, const Wait& wait = {}) const;
  void reject(const PrivateData& data = {}) const;
  /// Flushes the QP and tells the peer, without waiting for its answer. Harmless when repeated.
  void disconnect() const;
  /// For a synchronous id: returns once either side has disconnected.
  void wait_disconnect(const Wait& wait = {}) const;

  /// The next completion of the QP's queue, failed or not. A synchronous id notices meanwhile if its peer
  /// disconnects: it flushes the QP, and throws ECONNRESET once nothing is left to complete.
  [[nodiscard]] Completion wait_send(const Wait& wait = {}) const;
  [[nodiscard]] Completion wait_recv(const Wait& wait = {}) const;

  /// For a QP that the application manages itself: what takes it to `init`, `rtr` or `rts`.
  struct Transition {
    ibv_qp_attr attributes{};
    int mask = 0;
  };
  [[nodiscard]] Transition transition_to(QpState state) const;
  /// Confirms a `connect_response`, once such a QP is ready.
  void establish() const;
  /// Tells an accepting id that its QP has had IBV_EVENT_COMM_EST, in case the confirmation was lost.
  void notify_established() const;
  /// Enhanced connection establishment, for such a QP.
  void set_local_ece(ibv_ece options) const;
  [[nodiscard]] ibv_ece remote_ece() const;
  void reject_ece(const PrivateData& data = {}) const;

  /// The id's QP is attached to the group when the event is taken, unless it joins `send_only`.
  using JoinOptions = MulticastOptions;
  void join_multicast(const SocketAddress& group, const JoinOptions& options = {},
                      const Wait& wait = {}) const;
  void join_multicast(rdma_cm_join_mc_attr_ex attributes, void* user_context, const Wait& wait = {}) const;
  void leave_multicast(const SocketAddress& group) const;

  void set_type_of_service(std::uint8_t tos) const;
  /// The QP waits 4.096 microseconds times 2 to the power of `exponent` for each acknowledgement.
  void set_ack_timeout(std::uint8_t exponent) const;
  /// Both go before `bind`.
  void set_reuse_address(bool reuse) const;
  void set_ipv6_only(bool only) const;
  /// rdma_set_option.
  void set_option(int level, int name, std::span<const std::byte> value) const;

  /// Moves the id, with its waiting events, to `channel`; an empty handle makes it synchronous.
  /// No other thread may be using the id.
  void migrate(const CmChannel& channel) const;

 private:
  friend class detail::IdState;

  [[nodiscard]] detail::IdState& state() const;

  std::shared_ptr<detail::IdState> state_;
};

}  // namespace verbsmith
