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

/// For `CmId::join_multicast`.
/// Man: rdma_join_multicast_ex(3).
struct MulticastOptions {
  bool send_only = false;        ///< joins to send, and receives nothing
  void* user_context = nullptr;  ///< comes back in the event
};

/// The contexts that ids use, one for each device.
/// Throws: the driver's errno if it refuses.
/// Threads: any.
/// Man: rdma_get_devices(3).
[[nodiscard]] std::vector<Context> cm_contexts();

/// An id on a CmChannel is asynchronous: its calls return at once, and their results are events. An id
/// without one is synchronous: each call that takes a Wait returns when its step is done, or throws why it
/// failed. After a timeout, making the same call again goes on waiting.
///
/// Copies refer to the same id, which is destroyed with the last of them; that ends its connection. Its QP
/// and whatever was made in its PD may outlive it. Calls on an empty handle throw EBADF.
/// Throws: EBADF if the handle is empty, or the driver's errno if it refuses.
/// Threads: any.
/// Man: rdma_create_id(3).
class CmId {
 public:
  CmId() noexcept = default;
  explicit CmId(std::shared_ptr<detail::IdState> state) noexcept : state_(std::move(state)) {}

  /// A synchronous id. `CmChannel::create_id` makes the other kind.
  /// Throws: the driver's errno if it refuses.
  [[nodiscard]] static CmId create(PortSpace space = PortSpace::tcp);
  /// Takes over, as a synchronous one, an id of the process's driver that has no QP and no event
  /// unacknowledged.
  /// Throws: EINVAL if `native` is null or has a QP, or the driver's errno if it refuses.
  /// Man: rdma_migrate_id(3).
  [[nodiscard]] static CmId adopt(rdma_cm_id* native);

  /// Whether it refers to an id.
  explicit operator bool() const noexcept { return state_ != nullptr; }
  /// Whether both refer to the same id, or both are empty.
  friend bool operator==(const CmId&, const CmId&) noexcept = default;
  /// Empties this handle.
  /// Threads: one, while no other uses this handle. Its copies are not affected.
  /// Man: rdma_destroy_id(3).
  void close() noexcept { state_.reset(); }
  /// Null if the handle is empty. Its `context` field is the application's, and a request's id inherits it.
  [[nodiscard]] rdma_cm_id* native() const noexcept;

  /// The port space that it was created in.
  [[nodiscard]] PortSpace port_space() const;
  /// The address that it is bound to; no address until it is.
  /// Man: rdma_get_local_addr(3).
  [[nodiscard]] SocketAddress local_address() const;
  /// The destination that it has resolved, or a request's sender; no address until it has one.
  /// Man: rdma_get_peer_addr(3).
  [[nodiscard]] SocketAddress peer_address() const;
  /// An id gets a device by binding to one of its addresses, or by resolving an address. A listener on a
  /// wildcard takes that of its first request.
  [[nodiscard]] bool has_device() const;
  /// The context of its device, which all ids on that device share.
  /// Throws: EINVAL unless `has_device()`. ENODEV if the device was removed.
  [[nodiscard]] Context context() const;
  /// The physical port of its device, from 1; 0 until it has one.
  [[nodiscard]] std::uint8_t port_number() const;
  /// The PD given to `set_pd`, or else one that all ids on the device share.
  /// Throws: EINVAL if it has neither a PD nor a device.
  [[nodiscard]] ProtectionDomain pd() const;
  /// The QP that `create_qp` made. The reference is valid while the id lives.
  /// Throws: EINVAL if it has none.
  [[nodiscard]] const QueuePair& qp() const;
  /// Whether `create_qp` has succeeded.
  [[nodiscard]] bool has_qp() const;
  /// What the peer said last: its request, answer or rejection; or the latest multicast join. `id` is empty.
  /// Man: rdma_get_cm_event(3).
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
  /// system's resolver is asked within this call.
  /// Throws: EOPNOTSUPP if librdmacm or the kernel is too old. EBUSY if the last result has not been taken.
  /// What `get_addrinfo` throws. ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Threads: one at a time.
  /// Man: rdma_resolve_addrinfo(3).
  void resolve_addrinfo(std::string_view host, std::string_view service, const AddressHints& hints = {},
                        const Wait& wait = {}) const;
  /// Takes the result of `resolve_addrinfo`, which makes room for the next.
  /// Throws: ENOENT if there is none.
  /// Man: rdma_query_addrinfo(3).
  [[nodiscard]] std::vector<AddressInfo> query_addrinfo() const;

  /// Binds to a local address. Port 0 picks a free one. The kernel takes a loopback address for a wildcard:
  /// an id that listens at 127.0.0.1 or ::1 gets requests from every host. `Listener` and `verbsmith::listen`
  /// turn those away.
  /// Throws: EINVAL for no address. EADDRINUSE if the port is taken. EADDRNOTAVAIL or ENODEV if no RDMA
  /// device has the address.
  /// Threads: one, while no other uses the id.
  /// Man: rdma_bind_addr(3).
  void bind(const SocketAddress& address) const;
  /// Finds the device that reaches `destination`, and binds to it. It ends in `address_resolved` or
  /// `address_error`. The look-up may take as long as `wait` allows, or 2 seconds if that has no limit.
  /// Throws: EINVAL for no destination. ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Threads: one at a time.
  /// Man: rdma_resolve_addr(3).
  void resolve_address(const SocketAddress& destination, const SocketAddress& source = {},
                       const Wait& wait = {}) const;
  /// Finds a path to the address that has just been resolved. It ends in `route_resolved` or `route_error`.
  /// Throws: EINVAL if the id has no device. ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Threads: one at a time.
  /// Man: rdma_resolve_route(3).
  void resolve_route(const Wait& wait = {}) const;

  /// Chooses the PD for `create_qp`. Any PD of the id's device will do. A listener passes it on to the ids of
  /// its requests.
  /// Throws: EINVAL once the id has a QP.
  /// Man: rdma_create_qp(3).
  void set_pd(ProtectionDomain pd) const;
  /// Makes the QP that the id takes through its states. In a datagram port space it is a UD QP. A
  /// device that has ECE negotiates its options, unless `set_local_ece` was called.
  /// Throws: EINVAL if the id has no device or has a QP, its PD is of another device, or a UD QP is asked for
  /// in a connected port space. ECONNABORTED if the peer has withdrawn its request.
  /// Man: rdma_create_qp(3).
  // NOLINTNEXTLINE(modernize-use-nodiscard): the id keeps it
  const QueuePair& create_qp(QpOptions options = {}) const;

  /// Takes requests at the bound address. A backlog of 0 asks for the system's largest.
  /// Man: rdma_listen(3).
  void listen(int backlog = 0) const;
  /// For a synchronous listener: the synchronous id of the next request, to `accept` or `reject`.
  /// Throws: EINVAL if the id is asynchronous or not listening. ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Man: rdma_get_request(3).
  [[nodiscard]] CmId next_request(const Wait& wait = {}) const;
  /// Sends a request along the resolved route. It ends in `established`, or in `connect_response` for an
  /// RC id without a QP.
  /// Throws: Rejected if the peer refuses or nobody listens, on a synchronous id. EINVAL if the id has no
  /// device, for too much private data, or for a retry count over 7. ETIMEDOUT or ECANCELED if `wait` ends
  /// first.
  /// Threads: one at a time.
  /// Man: rdma_connect(3).
  void connect(const ConnectionParameters& parameters = {}, const Wait& wait = {}) const;
  /// Accepts the request that this id stands for. It ends in `established`; in a datagram port space it is
  /// done at once.
  /// Throws: EINVAL if the id is not a request's, for too much private data, or for a retry count over 7.
  /// ECONNABORTED if the peer has withdrawn. ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Threads: one at a time.
  /// Man: rdma_accept(3).
  void accept(const ConnectionParameters& parameters = {}, const Wait& wait = {}) const;
  /// Refuses the request that this id stands for. Harmless if the peer has withdrawn it.
  /// Throws: EINVAL for too much private data.
  /// Man: rdma_reject(3).
  void reject(const PrivateData& data = {}) const;
  /// Flushes the QP and tells the peer, without waiting for its answer. Harmless when repeated.
  /// Throws: EINVAL if the id has no device.
  /// Man: rdma_disconnect(3).
  void disconnect() const;
  /// For a synchronous id: returns once either side has disconnected.
  /// Throws: EINVAL if the id is asynchronous. ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Man: rdma_disconnect(3).
  void wait_disconnect(const Wait& wait = {}) const;

  /// The next completion of the QP's send CQ, failed or not. A synchronous id notices meanwhile if its peer
  /// disconnects, and flushes the QP.
  /// Throws: ECONNRESET once it has, and nothing is left to complete. EINVAL if the id has no QP. ETIMEDOUT
  /// or ECANCELED if `wait` ends first.
  /// Man: rdma_get_send_comp(3).
  [[nodiscard]] Completion wait_send(const Wait& wait = {}) const;
  /// Like `wait_send`, for the QP's receive CQ.
  /// Throws: ECONNRESET once the connection has ended, and nothing is left to complete. EINVAL if the id has
  /// no QP. ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Man: rdma_get_recv_comp(3).
  [[nodiscard]] Completion wait_recv(const Wait& wait = {}) const;

  /// For a QP that the application manages itself: what takes it to `init`, `rtr` or `rts`.
  struct Transition {
    ibv_qp_attr attributes{};  ///< for `QueuePair::modify`
    int mask = 0;              ///< the attributes that count
  };
  /// The attributes that take a QP to `state`. `init` needs a device, and `rtr` and `rts` need the peer's
  /// request or response.
  /// Throws: ECONNABORTED if the peer has withdrawn its request.
  /// Man: rdma_init_qp_attr(3).
  [[nodiscard]] Transition transition_to(QpState state) const;
  /// Confirms a `connect_response`, once the QP that the application manages is ready.
  /// Man: rdma_establish(3).
  void establish() const;
  /// Tells an accepting id that its QP has had IBV_EVENT_COMM_EST, in case the confirmation was lost.
  /// Man: rdma_notify(3).
  void notify_established() const;
  /// Sets the options for enhanced connection establishment (ECE) that `connect` or `accept` will send.
  /// Man: rdma_set_local_ece(3).
  void set_local_ece(ibv_ece options) const;
  /// The ECE options of the peer's request or response.
  /// Man: rdma_get_remote_ece(3).
  [[nodiscard]] ibv_ece remote_ece() const;
  /// Like `reject`, but gives the peer's ECE options as the reason.
  /// Throws: EINVAL for too much private data.
  /// Man: rdma_reject(3).
  void reject_ece(const PrivateData& data = {}) const;

  /// Another name for MulticastOptions.
  using JoinOptions = MulticastOptions;
  /// Joins a group, on an id that has a device in a datagram port space. It ends in `multicast_join`, whose
  /// `datagram` says how to send. The id's QP is attached to the group when the event is taken, unless it
  /// joins `send_only`.
  /// Throws: EINVAL for no group. ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Threads: one at a time.
  /// Man: rdma_join_multicast_ex(3).
  void join_multicast(const SocketAddress& group, const JoinOptions& options = {},
                      const Wait& wait = {}) const;
  void join_multicast(rdma_cm_join_mc_attr_ex attributes, void* user_context, const Wait& wait = {}) const;
  /// Leaves a group that it has joined, and detaches the id's QP.
  /// Throws: EINVAL for no group.
  /// Man: rdma_leave_multicast(3).
  void leave_multicast(const SocketAddress& group) const;

  /// Sets the traffic class of the connection. Call it before `resolve_route`.
  /// Man: rdma_set_option(3).
  void set_type_of_service(std::uint8_t tos) const;
  /// The QP waits 4.096 microseconds times 2 to the power of `exponent` for each acknowledgement.
  /// Man: rdma_set_option(3).
  void set_ack_timeout(std::uint8_t exponent) const;
  /// Lets ids that do not listen share a local address, as SO_REUSEADDR does. Call it before `bind`.
  /// Man: rdma_set_option(3).
  void set_reuse_address(bool reuse) const;
  /// Keeps an id at an IPv6 address from taking IPv4 requests, as IPV6_V6ONLY does. Call it before `bind`.
  /// Man: rdma_set_option(3).
  void set_ipv6_only(bool only) const;
  /// Sets any option, by librdmacm's level and name. `value` must have the option's own size.
  /// Man: rdma_set_option(3).
  void set_option(int level, int name, std::span<const std::byte> value) const;

  /// Moves the id, with its waiting events, to `channel`; an empty handle makes it synchronous.
  /// Threads: one, while no other uses the id.
  /// Man: rdma_migrate_id(3).
  void migrate(const CmChannel& channel) const;

 private:
  friend class detail::IdState;

  [[nodiscard]] detail::IdState& state() const;

  std::shared_ptr<detail::IdState> state_;
};

}  // namespace verbsmith
