// Moving a queue pair through its states.
#include <algorithm>

#include "verbs/explain.hpp"
#include "verbs/qp_resource.hpp"
#include "verbs/route_options.hpp"
#include "verbsmith/queue_pair.hpp"

namespace verbsmith {

using namespace detail;

namespace {

constexpr int default_reads_in_flight = 16;

/// A QP and each of its two routes have a `port_num` of their own.
Problem within(const char* member, const Problem& problem) {
  return problem ? Problem(format("in {}, {}", member, *problem)) : problem;
}

/// SRD changes its state as UD does.
ibv_qp_type rules_type(const QueuePair& qp) {
  return qp.sends_datagrams() ? IBV_QPT_UD : qp.native()->qp_type;
}

Problem modification_problem(const QueuePair& qp, const ibv_qp_attr& wanted, int mask) {
  const ibv_qp_attr now = qp.query(IBV_QP_STATE | IBV_QP_PORT).attributes;
  const ibv_qp_state from = (mask & IBV_QP_CUR_STATE) != 0 ? wanted.cur_qp_state : now.qp_state;
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? wanted.qp_state : from;
  const bool is_srd = Internals::state<QpResource>(qp).batches.is_srd;
  const int ruled = is_srd && from == IBV_QPS_RTR && to == IBV_QPS_RTS ? mask & ~IBV_QP_RNR_RETRY : mask;
  if (Problem problem = rules::qp_transition_problem(rules_type(qp), from, to, ruled))
    return is_srd ? "SRD follows the rules of UD: " + *problem : problem;

  const Context context = qp.context();
  const std::uint8_t port =
      (mask & IBV_QP_PORT) != 0 ? wanted.port_num : std::max<std::uint8_t>(now.port_num, 1);
  Problem problem = port_problem(context, port);
  if (!problem && (mask & IBV_QP_AV) != 0)
    problem = within("ah_attr", route_problem(context, wanted.ah_attr));
  if (!problem && (mask & IBV_QP_ALT_PATH) != 0)
    problem = within("alt_ah_attr", route_problem(context, wanted.alt_ah_attr));
  if (!problem)
    problem = rules::qp_attribute_problem(wanted, mask, context.query_device(), context.query_port(port));
  if (!problem) return std::nullopt;
  return format("from {} to {}, {}", rules::qp_state_name(from), rules::qp_state_name(to), *problem);
}

/// Gives each step just the attributes that it needs, and the last one those in `optional` too.
void advance(const QueuePair& qp, ibv_qp_attr attributes, QpState last, int optional = 0) {
  const QpState first = qp.state();
  if (first != QpState::reset && first != QpState::init) {
    throw Error(EINVAL, format("QP {} is in {}: move it to RESET before setting it up again", qp.number(),
                               rules::qp_state_name(static_cast<ibv_qp_state>(first))));
  }
  for (int state = to_native(first); state < to_native(last); ++state) {
    attributes.qp_state = static_cast<ibv_qp_state>(state + 1);
    const int mask =
        rules::required_attributes(rules_type(qp), static_cast<ibv_qp_state>(state), attributes.qp_state);
    qp.modify(attributes, state + 1 == to_native(last) ? mask | optional : mask);
  }
}

}  // namespace

int required_attributes(QpType type, QpState from, QpState to) noexcept {
  return rules::required_attributes(static_cast<ibv_qp_type>(type), static_cast<ibv_qp_state>(from),
                                    static_cast<ibv_qp_state>(to));
}

void QueuePair::modify(const ibv_qp_attr& attributes, int mask) const {
  ibv_qp_attr copy = attributes;
  release_cq_lock();
  const int result = verbs().modify_qp(live(*this), &copy, mask);
  if (result == 0) {
    const auto& bypass = Internals::state<QpResource>(*this).bypass;
    if (bypass && (mask & IBV_QP_STATE) != 0) bypass->follow_state();
    return;
  }
  const Failure failure(result);
  throw failure.explained(native()->context, format("modify QP {}", number()),
                          [&] { return modification_problem(*this, attributes, mask); });
}

void QueuePair::modify(const QpAttributes& attributes) const {
  ibv_qp_attr given{};
  int mask = 0;
#define VERBSMITH_TAKE_ATTRIBUTE(Type, name, field, bit)                \
  if (attributes.name) {                                                \
    given.field = static_cast<decltype(given.field)>(*attributes.name); \
    mask |= (bit);                                                      \
  }
  VERBSMITH_QP_ATTRIBUTES(VERBSMITH_TAKE_ATTRIBUTE)
  modify(given, mask);
}

QpAddress QueuePair::address(const Source& source) const {
  const Context owner = context();
  const ibv_port_attr port = owner.query_port(source.port);
  const GidEntry entry =
      source.gid_index ? owner.query_gid_entry(source.port, *source.gid_index) : owner.pick_gid(source.port);
  return {.gid = entry.gid,
          .qp_num = number(),
          .psn = Internals::state<QpResource>(*this).first_psn,
          .lid = port.lid,
          .mtu = static_cast<Mtu>(port.active_mtu)};
}

void QueuePair::connect(const QpAddress& peer, const ConnectOptions& options) const {
  const Context owner = context();
  if (takes_only_batches_ || Internals::state<QpResource>(*this).is_dc_target)
    throw Error(EINVAL, "a DC QP has no single peer: each request names its target");
  if (batch_state_->is_srd) throw Error(EINVAL, "an SRD QP has no single peer: use activate");
  if (type() == QpType::ud || type() == QpType::raw_packet) {
    throw Error(EINVAL,
                format("a {} QP has no single peer: use activate", rules::qp_type_name(native()->qp_type)));
  }
  const ibv_device_attr device = owner.query_device();
  const ibv_port_attr port = owner.query_port(options.source.port);
  const auto local_mtu = static_cast<Mtu>(port.active_mtu);
  check_traffic_class(options.traffic_class);
  check_service_level(options.service_level, port.link_layer == IBV_LINK_LAYER_ETHERNET);
  check_ack_timeout("timeout", options.timeout);
  Access access = options.access;
  if (device.atomic_cap == IBV_ATOMIC_NONE) access &= ~Access::remote_atomic;
  const auto in_flight = [&](int limit) {
    return options.max_rd_atomic.value_or(std::min(limit, default_reads_in_flight));
  };

  // The route leaves from the GID that `address` gave the peer, since the peer checks it.
  const Source& source = options.source;
  ibv_ah_attr route = owner.route_to(peer.gid, peer.lid, source);
  if (route.is_global != 0 && !source.gid_index) route.grh.sgid_index = owner.pick_gid(source.port).index;
  route.grh.traffic_class = options.traffic_class;
  route.sl = options.service_level;

  advance(*this,
          {.path_mtu = static_cast<ibv_mtu>(options.mtu.value_or(std::min(local_mtu, peer.mtu))),
           .rq_psn = peer.psn,
           .sq_psn = Internals::state<QpResource>(*this).first_psn,
           .dest_qp_num = peer.qp_num,
           .qp_access_flags = to_native(access),
           .ah_attr = route,
           .pkey_index = options.pkey_index,
           .max_rd_atomic = in_flight(device.max_qp_init_rd_atom),
           .max_dest_rd_atomic = in_flight(device.max_qp_rd_atom),
           .min_rnr_timer = options.min_rnr_timer,
           .port_num = source.port,
           .timeout = options.timeout,
           .retry_cnt = options.retry_count,
           .rnr_retry = options.rnr_retry},
          type() == QpType::xrc_recv ? QpState::rtr : QpState::rts);
}

void QueuePair::activate(const ActivateOptions& options) const {
  const ibv_qp_type kind = live(*this)->qp_type;
  if (!sends_datagrams_ && kind != IBV_QPT_RAW_PACKET) {
    throw Error(EINVAL, format("a QP of type {} needs a peer: use connect", rules::qp_type_name(kind)));
  }
  if (options.rnr_retry && !batch_state_->is_srd)
    throw Error(EINVAL, format("a QP of type {} has no rnr_retry", rules::qp_type_name(kind)));
  advance(*this,
          {.qkey = options.qkey,
           .pkey_index = options.pkey_index,
           .port_num = options.port,
           .rnr_retry = options.rnr_retry.value_or(0)},
          QpState::rts, options.rnr_retry ? IBV_QP_RNR_RETRY : 0);
}

}  // namespace verbsmith
