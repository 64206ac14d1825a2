#include "verbsmith/efa/srd.hpp"

#include <algorithm>

#include "efa/library.hpp"
#include "verbs/creators.hpp"

namespace verbsmith::efa {

using detail::format;
using detail::live;
using detail::Problem;
namespace libefa = detail::libefa;

namespace {

constexpr Operations srd_sends = Operations::send | Operations::send_with_immediate;
constexpr Operations srd_writes = Operations::write | Operations::write_with_immediate;

Operations all_srd_operations(Capabilities offered) {
  Operations result = srd_sends;
  if (has(offered, Capabilities::read)) result |= Operations::read;
  if (has(offered, Capabilities::write)) result |= srd_writes;
  return result;
}

Problem srd_capacity_problem(const ibv_qp_cap& wanted, const DeviceAttributes& device) {
  const auto over = [](const char* name, std::uint32_t value, std::uint32_t limit) -> Problem {
    if (value <= limit) return std::nullopt;
    return format("{} is {}, over the device's limit of {}", name, value, limit);
  };
  for (const Problem& problem : {over("max_send_wr", wanted.max_send_wr, device.max_sq_wr),
                                 over("max_recv_wr", wanted.max_recv_wr, device.max_rq_wr),
                                 over("max_send_sge", wanted.max_send_sge, device.max_sq_sge),
                                 over("max_recv_sge", wanted.max_recv_sge, device.max_rq_sge),
                                 over("max_inline_data", wanted.max_inline_data,
                                      std::max(device.inline_buf_size, device.inline_buf_size_ex))}) {
    if (problem) return problem;
  }
  return std::nullopt;
}

Problem srd_problem(const Context& context, const ibv_qp_init_attr_ex& attributes, const QpInitAttr& own) {
  if (attributes.qp_type != IBV_QPT_DRIVER) return "its qp_type must be IBV_QPT_DRIVER";
  if (own.driver_qp_type != 0) return "its driver_qp_type must be EFADV_QP_DRIVER_TYPE_SRD";
  if (attributes.srq != nullptr) return "EFA has no SRQs";
  const bool is_extended = (attributes.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
  const Operations wanted = is_extended ? Operations{attributes.send_ops_flags} : Operations::none;
  if (const Operations other = wanted & ~all_srd_operations(~Capabilities::none); other != Operations::none)
    return format("SRD has no {}", to_string(other));
  Capabilities needed = Capabilities::none;
  if (has(wanted, Operations::read)) needed |= Capabilities::read;
  if ((wanted & srd_writes) != Operations::none || has(own.flags, SrdFlags::inline_writes))
    needed |= Capabilities::write;
  if (has(own.flags, SrdFlags::unsolicited_writes)) needed |= Capabilities::unsolicited_writes;
  if (Problem problem = libefa::capability_problem(context, needed)) return problem;
  return srd_capacity_problem(attributes.cap, query_device(context));
}

/// An older libefa takes these members for reserved ones, and refuses them as it does any bad input.
void require_new_enough(const ibv_context* context, const QpInitAttr& own) {
  if (own.wr_flags != 0) static_cast<void>(libefa::qp_from_ibv_qp_ex.on(context));
  // Both came later than that function.
  if ((own.flags != SrdFlags::none || own.sl != 0) && libefa::query_mr.find() == nullptr) {
    throw Error(EOPNOTSUPP,
                "the installed libefa has no flags or service levels for a QP: it needs a newer rdma-core");
  }
}

void require_srd_operation(bool is_present, const char* operation) {
  if (is_present) return;
  throw Error(EOPNOTSUPP,
              format("cannot post a {}: the device or the installed libefa has none, or the QP was "
                     "created without that operation",
                     operation));
}

template <typename Shape, typename Function>
std::uint32_t depth_for(const Context& context, Shape shape, const Function& function) {
  ibv_context* const native = live(context);
  const int result = function.on(native)(native, &shape, sizeof shape);
  if (result >= 0) return result;
  throw detail::Failure(-result).error(native, "find the greatest depth of a queue",
                                       "the device takes no such request, or comp_mask is not 0");
}

}  // namespace

QueuePair create_qp(const Context& context, ibv_qp_init_attr_ex& attributes, const QpInitAttr& own,
                    Parents parents) {
  const auto create = libefa::create_qp_ex.on(live(context));
  require_new_enough(context.native(), own);
  const detail::QpCreator creator{.create =
                                      [&](ibv_qp_init_attr_ex& wanted, bool /*without_scatter*/) {
                                        QpInitAttr copy = own;
                                        return create(context.native(), &wanted, &copy, sizeof copy);
                                      },
                                  .explain = [&] { return srd_problem(context, attributes, own); },
                                  .type_name = "SRD"};
  return detail::create_qp_with(creator, context, attributes, std::move(parents));
}

SrdQp create_srd_qp(const ProtectionDomain& pd, const SrdOptions& options) {
  const Context context = pd.context();
  const Operations offered = all_srd_operations(query_device(context).device_caps);
  detail::QpPlan plan = detail::plan_qp(pd, {.type = QpType::driver,
                                             .send_cq = options.send_cq,
                                             .recv_cq = options.recv_cq,
                                             .capacity = options.capacity,
                                             .signal_all = true,
                                             .operations = options.operations.value_or(offered),
                                             .user_context = options.user_context});
  const QpInitAttr own{.flags = options.flags,
                       .sl = options.service_level,
                       .wr_flags = options.takes_hints ? abi::EFADV_WR_EX_WITH_PROCESSING_HINTS : 0U};
  return SrdQp(create_qp(context, plan.attributes, own, std::move(plan.parents)));
}

void SrdQp::activate(ActivateOptions options) const {
  constexpr std::uint8_t for_ever = 7;
  if (!options.rnr_retry && has(query_device(context()).device_caps, Capabilities::rnr_retry))
    options.rnr_retry = for_ever;
  QueuePair::activate(options);
}

// ibv_post_send has no room for both a destination and a remote address, so these are batches of one.

void SrdQp::post_write_to(Slices local, const RemoteSlice& remote, const Destination& destination,
                          const SendOptions& options) const {
  if (has(options.flags, SendFlags::inline_data))
    throw Error(EINVAL, "cannot post an inline write on an SRD QP: give its bytes to a batch");
  Batch one = batch();
  if (options.immediate) {
    require_srd_operation(native_ex()->wr_rdma_write_imm != nullptr, "write with immediate data");
    one.write(local, remote, *options.immediate).id(options.id).flags(options.flags).to(destination);
  } else {
    require_srd_operation(native_ex()->wr_rdma_write != nullptr, "write");
    one.write(local, remote).id(options.id).flags(options.flags).to(destination);
  }
  one.submit();
}

void SrdQp::post_read_from(Slices local, const RemoteSlice& remote, const Destination& source,
                           const PostOptions& options) const {
  Batch one = batch();
  require_srd_operation(native_ex()->wr_rdma_read != nullptr, "read");
  one.read(local, remote).id(options.id).flags(options.flags).to(source);
  one.submit();
}

void set_processing_hints(RequestBuilder& builder, ProcessingHints hints) {
  libefa::QpFunctions* const own =
      libefa::qp_from_ibv_qp_ex.on(builder.native()->qp_base.context)(builder.native());
  if (own->set_processing_hints == nullptr)
    throw Error(EOPNOTSUPP, "cannot give a request hints: the QP was not created to take them");
  if (!builder.has_request()) detail::throw_batch_misuse("it has no request to give hints to");
  own->set_processing_hints(own, to_native(hints));
}

std::uint32_t max_depth(const Context& context, SendShape shape) {
  return depth_for(context, shape, libefa::get_max_sq_depth);
}

std::uint32_t max_depth(const Context& context, ReceiveShape shape) {
  shape.max_recv_sge = std::max(shape.max_recv_sge, 1U);  // libefa divides by it
  return depth_for(context, shape, libefa::get_max_rq_depth);
}

QueueLayouts query_queues(const QueuePair& qp) {
  ibv_qp* const native = live(qp);
  QueueLayouts result{};
  detail::check(
      libefa::query_qp_wqs.on(native->context)(native, &result.send, &result.receive, sizeof result.send),
      native->context, "query the queues of a QP");
  return result;
}

}  // namespace verbsmith::efa
