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
VERBSMITH_ENUM(CmEventType, VERBSMITH_CM_EVENT_TYPE_MEMBERS)

/// Where to send datagrams for a service or a multicast group.
struct DatagramPeer {
  ibv_ah_attr route{};  ///< for `ProtectionDomain::create_address_handle`
  std::uint32_t qp_num = 0;
  std::uint32_t qkey = 0;
};

/// A copy of an event, which has been acknowledged already.
struct CmEvent {
  CmEventType type = CmEventType::address_resolved;
  /// 0, a negative errno, or the transport's reason for a rejection.
  int status = 0;
  /// For a request, the new id. Dropping it rejects the request.
  CmId id{};
  CmId listener{};
  /// The peer's, from this side's point of view, so that they can be passed to `accept`.
  ConnectionParameters parameters{};
  /// In a datagram port space, for `established` and `multicast_join`.
  DatagramPeer datagram{};
  void* multicast_context = nullptr;
  /// What went wrong, in words; empty unless the event reports a failure.
  std::string failure{};

  [[nodiscard]] const PrivateData& private_data() const noexcept { return parameters.private_data; }
  /// Throws Rejected or Error if the event reports a failure.
  void check() const;
};

namespace detail {
class ChannelState;
}

/// Copies refer to the same channel, which its ids keep alive. Any thread may take events.
class CmChannel {
 public:
  CmChannel() noexcept = default;
  [[nodiscard]] static CmChannel create();

  explicit operator bool() const noexcept { return state_ != nullptr; }
  friend bool operator==(const CmChannel&, const CmChannel&) noexcept = default;
  /// Empties this handle.
  void close() noexcept { state_.reset(); }
  /// Null if the handle is empty.
  [[nodiscard]] rdma_event_channel* native() const noexcept;
  /// Readable while an event waits. For an event loop, with `poll()`.
  [[nodiscard]] int fd() const;

  [[nodiscard]] CmId create_id(PortSpace space = PortSpace::tcp) const;

  [[nodiscard]] CmEvent wait(const Wait& wait = {}) const;
  [[nodiscard]] std::optional<CmEvent> poll() const;

 private:
  friend class CmId;

  [[nodiscard]] const std::shared_ptr<detail::ChannelState>& state() const;

  std::shared_ptr<detail::ChannelState> state_;
};

}  // namespace verbsmith
