#include "soft/engine/decoded_request.hpp"

#include "soft/engine/efa_network.hpp"
#include "soft/engine/qp_posting.hpp"

namespace verbsmith::soft {

void Qp::enqueue_decoded(const DecodedRequest& request) noexcept {
  using Extra = WorkRequest::Extra;
  SendRequest& slot = store_send(request.work);
  // An EFA card has checked the length, by limits of its own.
  if (request.status != IBV_WC_SUCCESS || efa_network::has(*port_)) slot.status = request.status;
  if (type_ == IBV_QPT_DRIVER) sends_.extra<DynamicExtra>(slot).peer = request.peer;
  if (type_ == IBV_QPT_UD) {
    sends_.extra<Route>(slot) = request.peer.route;
  } else if (slot.info().extra == Extra::masked_operands) {
    sends_.extra<MaskedOperands>(slot) = request.masked_operands;
  } else {
    copy_extra(request.work, slot);
  }
  if (engine_.are_posts_watched()) tell_of_post(slot, request.work.entries, request.address_handle);
}

}  // namespace verbsmith::soft
