#include "verbsmith/mlx5/dc.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "mlx5/requests.hpp"
#include "verbs/creators.hpp"

namespace verbsmith::mlx5 {

using namespace detail;

namespace {

/// A DC QP has no peer, but its route gives the port and the GID that it sends from.
template <typename Options>
ibv_qp_attr dc_settings(const QueuePair& qp, const Options& options) {
  const QpAddress own = qp.address(options.source);
  return {.path_mtu = static_cast<ibv_mtu>(options.mtu.value_or(own.mtu)),
          .sq_psn = own.psn,
          .ah_attr = qp.context().route_to(own.gid, own.lid, options.source),
          .pkey_index = options.pkey_index,
          .port_num = options.source.port};
}

void bring_up(const QueuePair& qp, mlx5dv_dc_type type, ibv_qp_attr settings) {
  for (const QpState state : {QpState::init, QpState::rtr, QpState::rts}) {
    settings.qp_state = static_cast<ibv_qp_state>(state);
    int mask = required_dc_attributes(type, state);
    if (state == QpState::rtr) mask |= IBV_QP_AV;  // on RoCE, an initiator has its source from there
    if (mask != 0) qp.modify(settings, mask);
  }
}

std::uint8_t log_of_streams(std::uint32_t count, const char* name) {
  if (!std::has_single_bit(count))
    throw Error(EINVAL, format("the {} of a DC initiator must be a power of two, not {}", name, count));
  return std::countr_zero(count);
}

}  // namespace

DcAddress::Bytes DcAddress::to_bytes() const noexcept {
  Bytes bytes;
  std::ranges::copy(qp.to_bytes(), bytes.begin());
  const std::uint64_t big_endian = htobe64(key);
  std::memcpy(&bytes[sizeof(QpAddress::Bytes)], &big_endian, sizeof big_endian);
  return bytes;
}

DcAddress DcAddress::from_bytes(std::span<const std::byte> bytes) {
  if (bytes.size() < sizeof(Bytes)) {
    throw Error(EINVAL, format("a DC target's address takes {} bytes, but only {} were given", sizeof(Bytes),
                               bytes.size()));
  }
  std::uint64_t big_endian = 0;
  std::memcpy(&big_endian, &bytes[sizeof(QpAddress::Bytes)], sizeof big_endian);
  return {QpAddress::from_bytes(bytes), be64toh(big_endian)};
}

int required_dc_attributes(mlx5dv_dc_type type, QpState state) noexcept {
  const bool is_target = type == MLX5DV_DCTYPE_DCT;
  switch (state) {
    case QpState::init:
      return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_target ? IBV_QP_ACCESS_FLAGS : 0);
    case QpState::rtr:
      return IBV_QP_STATE | IBV_QP_PATH_MTU | (is_target ? IBV_QP_AV | IBV_QP_MIN_RNR_TIMER : 0);
    case QpState::rts:
      return is_target ? 0
                       : IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                             IBV_QP_MAX_QP_RD_ATOMIC;
    case QpState::reset:
    case QpState::error: return is_target ? 0 : IBV_QP_STATE;
    default: return 0;
  }
}

DcTarget create_dc_target(const ProtectionDomain& pd, const DcTargetOptions& options) {
  VERBSMITH_MLX5(live(pd)->context, mlx5dv_create_qp);
  const Context context = pd.context();
  const SharedReceiveQueue srq = options.srq ? options.srq : pd.create_srq({.max_wr = 64});
  const CompletionQueue cq =
      options.cq ? options.cq : context.create_cq(static_cast<int>(srq.query().max_wr));
  QpPlan plan = plan_qp(pd, {.type = QpType::driver,
                             .send_cq = cq,
                             .recv_cq = cq,
                             .srq = srq,
                             .capacity = {.max_send_wr = 0, .max_send_sge = 0},
                             .user_context = options.user_context});
  mlx5dv_qp_init_attr own{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC};
  own.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCT;
  own.dc_init_attr.dct_access_key = options.key;
  own = with_extras(own, options.features, Requests::none, plan.attributes);
  DcTarget target(create_qp(context, plan.attributes, &own, std::move(plan.parents)));

  ibv_qp_attr settings = dc_settings(target, options);
  const bool has_atomics = context.query_device().atomic_cap != IBV_ATOMIC_NONE;
  settings.qp_access_flags =
      to_native(has_atomics ? options.access : options.access & ~Access::remote_atomic);
  settings.min_rnr_timer = options.min_rnr_timer;
  bring_up(target, MLX5DV_DCTYPE_DCT, settings);

  // Only now does it have a number.
  target.address_ = {target.QueuePair::address(options.source), options.key};
  target.address_.qp.psn = 0;
  target.address_.qp.mtu = static_cast<Mtu>(settings.path_mtu);
  return target;
}

DcInitiator create_dc_initiator(const ProtectionDomain& pd, const DcInitiatorOptions& options) {
  VERBSMITH_MLX5(live(pd)->context, mlx5dv_create_qp);
  mlx5dv_qp_init_attr own{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC};
  own.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI;
  own.dc_init_attr.dci_streams = {log_of_streams(options.streams, "streams"),
                                  log_of_streams(options.max_failed_streams, "max_failed_streams")};
  if (options.streams > 1 || options.max_failed_streams > 1)
    own.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS;

  // Planned as the one other type that has no receive queue, so that no CQ is made for that.
  QpPlan plan = plan_qp(pd, {.type = QpType::xrc_send,
                             .send_cq = options.cq,
                             .capacity = options.capacity,
                             .signal_all = options.signal_all,
                             .operations = options.operations,
                             .user_context = options.user_context});
  plan.attributes.qp_type = IBV_QPT_DRIVER;
  plan.attributes.recv_cq = plan.attributes.send_cq;
  plan.attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  own = with_extras(own, options.features, options.requests, plan.attributes);
  DcInitiator initiator(create_qp(pd.context(), plan.attributes, &own, std::move(plan.parents)));

  ibv_qp_attr& settings = initiator.settings_ = dc_settings(initiator, options);
  settings.timeout = options.timeout;
  settings.retry_cnt = options.retry_count;
  settings.rnr_retry = options.rnr_retry;
  settings.max_rd_atomic = options.max_rd_atomic;
  bring_up(initiator, MLX5DV_DCTYPE_DCI, settings);
  return initiator;
}

void DcInitiator::restart() const {
  modify({.state = QpState::reset});
  bring_up(*this, MLX5DV_DCTYPE_DCI, settings_);
}

void reset_stream(const QueuePair& initiator, std::uint16_t stream) {
  ibv_context* context = live(initiator)->context;
  const int result = VERBSMITH_MLX5(context, mlx5dv_dci_stream_id_reset)(initiator.native(), stream);
  if (result == 0) return;
  const Failure failure(result);
  const bool has_streams = Internals::state<QpResource>(initiator).batches.dc_streams > 1;
  const char* problem =
      has_streams ? "that stream may not have failed" : "it is no DC initiator with streams";
  throw failure.error(context, format("reset stream {} of QP {}", stream, initiator.number()), problem);
}

}  // namespace verbsmith::mlx5
