// Where the provider says that a new queue lies, and what it is to do.
#include <rdma/mlx5-abi.h>

#include "card/mlx5/completion_queue.hpp"
#include "card/mlx5/queue_pair.hpp"
#include "card/mlx5/session.hpp"

namespace verbsmith::card::mlx5 {
namespace {

constexpr std::uint32_t user_index_mask = 0xffffff;

void add_hash(QpOptions& options, mlx5_ib_create_qp_rss& wanted) {
  refuse_unknown(wanted.flags, 0, "on an RSS QP the driver's flags");
  options.hash = {wanted.rx_hash_function, wanted.rx_key_len, wanted.rx_hash_key, wanted.rx_hash_fields_mask};
}

void make_dynamic(QpOptions& options, const mlx5_ib_create_qp& wanted) {
  const bool is_target = (wanted.flags & MLX5_QP_FLAG_TYPE_DCT) != 0;
  if (is_target == ((wanted.flags & MLX5_QP_FLAG_TYPE_DCI) != 0))
    refuse(EINVAL, "a DC QP is either a DCI or a DCT");
  options.dynamic = {
      .initiates = !is_target, .is_target = is_target, .key = is_target ? wanted.access_key : 0};
  // Each needs only one of the two CQs.
  if (is_target) {
    options.send_cq = options.receive_cq;
    return;
  }
  options.receive_cq = options.send_cq;
  options.srq = nullptr;
  if ((wanted.flags & MLX5_QP_FLAG_DCI_STREAM) == 0) return;
  const auto [log_streams, log_failed] = wanted.dci_streams;
  if (log_streams > max_log_streams || log_failed > max_log_failed_streams) {
    refuse(EINVAL, "a DCI cannot have 2^{} streams, of which 2^{} may fail", log_streams, log_failed);
  }
  options.dynamic.failure = DynamicOptions::Failure::stream;
  options.dynamic.most_failed_streams = (1U << log_failed) - 1;
}

QueuePair::Layout layout_of(const QpOptions& options, const mlx5_ib_create_qp& wanted) {
  QueuePair::Layout layout{.record = wanted.db_addr,
                           .user_index = wanted.uidx & user_index_mask,
                           .scatters_to_completion = (wanted.flags & MLX5_QP_FLAG_SCATTER_CQE) != 0};
  if (options.dynamic.is_target) return layout;
  layout.receives = {wanted.buf_addr, wanted.rq_wqe_count, wanted.rq_wqe_shift};
  layout.sends = {
      options.type == IBV_QPT_RAW_PACKET ? wanted.sq_buf_addr : wanted.buf_addr + layout.receives.size(),
      wanted.sq_wqe_count, MLX5_SEND_WQE_SHIFT};
  return layout;
}

}  // namespace

std::unique_ptr<CardCq> Mlx5Session::create_cq(CqRequest request, Command& command) {
  const auto wanted = command.driver_request<mlx5_ib_create_cq>();
  device().require(wanted.cqe_comp_en == 0, "compressed CQEs");
  refuse_unknown(wanted.flags,
                 MLX5_IB_CREATE_CQ_FLAGS_CQE_128B_PAD | MLX5_IB_CREATE_CQ_FLAGS_UAR_PAGE_INDEX |
                     MLX5_IB_CREATE_CQ_FLAGS_REAL_TIME_TS,
                 "the driver's flags");
  if ((wanted.flags & MLX5_IB_CREATE_CQ_FLAGS_CQE_128B_PAD) != 0 && wanted.cqe_size != 2 * sizeof(mlx5_cqe64))
    refuse(EOPNOTSUPP, "only entries of 128 bytes can be padded");
  auto cq = std::make_unique<CompletionQueue>(
      *this, request,
      CompletionQueue::Layout{wanted.buf_addr, wanted.db_addr, wanted.cqe_size,
                              (wanted.flags & MLX5_IB_CREATE_CQ_FLAGS_REAL_TIME_TS) != 0});
  command.respond_as_driver(mlx5_ib_create_cq_resp{cq->handle()});
  return cq;
}

std::unique_ptr<CardQp> Mlx5Session::create_qp(QpRequest request, Command& command) {
  QpOptions& options = request.options;
  std::unique_ptr<CardQp> qp;
  if (options.table != nullptr || options.type == IBV_QPT_XRC_RECV) {
    auto hash =
        options.table != nullptr ? command.driver_request<mlx5_ib_create_qp_rss>() : mlx5_ib_create_qp_rss{};
    if (options.table != nullptr) add_hash(options, hash);
    qp = std::make_unique<CardQp>(*this, request.user_handle, request.xrc_domain);
    qp->make(options);
  } else {
    const auto wanted = command.driver_request<mlx5_ib_create_qp>();
    constexpr std::uint32_t for_dc = MLX5_QP_FLAG_TYPE_DCT | MLX5_QP_FLAG_TYPE_DCI | MLX5_QP_FLAG_DCI_STREAM;
    // Frames come back to their own port whether or not a QP asks for that.
    constexpr std::uint32_t for_any = MLX5_QP_FLAG_SCATTER_CQE | MLX5_QP_FLAG_ALLOW_SCATTER_CQE |
                                      MLX5_QP_FLAG_BFREG_INDEX | MLX5_QP_FLAG_UAR_PAGE_INDEX |
                                      MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_UC | MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_MC;
    refuse_unknown(wanted.flags, for_any | (options.type == IBV_QPT_DRIVER ? for_dc : 0),
                   "on this QP the driver's flags");
    if (options.type == IBV_QPT_DRIVER) make_dynamic(options, wanted);
    if (options.capacity.max_send_sge > static_cast<std::uint32_t>(device().limits().max_sge))
      options.capacity.max_send_sge = device().limits().max_sge;
    qp = std::make_unique<QueuePair>(*this, request, layout_of(options, wanted));
  }
  command.respond_as_driver(
      options.type == IBV_QPT_RAW_PACKET && options.table == nullptr
          ? mlx5_ib_create_qp_resp{.comp_mask = MLX5_IB_CREATE_QP_RESP_MASK_TISN, .tisn = qp->qp().number()}
          : mlx5_ib_create_qp_resp{});
  return qp;
}

std::unique_ptr<CardSrq> Mlx5Session::create_srq(SrqRequest request, Command& command) {
  const auto wanted = command.driver_request<mlx5_ib_create_srq>();
  refuse_unknown(wanted.flags, 0, "the driver's flags");
  refuse_if(rules::srq_capacity_problem(request.size, device().limits()));
  const unsigned log_size = std::bit_width(std::max(request.size.max_sge, 1U)) + std::countr_zero(Wqe::unit);
  const ReceiveRing ring({wanted.buf_addr, std::bit_ceil(std::uint64_t{request.size.max_wr} + 1), log_size},
                         {wanted.db_addr, 0}, ReceiveRing::Order::linked,
                         request.xrc_domain != nullptr ? wanted.uidx & user_index_mask : EntryId::of_the_qp);
  request.size.max_sge = ring.most_segments();
  auto srq = std::make_unique<SharedReceiveQueue>(*this, request, ring);
  command.respond_as_driver(mlx5_ib_create_srq_resp{srq->number()});
  return srq;
}

std::unique_ptr<CardWq> Mlx5Session::create_wq(WqRequest request, Command& command) {
  const auto wanted = command.driver_request<mlx5_ib_create_wq>();
  refuse_unknown(wanted.flags | wanted.comp_mask, 0, "the driver's flags");
  const ReceiveRing ring({wanted.buf_addr, wanted.rq_wqe_count, wanted.rq_wqe_shift},
                         {wanted.db_addr, MLX5_RCV_DBR}, ReceiveRing::Order::of_a_qp,
                         wanted.user_index & user_index_mask);
  request.depth = ring.count();
  request.entries = ring.most_segments();
  auto wq = std::make_unique<WorkQueue>(*this, request, ring);
  command.respond_as_driver(mlx5_ib_create_wq_resp{});
  return wq;
}

}  // namespace verbsmith::card::mlx5
