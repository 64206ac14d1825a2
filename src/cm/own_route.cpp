// A QP whose route is to differ from the connection manager's. No route can change once a QP is ready, so the
// id hides such a QP from librdmacm for the handshake, and takes it through its states by itself.
#include <algorithm>

#include "cm/ece.hpp"
#include "cm/state.hpp"

namespace verbsmith::detail {

void IdState::make_qp_ready(std::uint8_t responder_resources, std::uint8_t initiator_depth) {
  const ibv_device_attr limits = qp.context().query_device();
  const auto depth = [](std::uint8_t wanted, std::uint8_t offered, int limit) -> std::uint8_t {
    return wanted == ConnectionParameters::most ? std::min<int>(offered, limit) : wanted;
  };
  // INIT once more, for the access rights that the peer's terms call for.
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = 0;
    if (cm().init_qp_attr(native, &attributes, &mask) != 0) {
      const int code = errno;
      throw_if_withdrawn();
      throw_cm_failure(code, "get the attributes of the connection's QP");
    }
    ibv_ah_attr& route = attributes.ah_attr;
    route.grh.traffic_class = route_changes->traffic_class.value_or(route.grh.traffic_class);
    route.sl = route_changes->service_level.value_or(route.sl);
    attributes.max_dest_rd_atomic =
        depth(responder_resources, attributes.max_dest_rd_atomic, limits.max_qp_rd_atom);
    attributes.max_rd_atomic = depth(initiator_depth, attributes.max_rd_atomic, limits.max_qp_init_rd_atom);
    // Old kernels add bits of their own, which they then refuse.
    qp.modify(attributes, mask & ((IBV_QP_DEST_QPN << 1) - 1));
  }
}

void IdState::show_qp() {
  const std::lock_guard events_lock(channel->mutex);
  native->qp = qp.native();
}

void IdState::follow_answer(CmEvent& event) {
  const Lock lock(mutex);
  if (!hides_qp() || (event.type != CmEventType::connect_response && event.type != CmEventType::rejected))
    return;
  if (event.type == CmEventType::connect_response) {
    try {
      if (!has_own_ece) take_accepted_ece(native, qp.native());
      make_qp_ready(ConnectionParameters::most, ConnectionParameters::most);
      check_cm(cm().establish(native), "confirm the connection");
      event.type = CmEventType::established;
    } catch (const Error& error) {
      event.type = CmEventType::connect_error;
      event.status = -error.code().value();
      event.failure = error.what();
      cm().reject(native, nullptr, 0);
    }
  }
  if (event.type != CmEventType::established) {
    ibv_qp_attr flushed{.qp_state = IBV_QPS_ERR};
    verbs().modify_qp(qp.native(), &flushed, IBV_QP_STATE);
    driver::get().take_failure_detail();
  }
  show_qp();
}

}  // namespace verbsmith::detail
