// Creating a queue pair, and what it is asked apart from changes of state and posts.
#include "verbsmith/queue_pair.hpp"

#include <sys/random.h>

#include <algorithm>
#include <numeric>

#include "driver/waiver.hpp"
#include "support/environment.hpp"
#include "verbs/completion_state.hpp"
#include "verbs/creators.hpp"
#include "verbs/explain.hpp"
#include "verbs/qp_resource.hpp"
#include "verbsmith/newer_verbs.hpp"
#include "verbsmith/protection_domain.hpp"
#include "verbsmith/scatter.hpp"

namespace verbsmith {

using namespace detail;

namespace {

std::uint32_t random_psn() noexcept {
  std::uint32_t bits = 0;
  return getrandom(&bits, sizeof(bits), GRND_NONBLOCK) > 0 ? bits >> 8 : 0;
}

bool asks_for(const ibv_qp_init_attr_ex& attributes, unsigned bit) {
  return (attributes.comp_mask & bit) != 0;
}

/// The first object that the type needs and the struct lacks. Providers would follow the null pointer.
const char* missing_object(const ibv_qp_init_attr_ex& attributes) {
  if (attributes.qp_type == IBV_QPT_XRC_RECV) {
    const bool present = asks_for(attributes, IBV_QP_INIT_ATTR_XRCD) && attributes.xrcd != nullptr;
    return present ? nullptr : "an XRC domain, with IBV_QP_INIT_ATTR_XRCD in comp_mask";
  }
  if (!asks_for(attributes, IBV_QP_INIT_ATTR_PD) || attributes.pd == nullptr) {
    return "a protection domain, with IBV_QP_INIT_ATTR_PD in comp_mask";
  }
  if (asks_for(attributes, IBV_QP_INIT_ATTR_IND_TABLE)) {
    return attributes.rwq_ind_tbl == nullptr ? "the indirection table that comp_mask announces" : nullptr;
  }
  if (attributes.send_cq == nullptr) return "a send CQ";
  return attributes.recv_cq == nullptr && attributes.qp_type != IBV_QPT_XRC_SEND ? "a receive CQ" : nullptr;
}

void require_own_objects(const ibv_context* context, const ibv_qp_init_attr_ex& attributes) {
  if (attributes.qp_type == IBV_QPT_XRC_RECV) return require_own(context, attributes.xrcd, "XRC domain");
  require_own(context, attributes.pd, "protection domain");
  if (asks_for(attributes, IBV_QP_INIT_ATTR_IND_TABLE))
    return require_own(context, attributes.rwq_ind_tbl, "indirection table");
  require_own(context, attributes.send_cq, "send CQ");
  if (attributes.qp_type == IBV_QPT_XRC_SEND) return;
  require_own(context, attributes.recv_cq, "receive CQ");
  require_own(context, attributes.srq, "SRQ");
}

Problem creation_problem(const Context& context, const ibv_qp_init_attr_ex& attributes) {
  const ibv_device_attr_ex device = context.query_device_ex();
  if (asks_for(attributes, IBV_QP_INIT_ATTR_MAX_TSO_HEADER) && device.tso_caps.max_tso == 0) {
    return "the device lacks TSO";
  }
  if (attributes.qp_type == IBV_QPT_XRC_RECV) return std::nullopt;
  const bool receives = attributes.srq == nullptr && attributes.qp_type != IBV_QPT_XRC_SEND;
  return rules::qp_capacity_problem(attributes.cap, receives, device.orig_attr);
}

/// Whether the CPU copies small messages out of a QP's CQ entries.
enum class Scatter : char { never, on, turned_off };

constinit std::atomic<bool> avoids_scatter = false;

/// For a QP that has no wish of its own.
bool turns_scatter_off() {
  // Copying a small message to an iova would crash, or overwrite whatever lies at that address.
  return has_relocated_regions() || (avoids_scatter && support::setting("MLX5_SCATTER_TO_CQE") != "1");
}

Scatter scatter_for(const QpCreator& creator, const ibv_context* context,
                    const ibv_qp_init_attr_ex& attributes) {
  const ibv_qp_type type = attributes.qp_type;
  if ((type != IBV_QPT_RC && type != IBV_QPT_UC && type != IBV_QPT_DRIVER) ||
      !provider_of(context).scatters_to_cq) {
    return Scatter::never;
  }
  if (creator.scatters) return *creator.scatters ? Scatter::on : Scatter::never;
  if (support::setting("MLX5_SCATTER_TO_CQE") == "0") return Scatter::never;
  return turns_scatter_off() ? Scatter::turned_off : Scatter::on;
}

void note_scatter(QpResource& qp, const ibv_qp_init_attr_ex& attributes) {
  qp.scatters_receives = true;
  qp.scatters_answers = attributes.sq_sig_all != 0;
  if (attributes.srq == nullptr) return;
  if (const auto srq = qp.ancestor(attributes.srq)) static_cast<SrqResource&>(*srq).scatters_receives = true;
}

/// libmlx5 grants -4 bytes to a QP whose entries have no room for data.
void correct_inline_limit(ibv_qp_cap& granted) {
  if (granted.max_inline_data > INT32_MAX) granted.max_inline_data = 0;
}

/// Null unless the library itself drives one of the queues that the QP uses.
std::unique_ptr<QpBypass> bypass_for(QpResource& qp, const ibv_qp_init_attr_ex& attributes) {
  for (const ibv_cq* native : {attributes.send_cq, attributes.recv_cq}) {
    const auto cq = std::static_pointer_cast<CqState>(qp.ancestor(native));
    if (cq && cq->bypass) return cq->bypass->attach(qp, attributes);
  }
  const auto srq = std::static_pointer_cast<SrqResource>(qp.ancestor(attributes.srq));
  return srq && srq->bypass ? srq->bypass->attach(qp, attributes) : nullptr;
}

ibv_qp* create(const QpCreator& creator, ibv_context* context, ibv_qp_init_attr_ex& attributes,
               Scatter scatter) {
  release_cq_lock();
  if (creator.create) return creator.create(attributes, scatter == Scatter::turned_off);
  if (scatter == Scatter::turned_off) return create_qp_without_scatter(context, attributes);
  const driver::Waiver turned_off_on_mlx5(turns_scatter_off() ? "scatter-to-iova" : nullptr);
  if (attributes.comp_mask == IBV_QP_INIT_ATTR_PD) {
    ibv_qp_init_attr plain{attributes.qp_context, attributes.send_cq, attributes.recv_cq,   attributes.srq,
                           attributes.cap,        attributes.qp_type, attributes.sq_sig_all};
    ibv_qp* qp = verbs().create_qp(attributes.pd, &plain);
    if (qp != nullptr) attributes.cap = plain.cap;
    return qp;
  }
  if (const verbs_context* extended = verbs_get_ctx_op(context, create_qp_ex)) {
    return extended->create_qp_ex(context, &attributes);
  }
  errno = EOPNOTSUPP;
  return nullptr;
}

/// Some providers accept any size, and then grant less.
bool grants_inline(const QpCreator& creator, ibv_context* context, ibv_qp_init_attr_ex trial,
                   std::uint32_t size) {
  trial.cap.max_inline_data = size;
  ibv_qp* qp = create(creator, context, trial, scatter_for(creator, context, trial));
  if (qp == nullptr) {
    chosen_driver().take_failure_detail();  // or it would explain a later failure
    return false;
  }
  verbs().destroy_qp(qp);
  return trial.cap.max_inline_data >= size;
}

/// No query reports this limit, so it is found by creating QPs.
std::uint32_t inline_limit(const QpCreator& creator, ibv_context* context, const ibv_qp_init_attr_ex& like,
                           std::uint32_t too_much) {
  std::uint32_t most = 0;
  while (too_much - most > 1) {
    const std::uint32_t middle = std::midpoint(most, too_much);
    (grants_inline(creator, context, like, middle) ? most : too_much) = middle;
  }
  return most;
}

Problem inline_problem(const QpCreator& creator, ibv_context* context, const ibv_qp_init_attr_ex& wanted) {
  const std::uint32_t size = wanted.cap.max_inline_data;
  if (size == 0 || !grants_inline(creator, context, wanted, 0)) return std::nullopt;
  return format("max_inline_data is {}, over the device's limit of {} for such a QP", size,
                inline_limit(creator, context, wanted, size));
}

Problem rate_problem(const QueuePair& qp, std::uint32_t rate) {
  const ibv_packet_pacing_caps pacing = qp.context().query_device_ex().packet_pacing_caps;
  const ibv_qp_type type = qp.native()->qp_type;
  if (type >= IBV_QPT_DRIVER) return std::nullopt;
  if (ibv_is_qpt_supported(pacing.supported_qpts, type) == 0) {
    return format("the device does not pace QPs of type {}", rules::qp_type_name(type));
  }
  if (rate == 0 || (rate >= pacing.qp_rate_limit_min && rate <= pacing.qp_rate_limit_max))
    return std::nullopt;
  return format("the rate is {} kbit/s, but must be {} to {}, or 0 for no limit", rate,
                pacing.qp_rate_limit_min, pacing.qp_rate_limit_max);
}

/// Devices round a queue's depth up, so a CQ of just the depth asked for could overrun.
CompletionQueue cq_for(const Context& context, std::uint32_t depth) {
  const std::int64_t limit = context.query_device().max_cqe;
  return context.create_cq(static_cast<int>(std::min(2 * std::int64_t{depth} + 1, limit)));
}

}  // namespace

namespace detail {

QpResource::QpResource(ibv_qp* qp, Destroy destroy, Parents parents) noexcept
    : Resource(qp, destroy, std::move(parents)),
      first_psn(random_psn()),
      number(qp->qp_num),
      provider(provider_of(qp->context)) {
  batches.is_srd = provider.has_srd && qp->qp_type == IBV_QPT_DRIVER;
}

void QpResource::on_shared(const std::shared_ptr<Resource>&) {
  remember_qp(number, static_cast<ibv_qp*>(native()), owned());
}

// A device refuses to destroy a QP that is still in a group.
int QpResource::destroy() noexcept {
  forget_qp(number, static_cast<ibv_qp*>(native()), owned());
  if (!owned()) return 0;
  for (const auto& [group, lid] : std::exchange(multicast_groups, {})) {
    const ibv_gid gid = group.native();
    verbs().detach_mcast(static_cast<ibv_qp*>(native()), &gid, lid);
  }
  if (is_opened && provider.cannot_free_opened_qps) return close_opened_qp(static_cast<ibv_qp*>(native()));
  return bypass ? bypass->destroy([&] { return Resource::destroy(); }) : Resource::destroy();
}

template <>
std::shared_ptr<Resource> wrap(ibv_qp* native, Ownership ownership, Parents parents) {
  return wrap_as<QpResource>(native, ownership, std::move(parents));
}

}  // namespace detail

void avoid_scatter_to_cq() noexcept { avoids_scatter = true; }

QueuePair detail::create_qp_with(const QpCreator& creator, const Context& context,
                                 ibv_qp_init_attr_ex& attributes, Parents parents) {
  const char* type =
      creator.type_name != nullptr ? creator.type_name : rules::qp_type_name(attributes.qp_type);
  if (const char* missing = missing_object(attributes)) {
    throw Error(EINVAL, format("a QP of type {} needs {}", type, missing));
  }
  require_own_objects(live(context), attributes);
  // libefa divides by it.
  if (attributes.cap.max_recv_sge == 0 && provider_of(context.native()).has_srd)
    attributes.cap.max_recv_sge = 1;
  const Scatter scatter = scatter_for(creator, context.native(), attributes);
  if (ibv_qp* qp = create(creator, context.native(), attributes, scatter)) {
    correct_inline_limit(attributes.cap);
    std::shared_ptr<Resource> resource = wrap(qp, Ownership::owned, with(std::move(parents), context));
    const bool is_extended = asks_for(attributes, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);
    auto& state = static_cast<QpResource&>(*resource);
    state.extended = is_extended ? verbs().qp_to_qp_ex(qp) : nullptr;
    state.batches.has_flush = is_extended && (attributes.send_ops_flags & newer::IBV_QP_EX_WITH_FLUSH) != 0;
    state.batches.awaits_first_request = state.provider.overflows_batches && qp->qp_type != IBV_QPT_DRIVER &&
                                         (qp->qp_type != IBV_QPT_UD || attributes.cap.max_send_sge > 0);
    state.batches.can_look_for_room = state.batches.awaits_first_request;
    state.batches.capacity = attributes.cap;
    if (state.provider.counts_setters && asks_for(attributes, IBV_QP_INIT_ATTR_MAX_TSO_HEADER))
      state.batches.max_tso_header = attributes.max_tso_header;
    state.signals_all = attributes.sq_sig_all != 0;
    if (scatter == Scatter::on) note_scatter(state, attributes);
    if (creator.prepare) creator.prepare(state);
    state.bypass = bypass_for(state, attributes);
    if (state.bypass && state.bypass->has_sends()) {
      // The provider's builders would write to the send queue behind the library's back.
      state.extended = nullptr;
      state.batches.direct_verbs = nullptr;
      attributes.cap.max_send_wr = state.batches.capacity->max_send_wr = state.bypass->send_depth();
    }
    return QueuePair(std::move(resource));
  }

  const Failure failure(see_errno);
  std::string action = format("create a QP of type {}", type);
  if (asks_for(attributes, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) {
    action += " for " + to_string(Operations{attributes.send_ops_flags});
  }
  throw failure.explained(context.native(), action, [&] {
    Problem problem = creator.explain ? creator.explain() : std::nullopt;
    if (!problem) problem = creation_problem(context, attributes);
    const bool is_unexplained = !problem && !failure.has_detail() && failure.code() == EINVAL;
    return is_unexplained ? inline_problem(creator, context.native(), attributes) : problem;
  });
}

QueuePair Context::create_qp(ibv_qp_init_attr_ex& attributes, Parents parents) const {
  return create_qp_with({}, *this, attributes, std::move(parents));
}

std::uint32_t Context::query_inline_limit(QpType type) const {
  constexpr std::uint32_t beyond_any_device = 1U << 16U;
  const ProtectionDomain domain = create_pd();
  const CompletionQueue cq = create_cq(1);
  const std::uint32_t receives = type == QpType::xrc_send ? 0 : 1;
  const ibv_qp_init_attr_ex smallest{.send_cq = cq.native(),
                                     .recv_cq = receives != 0 ? cq.native() : nullptr,
                                     .cap = {1, receives, 1, receives, 0},
                                     .qp_type = static_cast<ibv_qp_type>(type),
                                     .comp_mask = IBV_QP_INIT_ATTR_PD,
                                     .pd = domain.native()};
  // A device that makes no such QP must give its reason, and not a limit of 0.
  ibv_qp_init_attr_ex plain = smallest;
  create_qp(plain, {domain, cq}).close();
  return inline_limit({}, native(), smallest, beyond_any_device);
}

QueuePair ProtectionDomain::create_qp(ibv_qp_init_attr& attributes, Parents parents) const {
  ibv_qp_init_attr_ex extended{attributes.qp_context, attributes.send_cq,  attributes.recv_cq,
                               attributes.srq,        attributes.cap,      attributes.qp_type,
                               attributes.sq_sig_all, IBV_QP_INIT_ATTR_PD, live(*this)};
  QueuePair qp = context().create_qp(extended, with(std::move(parents), *this));
  attributes.cap = extended.cap;
  return qp;
}

QpPlan detail::plan_qp(const ProtectionDomain& pd, const QpOptions& options) {
  if (options.type == QpType::xrc_recv)
    throw Error(EINVAL, "an XRC receive QP is made by XrcDomain::create_qp");
  const Context owner = pd.context();
  ibv_qp_cap capacity = options.capacity.native();
  const bool receives = options.type != QpType::xrc_send;
  if (!receives || options.srq) capacity.max_recv_wr = capacity.max_recv_sge = 0;

  const CompletionQueue send_cq = options.send_cq ? options.send_cq : cq_for(owner, capacity.max_send_wr);
  CompletionQueue recv_cq = options.recv_cq;
  if (!recv_cq && receives)
    recv_cq = cq_for(owner, options.srq ? options.srq.query().max_wr : capacity.max_recv_wr);

  ibv_qp_init_attr_ex attributes{.qp_context = options.user_context,
                                 .send_cq = send_cq.native(),
                                 .recv_cq = recv_cq.native(),
                                 .srq = options.srq.native(),
                                 .cap = capacity,
                                 .qp_type = static_cast<ibv_qp_type>(options.type),
                                 .sq_sig_all = options.signal_all ? 1 : 0,
                                 .comp_mask = IBV_QP_INIT_ATTR_PD,
                                 .pd = pd.native(),
                                 .create_flags = to_native(options.flags),
                                 .max_tso_header = options.max_tso_header,
                                 .source_qpn = options.source_qp_num,
                                 .send_ops_flags = to_native(options.operations)};
  if (options.flags != QpFlags::none) attributes.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
  if (options.max_tso_header != 0) attributes.comp_mask |= IBV_QP_INIT_ATTR_MAX_TSO_HEADER;
  if (options.operations != Operations::none) attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  return {attributes, {pd, send_cq, recv_cq, options.srq}};
}

QueuePair ProtectionDomain::create_qp(const QpOptions& options) const {
  QpPlan plan = plan_qp(*this, options);
  return context().create_qp(plan.attributes, std::move(plan.parents));
}

QueuePair::QueuePair(std::shared_ptr<Resource> resource) noexcept : Handle(std::move(resource)) {
  if (!*this) return;
  auto& state = Internals::state<QpResource>(*this);
  posted_to_ = state.bypass ? state.bypass->stand_in() : native();
  extended_ = state.extended.value_or(nullptr);
  // A batch may outlive the state of a borrowed QP.
  // Whether it has FLUSH is then for the headers to say.
  static constinit BatchState unknown{.is_shared = true,
                                      .has_flush = sizeof(ibv_qp_ex) > newer::wr_flush_offset};
  static constinit BatchState unknown_srd{.is_shared = true, .is_srd = true};
  batch_state_ = state.extended ? &state.batches : state.batches.is_srd ? &unknown_srd : &unknown;
  sends_datagrams_ = type() == QpType::ud || state.batches.is_srd;
  posts_take_cq_lock_ = state.provider.posts_take_cq_lock;
  takes_only_batches_ = state.batches.dc_streams != 0;
  if (extended_ != nullptr) batches_.allow(native_);
  if (posts_take_cq_lock_) return;
  receives_.allow(native_);
  if (sends_datagrams_ || type() == QpType::xrc_send) return;
  sends_.allow(native_);
}

ibv_qp_ex* QueuePair::find_extended() const noexcept {
  const auto& state = Internals::state<QpResource>(*this);
  return state.extended.has_value() || state.provider.has_bare_qps ? nullptr : verbs().qp_to_qp_ex(native());
}

Context QueuePair::context() const { return parent_of<Context>(*this, live(*this)->context); }

ProtectionDomain QueuePair::pd() const { return parent_of<ProtectionDomain>(*this, live(*this)->pd); }

CompletionQueue QueuePair::send_cq() const { return parent_of<CompletionQueue>(*this, live(*this)->send_cq); }

CompletionQueue QueuePair::recv_cq() const { return parent_of<CompletionQueue>(*this, live(*this)->recv_cq); }

SharedReceiveQueue QueuePair::srq() const { return parent_of<SharedReceiveQueue>(*this, live(*this)->srq); }

QpQuery QueuePair::query(int mask) const {
  ibv_qp* qp = live(*this);
  QpQuery result{};
  check(verbs().query_qp(qp, &result.attributes, mask, &result.creation), qp->context, "query a QP");
  const auto& bypass = Internals::state<QpResource>(*this).bypass;
  for (ibv_qp_cap* granted : {&result.attributes.cap, &result.creation.cap}) {
    correct_inline_limit(*granted);
    if (bypass && bypass->has_sends()) granted->max_send_wr = bypass->send_depth();
  }
  return result;
}

QpState QueuePair::state() const { return static_cast<QpState>(query(IBV_QP_STATE).attributes.qp_state); }

QpCapacity QueuePair::capacity() const {
  const ibv_qp_cap granted = query(IBV_QP_CAP).creation.cap;
  return {granted.max_send_wr, granted.max_recv_wr, granted.max_send_sge, granted.max_recv_sge,
          granted.max_inline_data};
}

void QueuePair::attach_multicast(const Gid& group, std::uint16_t lid) const {
  const ibv_gid gid = group.native();
  if (const int result = verbs().attach_mcast(live(*this), &gid, lid); result != 0) {
    throw Failure(result).explained(native()->context, "attach a QP to a multicast group", [&]() -> Problem {
      if (!group.is_multicast()) return format("{} is not a multicast address", to_string(group));
      if (type() != QpType::ud && type() != QpType::raw_packet)
        return "only a UD or raw packet QP can be attached";
      return std::nullopt;
    });
  }
  auto& state = Internals::state<QpResource>(*this);
  const std::lock_guard lock(state.mutex);
  state.multicast_groups.emplace_back(group, lid);
}

void QueuePair::detach_multicast(const Gid& group, std::uint16_t lid) const {
  ibv_qp* qp = live(*this);
  const ibv_gid gid = group.native();
  check(verbs().detach_mcast(qp, &gid, lid), qp->context, "detach a QP from a multicast group");
  auto& state = Internals::state<QpResource>(*this);
  const std::lock_guard lock(state.mutex);
  std::erase(state.multicast_groups, std::pair(group, lid));
}

void QueuePair::set_rate_limit(ibv_qp_rate_limit_attr limit) const {
  ibv_qp* qp = live(*this);
  const int result = ibv_modify_qp_rate_limit(qp, &limit);
  if (result == 0) return;
  throw Failure(result).explained(qp->context, "limit the rate of a QP",
                                  [&] { return rate_problem(*this, limit.rate_limit); });
}

ibv_ece QueuePair::query_ece() const {
  ibv_qp* qp = live(*this);
  ibv_ece options{};
  check(verbs().query_ece(qp, &options), qp->context, "query a QP's ECE options");
  return options;
}

ibv_ece QueuePair::set_ece(ibv_ece options) const {
  ibv_qp* qp = live(*this);
  check(verbs().set_ece(qp, &options), qp->context, "set a QP's ECE options");
  return options;
}

bool QueuePair::writes_in_order(Opcode opcode, std::uint32_t flags) const {
  const int order = query_data_in_order(opcode, flags);
  return order > 0 && (order & newer::IBV_QUERY_QP_DATA_IN_ORDER_WHOLE_MSG) != 0;
}

int QueuePair::query_data_in_order(Opcode opcode, std::uint32_t flags) const {
  return verbs().query_qp_data_in_order(live(*this), static_cast<ibv_wr_opcode>(opcode), flags);
}

}  // namespace verbsmith
