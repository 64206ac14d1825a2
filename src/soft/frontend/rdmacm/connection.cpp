// The calls that make, refuse and end a connection.
#include <algorithm>
#include <cstring>

#include "soft/frontend/rdmacm/events.hpp"
#include "soft/frontend/rdmacm/queue_pairs.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft::cm {
namespace {

constexpr rdma_conn_param default_terms{
    .responder_resources = RDMA_MAX_RESP_RES,
    .initiator_depth = RDMA_MAX_INIT_DEPTH,
    .retry_count = 7,
    .rnr_retry_count = 7,
};

PrivateData padded(const void* data, std::size_t size, std::size_t room, const char* message) {
  PrivateData result{};
  if (data == nullptr) return result;
  if (size > room)
    refuse(EINVAL, "{} bytes of private data do not fit: {} has room for {}", size, message, room);
  std::memcpy(result.data(), data, size);
  return result;
}

/// The largest value of the field asks for as much as the device and the peer allow.
std::uint8_t read_depth(const char* field, std::uint8_t asked, int device_limit, int peer_limit) {
  if (asked == RDMA_MAX_RESP_RES) return std::min(device_limit, peer_limit);
  if (asked > device_limit) refuse(EINVAL, "{} is {}; the device's limit is {}", field, asked, device_limit);
  return asked;
}

Offer make_offer(const Id& id, const rdma_conn_param& terms) {
  const ibv_device_attr& limits = id.device().limits;
  Offer offer = id.handshake.own();
  offer.qp_num = id.qp != nullptr ? id.qp->qp_num : terms.qp_num;
  offer.qp_type = id.qp != nullptr ? id.qp->qp_type : id.qp_type;
  offer.srq = id.qp != nullptr ? id.qp->srq != nullptr : terms.srq != 0;
  offer.mtu = id.path.mtu;
  if (id.is_datagram()) return offer;
  offer.responder_resources =
      read_depth("responder_resources", terms.responder_resources, limits.max_qp_rd_atom,
                 id.handshake.is_passive() ? id.handshake.peer().initiator_depth : UINT8_MAX);
  offer.initiator_depth =
      read_depth("initiator_depth", terms.initiator_depth, limits.max_qp_init_rd_atom,
                 id.handshake.is_passive() ? id.handshake.peer().responder_resources : UINT8_MAX);
  offer.flow_control = terms.flow_control != 0;
  offer.retry_count = id.handshake.is_passive() ? 0 : std::min(terms.retry_count, default_terms.retry_count);
  offer.rnr_retry_count = std::min(terms.rnr_retry_count, default_terms.rnr_retry_count);
  return offer;
}

int reject_for(Reason reason, rdma_cm_id* handle, const void* data, std::uint8_t size) {
  return with_id("rdma_reject", handle, [&](Id& id) {
    id.require({State::requested, State::replied}, "reject");
    const auto room = id.is_datagram() ? private_room::datagram_reply : private_room::reject;
    id.handshake.reject(reason, padded(data, size, room, "a rejection"));
  });
}

void require_external_qp(const Id& id, const char* call) {
  if (id.qp != nullptr) refuse(EINVAL, "{} is for an id whose QP the application manages", call);
}

}  // namespace

int connect(rdma_cm_id* handle, rdma_conn_param* given) {
  return start_and_complete("rdma_connect", handle, [&](Id& id) {
    id.require({State::route_resolved}, "connect");
    const rdma_conn_param& terms = given != nullptr ? *given : default_terms;
    const auto room = id.is_datagram() ? private_room::datagram_request : private_room::request;
    Message request{
        .kind = Message::Kind::request,
        .offer = make_offer(id, terms),
        .source = id.source,
        .destination = id.destination,
        .private_data = padded(terms.private_data, terms.private_data_len, room, "a request"),
    };
    RequestPath{id.path.traffic_class, id.path.packet_life_time}.add_to(request);
    id.handshake.connect(request);
  });
}

int accept(rdma_cm_id* handle, rdma_conn_param* given) {
  const int result = with_id("rdma_accept", handle, [&](Id& id) {
    id.require({State::requested}, "accept");
    const rdma_conn_param& terms = given != nullptr ? *given : default_terms;
    const auto room = id.is_datagram() ? private_room::datagram_reply : private_room::reply;
    const Offer offer = make_offer(id, terms);
    const PrivateData data = padded(terms.private_data, terms.private_data_len, room, "a reply");
    id.handshake.set_terms(offer);
    if (id.qp != nullptr && !id.is_datagram()) make_qp_ready(id);
    id.handshake.accept(data);
  });
  return result != 0 || handle->qp_type == IBV_QPT_UD ? result : complete("rdma_accept", handle);
}

int reject(rdma_cm_id* handle, const void* data, std::uint8_t size) {
  return reject_for(Reason::consumer, handle, data, size);
}

int reject_ece(rdma_cm_id* handle, const void* data, std::uint8_t size) {
  return reject_for(Reason::vendor_option, handle, data, size);
}

int establish(rdma_cm_id* handle) {
  return with_id("rdma_establish", handle, [](Id& id) {
    require_external_qp(id, "rdma_establish");
    id.require({State::replied}, "be established");
    id.handshake.confirm();
  });
}

int notify(rdma_cm_id* handle, ibv_event_type event) {
  return with_id("rdma_notify", handle, [&](Id& id) {
    if (event != IBV_EVENT_COMM_EST)
      refuse(EINVAL, "only IBV_EVENT_COMM_EST concerns the connection manager");
    if (id.state() == State::established) refuse(EISCONN, "the connection is established already");
    id.require({State::accepted}, "be established");
    id.handshake.note_established();
  });
}

int disconnect(rdma_cm_id* handle) {
  bool has_event = false;
  const int result = with_id("rdma_disconnect", handle, [&](Id& id) {
    if (id.is_datagram()) refuse(EINVAL, "a datagram id has no connection to end");
    id.require({State::connecting, State::replied, State::requested, State::accepted, State::established,
                State::disconnecting, State::finished},
               "disconnect");
    fail_qp(id);
    id.handshake.disconnect();
    has_event = !id.queue->empty();
  });
  return has_event ? complete("rdma_disconnect", handle) : result;
}

int set_local_ece(rdma_cm_id* handle, ibv_ece* ece) {
  return with_id("rdma_set_local_ece", handle, [&](Id& id) {
    require_external_qp(id, "rdma_set_local_ece");
    if (ece == nullptr || ece->vendor_id == 0 || ece->comp_mask != 0) {
      refuse(EINVAL, "the ECE options need a vendor id, and a comp_mask of 0");
    }
    id.handshake.set_ece(ece->vendor_id, ece->options);
  });
}

int get_remote_ece(rdma_cm_id* handle, ibv_ece* ece) {
  return with_id("rdma_get_remote_ece", handle, [&](const Id& id) {
    require_external_qp(id, "rdma_get_remote_ece");
    if (ece == nullptr) refuse(EINVAL, "the place for the ECE options is null");
    *ece = {.vendor_id = id.handshake.peer().ece_vendor, .options = id.handshake.peer().ece_options};
  });
}

}  // namespace verbsmith::soft::cm
