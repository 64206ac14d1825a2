#include "cm/ece.hpp"

#include "cm/state.hpp"

namespace verbsmith::detail {
namespace {

/// False if the call is not supported.
bool was_done(int result, const ibv_qp* qp, std::string_view action) {
  if (result == 0) return true;
  const Failure failure(result);
  if (failure.code() == EOPNOTSUPP) return false;
  throw failure.error(qp->context, action);
}

std::optional<ibv_ece> ece_of(ibv_qp* qp) {
  ibv_ece ece{};
  const bool found = was_done(verbs().query_ece(qp, &ece), qp, "query a QP's ECE options");
  return found && ece.vendor_id != 0 ? std::optional(ece) : std::nullopt;
}

/// A peer that says nothing leaves a server's options as they are, but has accepted none of a client's.
void take_ece(rdma_cm_id* id, ibv_qp* qp, bool is_client) {
  ibv_ece offer{};
  if (!was_done(cm().get_remote_ece(id, &offer), qp, "get the peer's ECE options")) return;
  const std::optional<ibv_ece> own = offer.vendor_id != 0 || is_client ? ece_of(qp) : std::nullopt;
  if (!own) return;
  // Another vendor's bits mean nothing to this device.
  ibv_ece wanted{.vendor_id = own->vendor_id,
                 .options = offer.vendor_id == own->vendor_id ? offer.options : 0};
  was_done(verbs().set_ece(qp, &wanted), qp, "set a QP's ECE options");
}

}  // namespace

void take_offered_ece(rdma_cm_id* id, ibv_qp* qp) { take_ece(id, qp, false); }

void take_accepted_ece(rdma_cm_id* id, ibv_qp* qp) { take_ece(id, qp, true); }

void announce_ece(rdma_cm_id* id, ibv_qp* qp) {
  if (std::optional<ibv_ece> own = ece_of(qp)) {
    was_done(cm().set_local_ece(id, &*own), qp, "set the local ECE options");
  }
}

}  // namespace verbsmith::detail
