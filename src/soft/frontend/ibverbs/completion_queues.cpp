// Making, changing and destroying CQs and their channels.
#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"
#include "soft/runtime/unrequested_fields.hpp"
#include "soft/soft.hpp"
#include "soft/strict/checked_cq.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint64_t timestamp_fields =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
constexpr std::uint64_t known_wc_flags =
    std::uint64_t{IBV_WC_STANDARD_FLAGS} | timestamp_fields | IBV_WC_EX_WITH_CVLAN | IBV_WC_EX_WITH_TM_INFO;

void check_attributes(const ContextHandle& context, const ibv_cq_init_attr_ex& wanted) {
  const Device& device = context.device;
  const auto& features = device.features();
  refuse_unknown(wanted.comp_mask, IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD, "comp_mask");
  refuse_unknown(wanted.wc_flags, known_wc_flags, "wc_flags");
  device.require((wanted.wc_flags & IBV_WC_EX_WITH_TM_INFO) == 0 || features.tm_caps.max_num_tags != 0,
                 "tag matching");
  if (wanted.comp_vector >= static_cast<std::uint32_t>(context.context.num_comp_vectors)) {
    refuse(EINVAL, "comp_vector is {}, and the device has {}", static_cast<int>(wanted.comp_vector),
           context.context.num_comp_vectors);
  }
  if (wanted.channel != nullptr) context.check_owns(wanted.channel->context, "completion channel");
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* wanted) {
  return pointer_result({"ibv_create_cq", context}, [&]() -> ibv_cq_ex* {
    ContextHandle& owner = ContextHandle::of(context);
    check_attributes(owner, *wanted);
    const std::uint32_t flags = (wanted->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? wanted->flags : 0;
    refuse_unknown(flags, IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN, "flags");
    const PdHandle* parent =
        (wanted->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0 ? &PdHandle::of(wanted->parent_domain) : nullptr;
    const Allocator allocator = parent != nullptr ? parent->allocator : Allocator{};
    if (parent != nullptr) owner.check_owns(parent->context, "parent domain");
    Cq::Storage storage(owner.device, wanted->cqe, allocator);

    const ControlGuard guard;
    auto* cq = new CqHandle(owner.share(),
                            {.parent_domain = parent != nullptr ? parent->domain.get() : nullptr,
                             .wants_timestamps = (wanted->wc_flags & timestamp_fields) != 0,
                             .ignores_overrun = (flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN) != 0},
                            storage);
    cq->allocator = allocator;
    cq->context = context;
    cq->channel = wanted->channel;
    cq->event_channel = Use(static_cast<ChannelHandle*>(wanted->channel));
    if (cq->channel != nullptr) ++cq->channel->refcnt;
    cq->cq_context = wanted->cq_context;
    cq->handle = cq->cq.handle();
    cq->cqe = static_cast<int>(cq->cq.granted_size());
    offer_extended_polling(*cq);
    if (cq->cq.check() != nullptr) {
      report_unrequested_fields(*cq, wanted->wc_flags);
      strict::CheckedCq::of(cq->cq).is_single_threaded = (flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED) != 0;
    }
    return cq;
  });
}

int modify_cq(ibv_cq* cq, ibv_modify_cq_attr* wanted) {
  return errno_result({"ibv_modify_cq", cq}, [&] {
    const Device& device = CqHandle::of(cq).owner->device;
    device.require(device.features().cq_mod_caps.max_cq_count != 0, "CQ moderation");
    refuse_unknown(wanted->attr_mask, IBV_CQ_ATTR_MODERATE, "attr_mask", EINVAL);
    const CallGuard guard;
    if (wanted->attr_mask != 0)
      CqHandle::of(cq).cq.moderate(wanted->moderate.cq_count, wanted->moderate.cq_period);
  });
}

}  // namespace

void offer_completion_queues(verbs_context& table) {
  table.create_cq_ex = create_cq_ex;
  table.modify_cq = modify_cq;
}

ibv_cq* verbs::create_cq(ibv_context* context, int size, void* cq_context, ibv_comp_channel* channel,
                         int vector) {
  ibv_cq_init_attr_ex wanted{.cqe = static_cast<std::uint32_t>(size),
                             .cq_context = cq_context,
                             .channel = channel,
                             .comp_vector = static_cast<std::uint32_t>(vector)};
  return ibv_cq_ex_to_cq(create_cq_ex(context, &wanted));
}

int verbs::resize_cq(ibv_cq* handle, int wanted) {
  return errno_result({"ibv_resize_cq", handle}, [&] {
    CqHandle& named = CqHandle::of(handle);
    Cq::Storage storage(named.owner->device, wanted, named.allocator);
    const ControlGuard guard;
    named.cq.resize(storage);
    named.cqe = static_cast<int>(named.cq.granted_size());
  });
}

int verbs::destroy_cq(ibv_cq* handle) {
  return errno_result(Call::teardown("ibv_destroy_cq", handle), [&] {
    QueueMemory memory;
    const ControlGuard guard;
    CqHandle& named = CqHandle::of(handle);
    named.cq.refuse_if_used("CQ");
    if (named.cq.is_armed()) guard.runtime().policy().count_armed(-1);
    named.cq.disarm();
    named.owner->events.withdraw(named);
    if (named.event_channel) named.event_channel->events.withdraw(named);
    named.await_acknowledgements(guard.runtime());
    if (named.channel != nullptr) --named.channel->refcnt;
    memory = named.cq.retire();
    delete &named;
  });
}

ibv_comp_channel* verbs::create_comp_channel(ibv_context* context) {
  return pointer_result({"ibv_create_comp_channel", context}, [&]() -> ibv_comp_channel* {
    const ControlGuard guard;
    auto* channel = new ChannelHandle(ContextHandle::of(context).share());
    channel->context = context;
    channel->fd = channel->events.descriptor();
    return channel;
  });
}

int verbs::destroy_comp_channel(ibv_comp_channel* handle) {
  return errno_result(Call::teardown("ibv_destroy_comp_channel", handle), [&] {
    const ControlGuard guard;
    auto* channel = static_cast<ChannelHandle*>(handle);
    channel->refuse_if_used("completion channel");
    delete channel;
  });
}

int verbs::get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  const int error = errno_result(Call::local("ibv_get_cq_event", channel), [] {
    // The application may have polled for long since it armed the CQ.
    const CallGuard guard;
    guard.runtime().prepare_to_sleep();
  });
  if (error != 0) return -1;
  ibv_async_event event{};
  if (static_cast<ChannelHandle*>(channel)->events.wait(event) != 0) return -1;
  *cq = event.element.cq;
  *cq_context = event.element.cq->cq_context;
  return 0;
}

void verbs::ack_cq_events(ibv_cq* cq, unsigned count) {
  const LockGuard guard;
  CqHandle::of(cq).acknowledge(count);
}

}  // namespace verbsmith::soft
