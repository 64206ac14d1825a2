// The events of asynchronous ids, and the descriptor on which they arrive.
#pragma once

#include <memory>
#include <optional>

#include "verbsmith/cm/id.hpp"

namespace verbsmith {

// What older headers lack.
#ifndef RAI_SA
enum { RDMA_CM_EVENT_ADDRINFO_RESOLVED = 16, RDMA_CM_EVENT_ADDRINFO_ERROR };
#endif

#define VERBSMITH_CM_EVENT_TYPE_MEMBERS(X)              \
  X(address_resolved, RDMA_CM_EVENT_ADDR_RESOLVED)      \
  X(address_error, RDMA_CM_EVENT_ADDR_ERROR)            \
  X(route_resolved, RDMA_CM_EVENT_ROUTE_RESOLVED)       \
  X(route_error, RDMA_CM_EVENT_ROUTE_ERROR)             \
  X(connect_request, RDMA_CM_EVENT_CONNECT_REQUEST)     \
  X(connect_response, RDMA_CM_EVENT_CONNECT_RESPONSE)   \
  X(connect_error, RDMA_CM_EVENT_CONNECT_ERROR)         \
  X(unreachable, RDMA_CM_EVENT_UNREACHABLE)             \
  X(rejected, RDMA_CM_EVENT_REJECTED)                   \
  X(established, RDMA_CM_EVENT_ESTABLISHED)             \
  X(disconnected, RDMA_CM_EVENT_DISCONNECTED)           \
  X(device_removal, RDMA_CM_EVENT_DEVICE_REMOVAL)       \
  X(multicast_join, RDMA_CM_EVENT_MULTICAST_JOIN)       \
  X(multicast_error, RDMA_CM_EVENT_MULTICAST_ERROR)     \
  X(address_change, RDMA_CM_EVENT_ADDR_CHANGE)          \
  X(timewait_exit, RDMA_CM_EVENT_TIMEWAIT_EXIT)         \
  X(addrinfo_resolved, RDMA_CM_EVENT_ADDRINFO_RESOLVED) \
  X(addrinfo_error, RDMA_CM_EVENT_ADDRINFO_ERROR)
/// The kinds of connection manager event.
/// Man: rdma_get_cm_event(3).
VERBSMITH_ENUM(CmEventType, VERBSMITH_CM_EVENT_TYPE_MEMBERS)

/// Where to send datagrams for a service or a multicast group.
struct DatagramPeer {
  ibv_ah_attr route{};       ///< for `ProtectionDomain::create_address_handle`
  std::uint32_t qp_num = 0;  ///< the service's QP, or `multicast_qp_num`
  std::uint32_t qkey = 0;    ///< the Q_Key that its datagrams need
};

/// A copy of an event, which has been acknowledged already.
/// Threads: any.
/// Man: rdma_get_cm_event(3).
struct CmEvent {
  CmEventType type = CmEventType::address_resolved;  ///< what happened
  /// 0, a negative errno, or the transport's reason for a rejection.
  int status = 0;
  /// The id that it is about. For a request that is a new id, and dropping it rejects the request.
  CmId id{};
  CmId listener{};  ///< for a request, the id that it came to
  /// The peer's, from this side's point of view, so that they can be passed to `accept`.
  ConnectionParameters parameters{};
  /// In a datagram port space, for `established` and `multicast_join`.
  DatagramPeer datagram{};
  void* multicast_context = nullptr;  ///< the `user_context` of a join
  /// What went wrong, in words; empty unless the event reports a failure.
  std::string failure{};

  /// The bytes that the peer sent along.
  [[nodiscard]] const PrivateData& private_data() const noexcept { return parameters.private_data; }
  /// Returns unless the event reports a failure.
  /// Throws: Rejected if the peer or its host refused. Otherwise the event's errno, or without one ENODEV for
  /// a removed device and else ECONNABORTED.
  void check() const;
};

namespace detail {
class ChannelState;
}

/// Carries the events of asynchronous ids. Copies refer to the same channel, which its ids keep alive.
/// Throws: EBADF if the handle is empty, or the driver's errno if it refuses.
/// Threads: any.
/// Man: rdma_create_event_channel(3).
class CmChannel {
 public:
  CmChannel() noexcept = default;
  /// A new channel, whose descriptor is non-blocking.
  /// Throws: the driver's errno, such as ENODEV without the module rdma_ucm.
  [[nodiscard]] static CmChannel create();

  /// Whether it refers to a channel.
  explicit operator bool() const noexcept { return state_ != nullptr; }
  /// Whether both refer to the same channel, or both are empty.
  friend bool operator==(const CmChannel&, const CmChannel&) noexcept = default;
  /// Empties this handle.
  /// Threads: one, while no other uses this handle. Its copies are not affected.
  void close() noexcept { state_.reset(); }
  /// Valid while the channel lives; null if the handle is empty.
  [[nodiscard]] rdma_event_channel* native() const noexcept;
  /// Readable while an event waits. For an event loop, with `poll()`.
  [[nodiscard]] int fd() const;

  /// An asynchronous id, whose events arrive here.
  /// Man: rdma_create_id(3).
  [[nodiscard]] CmId create_id(PortSpace space = PortSpace::tcp) const;

  /// The next event of any of its ids. Each goes to one caller. One that reports a failure is returned like
  /// any other: follow it with `check()`.
  /// Throws: ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Man: rdma_get_cm_event(3).
  [[nodiscard]] CmEvent wait(const Wait& wait = {}) const;
  /// The next event if there is one, without waiting.
  /// Man: rdma_get_cm_event(3).
  [[nodiscard]] std::optional<CmEvent> poll() const;

 private:
  friend class CmId;

  [[nodiscard]] const std::shared_ptr<detail::ChannelState>& state() const;

  std::shared_ptr<detail::ChannelState> state_;
};

}  // namespace verbsmith
