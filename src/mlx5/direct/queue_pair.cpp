// How a QP comes onto the direct data path, follows its state, and leaves it.
#include <cstdlib>

#include "mlx5/direct/states.hpp"
#include "mlx5/library.hpp"
#include "rules/rules.hpp"

namespace verbsmith::detail::direct {
namespace {

template <typename Request>
int post_to_qp_stand_in(ibv_qp* stand_in, Request* request, Request** refused) {
  return static_cast<Qp*>(stand_in->qp_context)->post(request, refused);
}

constinit ibv_context context_of_qps{
    .ops = {.post_send = post_to_qp_stand_in<ibv_send_wr>, .post_recv = post_to_qp_stand_in<ibv_recv_wr>}};

/// In blocks. No request has both operands and inline data.
std::uint32_t largest_entry(const SendRing& ring) noexcept {
  const std::size_t data = std::max(sizeof(mlx5_wqe_atomic_seg) + sizeof(mlx5_wqe_data_seg),
                                    std::max(ring.max_sge * sizeof(mlx5_wqe_data_seg),
                                             sizeof(mlx5_wqe_inl_data_seg) + ring.max_inline_data));
  const std::size_t size = sizeof(mlx5_wqe_ctrl_seg) + (ring.streams != 0 ? sizeof(mlx5_wqe_av) : 0) +
                           sizeof(mlx5_wqe_raddr_seg) + data;
  return (size + SendRing::block - 1) / SendRing::block;
}

}  // namespace

void refuse_signatures(const char* setting) {
  if (std::getenv(setting) != nullptr)
    throw Error(EOPNOTSUPP,
                format("the direct data path writes no signatures into its entries: unset {}", setting));
}

template <typename Action>
auto Qp::locked(Action action) {
  if (send_cq_ != nullptr && receive_cq_ != nullptr && send_cq_ != receive_cq_) {
    const std::scoped_lock lock(send_cq_->mutex, receive_cq_->mutex);
    return action();
  }
  const std::lock_guard lock((send_cq_ != nullptr ? send_cq_ : receive_cq_)->mutex);
  return action();
}

Qp::Qp(QpResource& resource, const ibv_qp_init_attr_ex& attributes)
    : native_(static_cast<ibv_qp*>(resource.native())),
      send_cq_(resource.is_dc_target ? nullptr : Cq::of(resource, attributes.send_cq)),
      stand_in_{.context = &context_of_qps, .qp_context = this} {
  sends.streams = resource.batches.dc_streams;
  if (native_->qp_type != IBV_QPT_RC && sends.streams == 0 && !resource.is_dc_target) {
    throw Error(EINVAL, format("the direct data path has RC and DC, but no QP of type {}",
                               rules::qp_type_name(native_->qp_type)));
  }
  if (sends.streams == 0) {
    receive_cq_ = Cq::of(resource, attributes.recv_cq);
    if (const auto srq = std::static_pointer_cast<SrqResource>(resource.ancestor(attributes.srq)))
      srq_ = static_cast<Srq*>(srq->bypass.get());
    if (attributes.srq != nullptr && receive_cq_ != (srq_ != nullptr ? &srq_->cq : nullptr))
      throw Error(EINVAL,
                  "a direct CQ takes an SRQ's completions only if create_direct_srq made the SRQ for it");
  }
  if (send_cq_ == nullptr && receive_cq_ == nullptr)
    throw Error(EINVAL, "the QP has no queue that completes in the direct CQ");

  if (!resource.is_dc_target) {
    refuse_signatures("MLX5_QP_SIGNATURE");
    mlx5dv_qp rings{};
    mlx5dv_obj request{.qp = {native_, &rings}};
    check(VERBSMITH_MLX5(native_->context, mlx5dv_init_obj)(&request, MLX5DV_OBJ_QP), native_->context,
          "find the rings of a QP");
    if (send_cq_ != nullptr) take_sends(rings, attributes);
    if (receive_cq_ != nullptr && srq_ == nullptr) take_receives(rings);
  }
  locked([&] { join_cqs(); });
}

Qp::~Qp() {
  locked([&] { leave_cqs(); });
}

void Qp::take_sends(const mlx5dv_qp& rings, const ibv_qp_init_attr_ex& attributes) {
  slots_.resize(rings.sq.wqe_cnt);
  sends.buffer = static_cast<std::byte*>(rings.sq.buf);
  sends.slots = slots_.data();
  sends.record = &rings.dbrec[MLX5_SND_DBR];
  sends.doorbell = static_cast<std::byte*>(rings.bf.reg);
  sends.doorbell_size = rings.bf.size;
  sends.block_mask = rings.sq.wqe_cnt - 1;
  sends.byte_mask = rings.sq.wqe_cnt * SendRing::block - 1;
  sends.max_sge = attributes.cap.max_send_sge;
  sends.max_inline_data = attributes.cap.max_inline_data;
  sends.qp_number = native_->qp_num;
  sends.common_flags = attributes.sq_sig_all != 0 ? MLX5_WQE_CTRL_CQ_UPDATE : 0;
  // libmlx5 sizes the ring for the operations that the QP was created with, which may be fewer than ours.
  send_depth_ = std::min(attributes.cap.max_send_wr, rings.sq.wqe_cnt / largest_entry(sends));
  if (send_depth_ == 0 && attributes.cap.max_send_wr != 0) {
    throw Error(EINVAL,
                "the QP's send queue is too small for the direct data path: raise max_send_wr, or add "
                "write to its operations");
  }
  for_sends_.make(*send_cq_, send_depth_, "the send queue");
}

void Qp::take_receives(const mlx5dv_qp& rings) {
  ids_.resize(rings.rq.wqe_cnt);
  receives.buffer = static_cast<std::byte*>(rings.rq.buf);
  receives.ids = ids_.data();
  receives.record = &rings.dbrec[MLX5_RCV_DBR];
  receives.stride = rings.rq.stride;
  receives.max_sge = rings.rq.stride / sizeof(mlx5_wqe_data_seg);
  receives.mask = rings.rq.wqe_cnt - 1;
  for_receives_.make(*receive_cq_, rings.rq.wqe_cnt, "the receive queue");
}

void Qp::join_cqs() {
  joined_as_ = native_->qp_num;
  if (joined_as_ == 0) return;
  const Rings rings{joined_as_, &sends, srq_ != nullptr ? srq_ : &receives};
  for (Cq* cq : {send_cq_, receive_cq_}) {
    if (cq != nullptr) cq->add(rings);
  }
}

void Qp::leave_cqs() noexcept {
  for (Cq* cq : {send_cq_, receive_cq_}) {
    if (cq != nullptr && joined_as_ != 0) cq->remove(joined_as_);
  }
  joined_as_ = 0;
}

void Qp::follow_state() {
  locked([&] {
    if (native_->state == IBV_QPS_RESET) {
      leave_cqs();
      // libmlx5 has cleared the doorbell record.
      sends.written = sends.rung = {};
      sends.completed = sends.depth = 0;
      receives.posted = receives.completed = receives.depth = 0;
    }
    if (joined_as_ == 0) join_cqs();
  });
}

void Qp::open_rings() noexcept {
  if (native_->state >= IBV_QPS_INIT) receives.depth = ids_.size();
  if (native_->state >= IBV_QPS_RTS) sends.depth = send_depth_;
}

int Qp::destroy(const std::function<int()>& destroy_qp) noexcept {
  return locked([&] {
    const int result = destroy_qp();
    if (result == 0) leave_cqs();
    return result;
  });
}

}  // namespace verbsmith::detail::direct
