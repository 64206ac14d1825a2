// The transitions of a QP, and its query. They serve the QPs of ordinary verbs too.
#include <bit>

#include "card/mlx5/devx/general_objects.hpp"
#include "card/mlx5/devx/qp_context.hpp"
#include "card/mlx5/queue_pair.hpp"
#include "card/mlx5/session.hpp"

namespace verbsmith::card::mlx5::devx {
namespace {

/// The fields that a transition changes only on request. The upper half of the mask lies in the extension.
namespace option {
constexpr std::uint64_t remote_read = 1 << 1;
constexpr std::uint64_t remote_atomic = 1 << 2;
constexpr std::uint64_t remote_write = 1 << 3;
constexpr std::uint64_t remote_access = remote_read | remote_atomic | remote_write;
constexpr std::uint64_t lag_port = 1 << 15;
constexpr std::uint64_t extended(unsigned bit) noexcept { return std::uint64_t{1} << (32 + bit); }
constexpr std::uint64_t stream = extended(0);
constexpr std::uint64_t queue_groups = extended(1);
constexpr std::uint64_t udp_source_port = extended(2);
constexpr std::uint64_t copies = extended(3);
}  // namespace option

/// No option lies above these.
constexpr Field options_63_32{rts2rts_qp_in::opt_param_mask_95_32.offset + 32, 32};

QueuePair& qp_of(Call& call) {
  auto& pair = call.subject<QueuePair>();
  if (pair.qp().dynamic().is_target) fail(Status::bad_resource, "a DCT takes none of a QP's commands");
  if (const std::uint32_t number = call.in.get(header::number); number != pair.qp().number())
    fail(Status::bad_resource, "it names the QP {:#x}, and was sent to {:#x}", number, pair.qp().number());
  return pair;
}

/// The number of a raw packet QP's transport interface is its own.
QueuePair& raw_qp_of(Call& call) {
  QueuePair& pair = qp_of(call);
  if (pair.qp().type() != IBV_QPT_RAW_PACKET) fail(Status::bad_resource, "only a raw packet QP has a TIS");
  return pair;
}

void check_queue_group(Call& call, Field field) {
  if (call.in.is_set(field) &&
      call.named<SchedulingElement>(field).type != SchedulingElement::Type::queue_group)
    fail(Status::bad_parameter, "a QP can be attached only to a leaf of the scheduling tree");
}

/// A transition that comes with a context.
class Transition {
 public:
  static constexpr std::uint32_t context = rts2rts_qp_in::qpc;
  static constexpr std::uint32_t extension = rts2rts_qp_in::qpc_data_ext;

  Transition(Call& call, ibv_qp_state from, std::uint64_t known_options)
      : pair(qp_of(call)),
        wanted(read_qp_context(call.in, context, pair.qp().port().is_ethernet())),
        udp_source_port(call.in.get(context + qpc::primary_address_path + ads::udp_sport)),
        lag_port_(call.in.get_up_to(context + qpc::lag_tx_port_affinity, lag_ports, "lag_tx_port_affinity")),
        in_(call.in),
        options_(in_.get(rts2rts_qp_in::opt_param_mask)) {
    if (pair.qp().state() != from) {
      fail(Status::bad_qp_state, "the QP {:#x} is in {}, not in {}", pair.qp().number(),
           rules::qp_state_name(pair.qp().state()), rules::qp_state_name(from));
    }
    in_.ignore({rts2rts_qp_in::qpc_ext});
    if (in_.has(options_63_32)) options_ |= in_.get64(options_63_32) << 32;
    if ((options_ & ~known_options) != 0)
      fail(Status::bad_parameter, "the card cannot change the optional fields {:#x} here",
           options_ & ~known_options);
    if (!asks_for(option::queue_groups)) return;
    check_queue_group(call, extension + qpc_ext::qos_queue_group_id_requester);
    check_queue_group(call, extension + qpc_ext::qos_queue_group_id_responder);
  }

  [[nodiscard]] bool asks_for(std::uint64_t field) const noexcept { return (options_ & field) != 0; }

  /// `mask` has the attributes that the transition always sets.
  void apply(ibv_qp_state to, int mask) {
    in_.check_all_read();
    const ibv_qp_type type = pair.qp().type();
    if (mask != 0 && type != IBV_QPT_RC && type != IBV_QPT_DRIVER)
      fail(Status::bad_parameter, "commands set up only RC QPs and DCIs, not a QP of type {}",
           rules::qp_type_name(type));
    if (asks_for(option::remote_access)) {
      const unsigned changed = (asks_for(option::remote_read) ? IBV_ACCESS_REMOTE_READ : 0) |
                               (asks_for(option::remote_write) ? IBV_ACCESS_REMOTE_WRITE : 0) |
                               (asks_for(option::remote_atomic) ? IBV_ACCESS_REMOTE_ATOMIC : 0);
      wanted.qp_access_flags =
          (wanted.qp_access_flags & changed) | (pair.qp().attributes().qp_access_flags & ~changed);
      mask |= IBV_QP_ACCESS_FLAGS;
    }
    wanted.qp_state = to;
    pair.configure(wanted, mask | IBV_QP_STATE);
    if (lag_port_ != 0) pair.notes.lag_port = lag_port_;
  }

  QueuePair& pair;
  ibv_qp_attr wanted;
  std::uint16_t udp_source_port;

 private:
  std::uint8_t lag_port_;
  Inbox& in_;
  std::uint64_t options_;
};

void stop_qp(Call& call, ibv_qp_state to) {
  QueuePair& pair = qp_of(call);
  call.in.check_all_read();
  ibv_qp_attr wanted{};
  wanted.qp_state = to;
  pair.configure(wanted, IBV_QP_STATE);
}

Service service_of(const Qp& qp) {
  switch (qp.type()) {
    case IBV_QPT_RC: return Service::rc;
    case IBV_QPT_UC: return Service::uc;
    case IBV_QPT_UD: return Service::ud;
    case IBV_QPT_XRC_SEND: return Service::xrc;
    case IBV_QPT_DRIVER: return Service::dci;
    default:
      fail(Status::bad_resource, "a QP of type {} has no such context", rules::qp_type_name(qp.type()));
  }
}

}  // namespace

void rst2init_qp(Call& call) {
  Transition(call, IBV_QPS_RESET, 0)
      .apply(IBV_QPS_INIT, IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS);
}

void init2init_qp(Call& call) {
  Transition transition(call, IBV_QPS_INIT, option::remote_access | option::copies | option::queue_groups);
  // Any QP can copy, whether or not it has asked to.
  if (transition.asks_for(option::copies)) call.in.ignore({Transition::extension + qpc_ext::mmo});
  transition.apply(IBV_QPS_INIT, 0);
}

void init2rtr_qp(Call& call) {
  constexpr int for_one_peer =
      IBV_QP_AV | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  Transition transition(call, IBV_QPS_INIT, option::remote_access | option::lag_port);
  const Qp& qp = transition.pair.qp();
  // The port was chosen on the way to INIT.
  transition.wanted.ah_attr.port_num = qp.attributes().port_num;
  transition.apply(IBV_QPS_RTR, IBV_QP_PATH_MTU | (qp.dynamic().initiates ? 0 : for_one_peer));
  transition.pair.notes.udp_source_port = transition.udp_source_port;
}

void rtr2rts_qp(Call& call) {
  Transition(call, IBV_QPS_RTR, option::remote_access)
      .apply(IBV_QPS_RTS,
             IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

void rts2rts_qp(Call& call) {
  Transition transition(call, IBV_QPS_RTS,
                        option::remote_access | option::lag_port | option::stream | option::queue_groups |
                            option::udp_source_port);
  Qp& qp = transition.pair.qp();
  const bool resets_stream = transition.asks_for(option::stream);
  if (resets_stream && qp.dynamic().failure != DynamicOptions::Failure::stream)
    fail(Status::bad_parameter, "the QP has no streams");
  const std::uint32_t stream =
      resets_stream ? call.in.get(Transition::extension + qpc_ext::dci_stream_channel_id) : 0;
  transition.apply(IBV_QPS_RTS, 0);
  if (resets_stream && !qp.transport().reset_stream(stream))
    fail(Status::bad_parameter, "the stream {} has not failed", stream);
  if (transition.asks_for(option::udp_source_port))
    transition.pair.notes.udp_source_port = transition.udp_source_port;
}

void qp_to_error(Call& call) { stop_qp(call, IBV_QPS_ERR); }

void qp_to_reset(Call& call) { stop_qp(call, IBV_QPS_RESET); }

void query_qp(Call& call) {
  constexpr std::uint32_t context = query_qp_out::qpc;
  const QueuePair& pair = qp_of(call);
  const Qp& qp = pair.qp();
  write_qp_context(call.out, context, pair.query(), qp.port().is_ethernet());
  call.out.set(context + qpc::st, static_cast<std::uint8_t>(service_of(qp)));
  if (qp.port().is_ethernet()) call.out.set(context + qpc::lag_tx_port_affinity, pair.notes.lag_port);
  call.out.set(context + qpc::user_index, qp.user_index());
  call.out.set(context + qpc::log_sq_size, std::countr_zero(std::bit_ceil(pair.send_blocks())));
  call.out.set(context + qpc::log_rq_size, std::countr_zero(std::bit_ceil(pair.receive_entries())));
  call.out.set(context + qpc::primary_address_path + ads::udp_sport, pair.notes.udp_source_port);
}

void modify_tis(Call& call) {
  QueuePair& pair = raw_qp_of(call);
  if (!call.in.is_set(modify_tis_in::changes_lag_tx_port_affinity)) return;
  const auto port =
      call.in.get_up_to(modify_tis_in::ctx + tisc::lag_tx_port_affinity, lag_ports, "lag_tx_port_affinity");
  call.in.check_all_read();
  pair.notes.lag_port = port;
}

void query_tis(Call& call) {
  call.out.set(query_tis_out::tis_context + tisc::lag_tx_port_affinity, raw_qp_of(call).notes.lag_port);
}

}  // namespace verbsmith::card::mlx5::devx
