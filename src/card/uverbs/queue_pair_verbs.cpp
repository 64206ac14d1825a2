// QPs, with their address handles, multicast groups and flow rules.
#include "card/uverbs/provider_calls.hpp"
#include "card/uverbs/verbs.hpp"
#include "soft/strict/strict.hpp"

namespace verbsmith::card {
namespace {

class CardFlow final : public Object {
 public:
  static constexpr const char* kind = "flow rule";

  CardFlow(Session& session, CardQp& qp, const ibv_flow_attr& attributes)
      : Object(session), qp_(qp.weak_qp()), id_(qp.qp().add_flow(attributes)) {}
  ~CardFlow() override {
    if (const auto qp = qp_.lock()) qp->remove_flow(id_);
  }

 private:
  std::weak_ptr<Qp> qp_;
  std::uint32_t id_;
};

ibv_gid gid_of(const std::uint8_t (&bytes)[16]) {
  ibv_gid gid{};
  std::memcpy(gid.raw, bytes, sizeof bytes);
  return gid;
}

ibv_ah_attr address_of(const ib_uverbs_qp_dest& from) {
  return {{gid_of(from.dgid), from.flow_label, from.sgid_index, from.hop_limit, from.traffic_class},
          from.dlid,
          from.sl,
          from.src_path_bits,
          from.static_rate,
          from.is_global,
          from.port_num};
}

ib_uverbs_qp_dest destination_of(const ibv_ah_attr& from) {
  ib_uverbs_qp_dest to{{},
                       from.grh.flow_label,
                       from.dlid,
                       0,
                       from.grh.sgid_index,
                       from.grh.hop_limit,
                       from.grh.traffic_class,
                       from.sl,
                       from.src_path_bits,
                       from.static_rate,
                       from.is_global,
                       from.port_num};
  std::memcpy(to.dgid, from.grh.dgid.raw, sizeof to.dgid);
  return to;
}

void create_ah(Session& session, Command& command) {
  const auto wanted = command.request<ib_uverbs_create_ah>();
  const ib_uverbs_ah_attr& from = wanted.attr;
  const ibv_ah_attr address{{gid_of(from.grh.dgid), from.grh.flow_label, from.grh.sgid_index,
                             from.grh.hop_limit, from.grh.traffic_class},
                            from.dlid,
                            from.sl,
                            from.src_path_bits,
                            from.static_rate,
                            from.is_global,
                            from.port_num};
  command.respond(
      session.add(session.create_address(session.domain(wanted.pd_handle), address, command)).handle());
}

void destroy_ah(Session& session, Command& command) {
  session.destroy(session.find<CardAddress>(command.request<ib_uverbs_destroy_ah>().ah_handle));
}

/// Null for a handle of 0, which a type of QP that needs no such CQ may have.
Cq* cq_of(Session& session, std::uint32_t handle) {
  return handle == 0 ? nullptr : &wrapped_cq(session, handle);
}

QpRequest request_of(Session& session, const ib_uverbs_ex_create_qp& wanted) {
  refuse_unknown(wanted.comp_mask, IB_UVERBS_CREATE_QP_MASK_IND_TABLE, "comp_mask", EINVAL);
  QpRequest request{.user_handle = wanted.user_handle};
  QpOptions& options =
      request.options = {.type = static_cast<ibv_qp_type>(wanted.qp_type),
                         .capacity = {wanted.max_send_wr, wanted.max_recv_wr, wanted.max_send_sge,
                                      wanted.max_recv_sge, wanted.max_inline_data},
                         .signals_all = wanted.sq_sig_all != 0,
                         .create_flags = wanted.create_flags};
  if (options.type == IBV_QPT_XRC_RECV) {
    request.xrc_domain = &session.find<CardXrcDomain>(wanted.pd_handle);
    options.xrc_domain = request.xrc_domain->domain;
    return request;
  }
  options.domain = &session.domain(wanted.pd_handle);
  if (wanted.comp_mask != 0) {
    options.table = &session.find<CardIndirectionTable>(wanted.rwq_ind_tbl_handle).table;
    return request;
  }
  options.send_cq = cq_of(session, wanted.send_cq_handle);
  if (options.type == IBV_QPT_XRC_SEND) return request;
  options.receive_cq = cq_of(session, wanted.recv_cq_handle);
  if (wanted.is_srq != 0) options.srq = &session.find<CardSrq>(wanted.srq_handle).srq();
  return request;
}

void respond_with_qp(Command& command, const CardQp& qp, const ibv_qp_cap& capacity) {
  ib_uverbs_ex_create_qp_resp response{};
  response.base = {
      qp.handle(),           qp.first_number(),     capacity.max_send_wr,    capacity.max_recv_wr,
      capacity.max_send_sge, capacity.max_recv_sge, capacity.max_inline_data};
  command.respond(response);
}

void make_qp(Session& session, Command& command, const ib_uverbs_ex_create_qp& wanted) {
  // First, since it lets go of the lock. Those two types hear of what other processes have announced.
  const bool is_shared =
      wanted.qp_type == IBV_QPT_XRC_RECV && session.find<CardXrcDomain>(wanted.pd_handle).file;
  wanted.qp_type == IBV_QPT_RAW_PACKET || is_shared ? Runtime::get().follow_subscriptions()
                                                    : Runtime::get().join();
  const QpRequest request = request_of(session, wanted);
  respond_with_qp(command, session.add(session.create_qp(request, command)), request.options.capacity);
}

void create_qp(Session& session, Command& command) {
  const auto wanted = command.request<ib_uverbs_create_qp>();
  make_qp(session, command,
          {wanted.user_handle, wanted.pd_handle, wanted.send_cq_handle, wanted.recv_cq_handle,
           wanted.srq_handle, wanted.max_send_wr, wanted.max_recv_wr, wanted.max_send_sge,
           wanted.max_recv_sge, wanted.max_inline_data, wanted.sq_sig_all, wanted.qp_type, wanted.is_srq});
}

void create_qp_ex(Session& session, Command& command) {
  make_qp(session, command, command.request<ib_uverbs_ex_create_qp>());
}

void open_qp(Session& session, Command& command) {
  const auto wanted = command.request<ib_uverbs_open_qp>();
  Runtime::get().follow_subscriptions();
  auto& domain = session.find<CardXrcDomain>(wanted.pd_handle);
  std::shared_ptr<Qp> found = session.engine().find_xrc_receive_qp(domain.domain, wanted.qpn);
  if (!found || wanted.qp_type != IBV_QPT_XRC_RECV)
    refuse(EINVAL, "the XRC domain has no receive QP {:#x}", wanted.qpn);
  auto qp = std::make_unique<CardQp>(session, wanted.user_handle, &domain);
  qp->adopt(std::move(found));
  respond_with_qp(command, session.add(std::move(qp)), {});
}

/// A value that the enum cannot hold becomes one that it can, and that is still wrong.
template <typename Enum>
Enum enum_of(unsigned value, unsigned first_wrong) {
  return static_cast<Enum>(std::min(value, first_wrong));
}

// The older command is the start of the extended one.
void modify_qp(Session& session, Command& command) {
  const auto whole = command.request<ib_uverbs_ex_modify_qp>();
  const ib_uverbs_modify_qp& from = whole.base;
  const ibv_qp_attr wanted{.qp_state = enum_of<ibv_qp_state>(from.qp_state, IBV_QPS_UNKNOWN),
                           .cur_qp_state = enum_of<ibv_qp_state>(from.cur_qp_state, IBV_QPS_UNKNOWN),
                           .path_mtu = enum_of<ibv_mtu>(from.path_mtu, IBV_MTU_4096 + 1),
                           .path_mig_state = enum_of<ibv_mig_state>(from.path_mig_state, IBV_MIG_ARMED + 1),
                           .qkey = from.qkey,
                           .rq_psn = from.rq_psn,
                           .sq_psn = from.sq_psn,
                           .dest_qp_num = from.dest_qp_num,
                           .qp_access_flags = from.qp_access_flags,
                           .ah_attr = address_of(from.dest),
                           .alt_ah_attr = address_of(from.alt_dest),
                           .pkey_index = from.pkey_index,
                           .alt_pkey_index = from.alt_pkey_index,
                           .en_sqd_async_notify = from.en_sqd_async_notify,
                           .max_rd_atomic = from.max_rd_atomic,
                           .max_dest_rd_atomic = from.max_dest_rd_atomic,
                           .min_rnr_timer = from.min_rnr_timer,
                           .port_num = from.port_num,
                           .timeout = from.timeout,
                           .retry_cnt = from.retry_cnt,
                           .rnr_retry = from.rnr_retry,
                           .alt_port_num = from.alt_port_num,
                           .alt_timeout = from.alt_timeout,
                           .rate_limit = whole.rate_limit};
  auto& qp = session.find<CardQp>(from.qp_handle);
  wrap_calls(qp);
  // What was posted before this call meets the old state.
  qp.look();
  qp.modify(wanted, static_cast<int>(from.attr_mask), command);
  command.respond(ib_uverbs_ex_modify_qp_resp{});
  Watcher::get().note_change();
}

void query_qp(Session& session, Command& command) {
  const auto& qp = session.find<CardQp>(command.request<ib_uverbs_query_qp>().qp_handle);
  const ibv_qp_attr from = qp.query();
  ib_uverbs_query_qp_resp to{.dest = destination_of(from.ah_attr),
                             .max_send_wr = from.cap.max_send_wr,
                             .max_recv_wr = from.cap.max_recv_wr,
                             .max_send_sge = from.cap.max_send_sge,
                             .max_recv_sge = from.cap.max_recv_sge,
                             .max_inline_data = from.cap.max_inline_data};
#define VERBSMITH_COPY(name) to.name = from.name
  VERBSMITH_COPY(qkey), VERBSMITH_COPY(rq_psn), VERBSMITH_COPY(sq_psn), VERBSMITH_COPY(dest_qp_num);
  VERBSMITH_COPY(qp_access_flags), VERBSMITH_COPY(pkey_index), VERBSMITH_COPY(qp_state),
      VERBSMITH_COPY(cur_qp_state);
  VERBSMITH_COPY(path_mtu), VERBSMITH_COPY(path_mig_state), VERBSMITH_COPY(sq_draining),
      VERBSMITH_COPY(max_rd_atomic);
  VERBSMITH_COPY(max_dest_rd_atomic), VERBSMITH_COPY(min_rnr_timer), VERBSMITH_COPY(port_num),
      VERBSMITH_COPY(timeout);
  VERBSMITH_COPY(retry_cnt), VERBSMITH_COPY(rnr_retry);
#undef VERBSMITH_COPY
  to.sq_sig_all = qp.signals_all ? 1 : 0;
  command.respond(to);
}

void destroy_qp(Session& session, Command& command) {
  auto& qp = session.find<CardQp>(command.request<ib_uverbs_destroy_qp>().qp_handle);
  qp.check_can_be_destroyed();
  if (strict::is_in_force()) strict::check_outside_polls(qp.qp(), "a QP is destroyed");
  // What has arrived was sent before this call, and its sender deserves the ACK.
  session.engine().fabric().catch_up();
  const std::uint32_t events = qp.withdraw_events();
  session.destroy(qp);
  command.respond(events);
}

void attach_mcast(Session& session, Command& command) {
  const auto wanted = command.request<ib_uverbs_attach_mcast>();
  Runtime::get().follow_subscriptions();
  session.find<CardQp>(wanted.qp_handle).qp().join_group(gid_of(wanted.gid));
}

void detach_mcast(Session& session, Command& command) {
  const auto wanted = command.request<ib_uverbs_detach_mcast>();
  session.find<CardQp>(wanted.qp_handle).qp().leave_group(gid_of(wanted.gid));
}

/// The kernel's specifications have the same filters as those of libibverbs, behind a longer header.
void append_flow_spec(std::vector<std::byte>& to, Bytes from, std::uint32_t type) {
  struct Start {
    std::uint32_t type;
    std::uint16_t size;
  };
  const std::size_t start = to.size();
  constexpr std::size_t kernel_header = sizeof(ib_uverbs_flow_spec_hdr);
  // A filter of 16-bit members follows the header of libibverbs at once.
  const auto base = type & ~std::uint32_t{IBV_FLOW_SPEC_INNER};
  const bool is_of_short_members =
      base == IBV_FLOW_SPEC_ETH || base == IBV_FLOW_SPEC_TCP || base == IBV_FLOW_SPEC_UDP;
  const std::size_t header = is_of_short_members ? offsetof(ibv_flow_spec_eth, val) : sizeof(Start);
  const Bytes filters = from.subspan(kernel_header);
  // The kernel has one type for both IPv4 filters.
  if (base == IBV_FLOW_SPEC_IPV4 && filters.size() == 2 * sizeof(ibv_flow_ipv4_ext_filter))
    type = (type & IBV_FLOW_SPEC_INNER) | IBV_FLOW_SPEC_IPV4_EXT;
  const std::size_t size = (header + filters.size() + alignof(Start) - 1) / alignof(Start) * alignof(Start);
  to.resize(start + size);
  const Start first{type, static_cast<std::uint16_t>(size)};
  std::memcpy(&to[start], &first, offsetof(ibv_flow_spec_eth, val));
  std::ranges::copy(filters, to.begin() + static_cast<std::ptrdiff_t>(start + header));
}

void create_flow(Session& session, Command& command) {
  const std::vector<std::byte> bytes = command.bytes(UVERBS_ATTR_CORE_IN);
  struct {
    std::uint32_t comp_mask, qp_handle, type;
    std::uint16_t size, priority;
    std::uint8_t count, reserved[2], port;
    std::uint32_t flags;
  } wanted{};
  if (bytes.size() < sizeof wanted) refuse(EINVAL, "the flow rule is cut short");
  std::memcpy(&wanted, bytes.data(), sizeof wanted);
  std::vector<std::byte> rule(sizeof(ibv_flow_attr));
  Bytes rest = Bytes(bytes).subspan(sizeof wanted);
  for (unsigned index = 0; index < wanted.count; ++index) {
    struct {
      std::uint32_t type;
      std::uint16_t size, reserved;
    } spec{};
    if (rest.size() >= sizeof spec) std::memcpy(&spec, rest.data(), sizeof spec);
    if (spec.size < sizeof spec || spec.size > rest.size())
      refuse(EINVAL, "flow specification {} is cut short", index);
    append_flow_spec(rule, rest.first(spec.size), spec.type);
    rest = rest.subspan(spec.size);
  }
  const ibv_flow_attr attributes{wanted.comp_mask,
                                 enum_of<ibv_flow_attr_type>(wanted.type, IBV_FLOW_ATTR_SNIFFER),
                                 static_cast<std::uint16_t>(rule.size()),
                                 wanted.priority,
                                 wanted.count,
                                 wanted.port,
                                 wanted.flags};
  if (wanted.type > IBV_FLOW_ATTR_SNIFFER) refuse(EINVAL, "there is no flow rule of type {}", wanted.type);
  std::memcpy(rule.data(), &attributes, sizeof attributes);
  rule.resize(rule.size() +
              sizeof(ibv_flow_spec));  // a specification may claim to be shorter than its type is
  const auto& flow = session.add(std::make_unique<CardFlow>(
      session, session.find<CardQp>(wanted.qp_handle), *reinterpret_cast<const ibv_flow_attr*>(rule.data())));
  command.respond(ib_uverbs_create_flow_resp{.flow_handle = flow.handle()});
}

void destroy_flow(Session& session, Command& command) {
  session.destroy(session.find<CardFlow>(command.request<ib_uverbs_destroy_flow>().flow_handle));
}

}  // namespace

std::span<const Verb> queue_pair_verbs() {
  static constexpr Verb verbs[] = {
      {IB_USER_VERBS_CMD_CREATE_AH, "ibv_create_ah", create_ah},
      {IB_USER_VERBS_CMD_DESTROY_AH, "ibv_destroy_ah", destroy_ah, true},
      {IB_USER_VERBS_CMD_CREATE_QP, "ibv_create_qp", create_qp},
      {Verb::extended | IB_USER_VERBS_EX_CMD_CREATE_QP, "ibv_create_qp", create_qp_ex},
      {IB_USER_VERBS_CMD_OPEN_QP, "ibv_open_qp", open_qp},
      {IB_USER_VERBS_CMD_MODIFY_QP, "ibv_modify_qp", modify_qp},
      {Verb::extended | IB_USER_VERBS_EX_CMD_MODIFY_QP, "ibv_modify_qp", modify_qp},
      {IB_USER_VERBS_CMD_QUERY_QP, "ibv_query_qp", query_qp},
      {IB_USER_VERBS_CMD_DESTROY_QP, "ibv_destroy_qp", destroy_qp, true},
      {IB_USER_VERBS_CMD_ATTACH_MCAST, "ibv_attach_mcast", attach_mcast},
      {IB_USER_VERBS_CMD_DETACH_MCAST, "ibv_detach_mcast", detach_mcast, true},
      {Verb::extended | IB_USER_VERBS_EX_CMD_CREATE_FLOW, "ibv_create_flow", create_flow},
      {Verb::extended | IB_USER_VERBS_EX_CMD_DESTROY_FLOW, "ibv_destroy_flow", destroy_flow, true},
  };
  return verbs;
}

}  // namespace verbsmith::card
