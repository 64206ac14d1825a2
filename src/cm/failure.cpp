// Puts the connection manager's failures into words.
#include "cm/state.hpp"
#include "support/format.hpp"

namespace verbsmith {
namespace {

// The reasons of the InfiniBand specification's REJ message that applications meet.
constexpr int reason_timeout = 4;
constexpr int reason_no_listener = 8;
constexpr int reason_consumer = 28;
// The status of an answer to a datagram service's look-up.
constexpr int datagram_no_listener = 1;

std::string describe_rejection(int status, const std::string& peer) {
  switch (status) {
    // iWARP has only an errno, and its drivers differ in which they give for what.
    case -ECONNREFUSED:
    case -ECONNRESET: return support::format("{} rejected the connection, or nobody listens there", peer);
    case reason_no_listener: return support::format("nobody listens at {}", peer);
    case reason_consumer: return support::format("{} rejected the connection", peer);
    case reason_timeout: return support::format("{} gave up the connection", peer);
    default: return support::format("{} refused the connection for reason {}", peer, status);
  }
}

}  // namespace

void detail::throw_cm_failure(int code, std::string_view action, std::string_view hint) {
  const Failure failure(code);
  throw failure.error(nullptr, action, failure.has_detail() || hint.empty() ? Problem() : Problem(hint));
}

std::string detail::describe_failure(const rdma_cm_event& event, std::string detail) {
  const auto peer = [&] { return to_string(SocketAddress(rdma_get_peer_addr(event.id))); };
  const auto explained = [&](const std::string& what, std::string_view hint) {
    return support::format("{}: {}", what, detail.empty() ? hint : detail);
  };
  switch (abi::type_of(event)) {
    case RDMA_CM_EVENT_ADDR_ERROR:
      return explained("cannot resolve the address",
                       "no RDMA device reaches it, or its host does not answer");
    case RDMA_CM_EVENT_ROUTE_ERROR:
      return explained("cannot resolve a route to " + peer(), "no path was found");
    case RDMA_CM_EVENT_CONNECT_ERROR:
      return explained("cannot connect to " + peer(), "the QP could not be set up");
    case RDMA_CM_EVENT_REJECTED:
      return describe_rejection(event.status, peer()) + (detail.empty() ? "" : ": " + detail);
    case RDMA_CM_EVENT_UNREACHABLE:
      if (event.status <= 0) return explained("cannot reach " + peer(), "it does not answer");
      return describe_rejection(event.status == datagram_no_listener ? reason_no_listener : reason_consumer,
                                peer());
    case RDMA_CM_EVENT_MULTICAST_ERROR: return explained("the multicast group is lost", "join it again");
    case RDMA_CM_EVENT_ADDRINFO_ERROR:
      return explained("cannot resolve the service", "the subnet administrator does not know it");
    case RDMA_CM_EVENT_DEVICE_REMOVAL: return "the device was removed";
    default: return {};
  }
}

void CmEvent::check() const {
  if (failure.empty()) return;
  if (type == CmEventType::rejected || (type == CmEventType::unreachable && status > 0)) {
    throw Rejected(failure, status, private_data());
  }
  // librdmacm leaves out the sign of this one's errno.
  if (type == CmEventType::addrinfo_error && status > 0) throw Error(status, failure);
  throw Error(status < 0 ? -status : type == CmEventType::device_removal ? ENODEV : ECONNABORTED, failure);
}

}  // namespace verbsmith
