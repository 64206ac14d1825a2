#include "verbsmith/mlx5/queues.hpp"

#include <algorithm>

#include "mlx5/library.hpp"
#include "mlx5/requests.hpp"
#include "verbs/creators.hpp"
#include "verbsmith/mlx5/batch.hpp"

namespace verbsmith::mlx5 {

using namespace detail;

namespace {

/// A QP's mlx5 attributes, with zeros for those that `comp_mask` leaves out.
struct QpWishes {
  explicit QpWishes(const mlx5dv_qp_init_attr& given) {
    const auto asks = [&](std::uint64_t bit) { return (given.comp_mask & bit) != 0; };
    if (asks(MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS)) features = QpFeatures{given.create_flags};
    if (asks(MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS)) requests = Requests{given.send_ops_flags};
    has_streams = asks(MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS);
    if (has_streams) streams = given.dc_init_attr.dci_streams;
    is_target = asks(MLX5DV_QP_INIT_ATTR_MASK_DC) && given.dc_init_attr.dc_type == MLX5DV_DCTYPE_DCT;
    is_initiator = asks(MLX5DV_QP_INIT_ATTR_MASK_DC) && given.dc_init_attr.dc_type == MLX5DV_DCTYPE_DCI;
  }

  QpFeatures features = QpFeatures::none;
  Requests requests = Requests::none;
  mlx5dv_dci_streams streams{};
  bool has_streams;
  bool is_target;
  bool is_initiator;
};

Problem requests_problem(const Context& context, ibv_qp_type type, const QpWishes& wishes) {
  Requests allowed = Requests::raw;
  if (type == IBV_QPT_RC) allowed |= key_requests;
  if (type == IBV_QPT_RC || wishes.is_initiator) allowed |= Requests::copy;
  if (const Requests beyond = wishes.requests & ~allowed; beyond != Requests::none)
    return format("a QP of this type cannot do {}", to_string(beyond));
  if (has(wishes.requests, Requests::copy) &&
      query_device(context, Capabilities::copy_length).max_wr_memcpy_length == 0)
    return "the device cannot copy, or the context lacks DevX";
  return std::nullopt;
}

Problem wishes_problem(const Context& context, const ibv_qp_init_attr_ex& attributes,
                       const QpWishes& wishes) {
  if ((attributes.qp_type == IBV_QPT_DRIVER) != (wishes.is_target || wishes.is_initiator))
    return "a DC QP needs both the type DRIVER and DC attributes that say DCI or DCT";
  if (wishes.is_target && attributes.srq == nullptr) return "a DC target needs an SRQ";
  if (wishes.is_target && attributes.comp_mask != IBV_QP_INIT_ATTR_PD)
    return "a DC target takes only IBV_QP_INIT_ATTR_PD in comp_mask";
  if (has(wishes.features, QpFeatures::scatter_to_cq | QpFeatures::no_scatter_to_cq))
    return "scattering to the CQ cannot be both allowed and disabled";
  const mlx5dv_dci_streams_caps limit = query_device(context, Capabilities::dc_streams).dci_streams_caps;
  if (wishes.streams.log_num_concurent > limit.max_log_num_concurent ||
      wishes.streams.log_num_errored > limit.max_log_num_errored) {
    return format("it asks for 2^{} streams of which 2^{} may fail, but the limits are 2^{} and 2^{}",
                  unsigned{wishes.streams.log_num_concurent}, unsigned{wishes.streams.log_num_errored},
                  unsigned{limit.max_log_num_concurent}, unsigned{limit.max_log_num_errored});
  }
  if (Problem problem = requests_problem(context, attributes.qp_type, wishes)) return problem;
  if (has(wishes.features, QpFeatures::out_of_order) &&
      query_device(context, Capabilities::out_of_order_receives).comp_mask == 0)
    return "the device or this libmlx5 cannot place data out of order";
  if (has(wishes.features, QpFeatures::packet_credits) &&
      (query_device(context, Capabilities::none).flags & MLX5DV_CONTEXT_FLAGS_PACKET_BASED_CREDIT_MODE) == 0)
    return "the device has no packet-based credits";
  return std::nullopt;
}

void note_wishes(QpResource& state, const ibv_qp_init_attr_ex& granted, const QpWishes& wishes) {
  state.is_dc_target = wishes.is_target;
  if (has(wishes.features, QpFeatures::scatter_to_cq)) state.scatters_answers = true;
  BatchState& batches = state.batches;
  batches.direct_operations = to_native(wishes.requests);
  batches.max_inline_data = granted.cap.max_inline_data;
  // Its attributes say how many streams run at once, and do not limit their ids.
  if (wishes.is_initiator) batches.dc_streams = wishes.has_streams ? UINT16_MAX + 1 : 1;
  if (ibv_qp_ex* extended = state.extended.value_or(nullptr)) {
    batches.direct_verbs = VERBSMITH_MLX5(nullptr, mlx5dv_qp_ex_from_ibv_qp_ex)(extended);
    batches.set_dc_address = batches.direct_verbs->wr_set_dc_addr_stream;
  }
}

Problem cq_extras_problem(const Context& context, const mlx5dv_cq_init_attr& extras) {
  const auto asks = [&](std::uint64_t bit) { return (extras.comp_mask & bit) != 0; };
  const bool has_size = asks(MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE);
  if (has_size && extras.cqe_size != 64 && extras.cqe_size != 128)
    return format("an entry has 64 or 128 bytes, not {}", extras.cqe_size);
  const mlx5dv_context device = query_device(context, Capabilities::cqe_compression);
  if (asks(MLX5DV_CQ_INIT_ATTR_MASK_FLAGS) && (extras.flags & MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD) != 0) {
    if ((device.flags & MLX5DV_CONTEXT_FLAGS_CQE_128B_PAD) == 0) return "the device cannot pad entries";
    if (!has_size || extras.cqe_size != 128) return "only entries of 128 bytes can be padded";
  }
  if (asks(MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE) &&
      (extras.cqe_comp_res_format & device.cqe_comp_caps.supported_format) == 0)
    return format("the device lacks the compression {}", to_string(Compression{extras.cqe_comp_res_format}));
  return std::nullopt;
}

/// `extras` must outlive the result.
CqCreator cq_creator(const Context& context, const mlx5dv_cq_init_attr* extras) {
  const auto create = VERBSMITH_MLX5(live(context), mlx5dv_create_cq);
  return {.create =
              [&context, create, extras](ibv_cq_init_attr_ex& attributes) {
                return create(context.native(), &attributes, const_cast<mlx5dv_cq_init_attr*>(extras));
              },
          .explain = [&context, extras] { return extras ? cq_extras_problem(context, *extras) : Problem(); }};
}

Problem striding_problem(const Context& context, const Striding& wanted) {
  const mlx5dv_striding_rq_caps limits = query_device(context, Capabilities::striding_rq).striding_rq_caps;
  if (limits.supported_qpts == 0) return "the device has no striding receive queues";
  const auto outside = [](const char* name, std::uint32_t value, std::uint32_t least, std::uint32_t most) {
    if (value >= least && value <= most) return Problem();
    return Problem(format("{} is {}, but must be {} to {}", name, value, least, most));
  };
  const Problem problem =
      outside("log_stride_bytes", wanted.log_stride_bytes, limits.min_single_stride_log_num_of_bytes,
              limits.max_single_stride_log_num_of_bytes);
  return problem ? problem
                 : outside("log_strides", wanted.log_strides, limits.min_single_wqe_log_num_of_strides,
                           limits.max_single_wqe_log_num_of_strides);
}

}  // namespace

QueuePair create_qp(const Context& context, ibv_qp_init_attr_ex& attributes,
                    const mlx5dv_qp_init_attr* extras, Parents parents) {
  const auto create = VERBSMITH_MLX5(live(context), mlx5dv_create_qp);
  const mlx5dv_qp_init_attr given = extras != nullptr ? *extras : mlx5dv_qp_init_attr{};
  const QpWishes wishes(given);
  // libmlx5 would crash at its first request.
  if (wishes.is_initiator && attributes.cap.max_send_wr == 0)
    throw Error(EINVAL, "a DC initiator needs a max_send_wr of at least 1");

  QpCreator creator{.create =
                        [&](ibv_qp_init_attr_ex& wanted, bool without_scatter) {
                          mlx5dv_qp_init_attr own = given;
                          if (without_scatter) {
                            own.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
                            own.create_flags = to_native(wishes.features | QpFeatures::no_scatter_to_cq);
                          }
                          errno = EINVAL;  // some refusals leave it alone
                          // Without attributes of its own, libmlx5 would follow a null pointer for the type
                          // DRIVER.
                          const bool has_own =
                              extras != nullptr || without_scatter || wanted.qp_type == IBV_QPT_DRIVER;
                          return create(context.native(), &wanted, has_own ? &own : nullptr);
                        },
                    .prepare = [&](QpResource& state) { note_wishes(state, attributes, wishes); },
                    .explain = [&] { return wishes_problem(context, attributes, wishes); }};
  if (has(wishes.features, QpFeatures::scatter_to_cq)) {
    creator.scatters = true;
  } else if (has(wishes.features, QpFeatures::no_scatter_to_cq) || wishes.is_initiator) {
    creator.scatters = false;
  }
  if (wishes.is_target || wishes.is_initiator) creator.type_name = wishes.is_target ? "DCT" : "DCI";
  return create_qp_with(creator, context, attributes, std::move(parents));
}

QueuePair create_qp(const ProtectionDomain& pd, const QpOptions& options, const QpExtras& extras) {
  VERBSMITH_MLX5(live(pd)->context, mlx5dv_create_qp);
  QpPlan plan = plan_qp(pd, options);
  if ((extras.requests & key_requests) != Requests::none) {
    std::uint32_t& room = plan.attributes.cap.max_inline_data;
    room = std::max(room, inline_bytes_for(extras.max_key_entries + 1));
  }
  const mlx5dv_qp_init_attr own = with_extras({}, extras.features, extras.requests, plan.attributes);
  return create_qp(pd.context(), plan.attributes, &own, std::move(plan.parents));
}

ExtendedCompletionQueue create_cq(const Context& context, const ExtendedCqOptions& options,
                                  const CqExtras& extras) {
  mlx5dv_cq_init_attr own{};
  if (extras.compression) {
    own.comp_mask |= MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE;
    own.cqe_comp_res_format = to_native(*extras.compression);
  }
  if (extras.padded) {
    own.comp_mask |= MLX5DV_CQ_INIT_ATTR_MASK_FLAGS;
    own.flags = MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD;
  }
  if (extras.entry_size) {
    own.comp_mask |= MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE;
    own.cqe_size = *extras.entry_size;
  }
  return create_cq_with(cq_creator(context, &own), context, options);
}

ExtendedCompletionQueue create_cq(const Context& context, const ibv_cq_init_attr_ex& attributes,
                                  const mlx5dv_cq_init_attr* extras, Parents parents) {
  return create_cq_with(cq_creator(context, extras), context, attributes, std::move(parents));
}

WorkQueue create_work_queue(const ProtectionDomain& pd, const WorkQueueOptions& options,
                            const WorkQueueExtras& extras) {
  const auto create = VERBSMITH_MLX5(live(pd)->context, mlx5dv_create_wq);
  const Context context = pd.context();
  mlx5dv_wq_init_attr own{};
  if (const auto& striding = extras.striding) {
    own = {MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ,
           {striding->log_stride_bytes, striding->log_strides, striding->two_byte_shift}};
  }
  ibv_wq_init_attr attributes = plan_work_queue(pd, options);
  return create_work_queue_with(
      {.create = [&](ibv_wq_init_attr& wanted) { return create(context.native(), &wanted, &own); },
       .explain = [&] { return extras.striding ? striding_problem(context, *extras.striding) : Problem(); }},
      context, attributes, {pd, options.cq});
}

LagPort query_lag_port(const QueuePair& qp) {
  ibv_context* context = live(qp)->context;
  LagPort port;
  check(VERBSMITH_MLX5(context, mlx5dv_query_qp_lag_port)(qp.native(), &port.configured, &port.active),
        context, format("query the LAG port of QP {}", qp.number()));
  return port;
}

void set_lag_port(const QueuePair& qp, std::uint8_t port) {
  ibv_context* context = live(qp)->context;
  const int result = VERBSMITH_MLX5(context, mlx5dv_modify_qp_lag_port)(qp.native(), port);
  if (result == 0) return;
  const Failure failure(result);
  throw failure.explained(context, format("set the LAG port of QP {}", qp.number()), [&]() -> Problem {
    const unsigned ports = query_device(qp.context(), Capabilities::lag_ports).num_lag_ports;
    if (ports == 0 || (port >= 1 && port <= ports)) return std::nullopt;
    return format("the port is {}, but must be 1 to {}", unsigned{port}, ports);
  });
}

void set_udp_source_port(const QueuePair& qp, std::uint16_t port) {
  ibv_context* context = live(qp)->context;
  const int result = VERBSMITH_MLX5(context, mlx5dv_modify_qp_udp_sport)(qp.native(), port);
  if (result == 0) return;
  const Failure failure(result);
  const bool fits = (qp.type() == QpType::rc || qp.type() == QpType::uc) && qp.native()->state == IBV_QPS_RTS;
  throw failure.error(context, format("set the UDP source port of QP {}", qp.number()),
                      fits ? Problem() : Problem("it takes an RC or UC QP in RTS"));
}

void share_congestion_control(const AddressHandle& route, std::uint32_t qp_num) {
  ibv_context* context = live(route)->context;
  check(VERBSMITH_MLX5(context, mlx5dv_map_ah_to_qp)(route.native(), qp_num), context,
        format("map an address handle to QP {}", qp_num));
}

int cancel_sends(const QueuePair& qp, std::uint64_t id) {
  ibv_context* context = live(qp)->context;
  const auto cancel = VERBSMITH_MLX5(context, mlx5dv_qp_cancel_posted_send_wrs);
  const int result = cancel(direct_state(qp).direct_verbs, id);
  if (result >= 0) return result;
  const Failure failure(-result);
  throw failure.explained(context, format("cancel sends of QP {}", qp.number()), [&] {
    return qp.state() == QpState::sqd ? Problem() : Problem("the QP must be in SQD");
  });
}

}  // namespace verbsmith::mlx5
