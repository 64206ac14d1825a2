// Making, changing and destroying CQs and their channels.
#include "rules/rules.hpp"
#include "soft/device/completion_queue.hpp"
#include "soft/fault/call.hpp"
#include "soft/soft.hpp"
#include "soft/verbs/operations.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint64_t timestamp_fields =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
constexpr std::uint64_t known_fields =
    std::uint64_t{IBV_WC_STANDARD_FLAGS} | timestamp_fields | IBV_WC_EX_WITH_CVLAN | IBV_WC_EX_WITH_TM_INFO;

void check_attributes(const Context& context, const ibv_cq_init_attr_ex& wanted) {
  const Device& device = context.device;
  const auto& features = device.profile.attributes;
  refuse_unknown(wanted.comp_mask, IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD, "comp_mask");
  refuse_unknown(wanted.wc_flags, known_fields, "wc_flags");
  device.require((wanted.wc_flags & timestamp_fields) == 0 || features.completion_timestamp_mask != 0,
                 "completion timestamps");
  device.require((wanted.wc_flags & IBV_WC_EX_WITH_TM_INFO) == 0 || features.tm_caps.max_num_tags != 0,
                 "tag matching");
  refuse_if(rules::cq_size_fault(wanted.cqe, device.limits()));
  if (wanted.comp_vector >= static_cast<std::uint32_t>(context.context.num_comp_vectors)) {
    refuse(EINVAL, "comp_vector is {}, and the device has {}", static_cast<int>(wanted.comp_vector),
           context.context.num_comp_vectors);
  }
  if (wanted.channel != nullptr) context.check_owns(wanted.channel->context, "completion channel");
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* wanted) {
  return pointer_result({"ibv_create_cq", context}, [&]() -> ibv_cq_ex* {
    Context& owner = Context::of(context);
    check_attributes(owner, *wanted);
    const std::uint32_t flags = (wanted->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? wanted->flags : 0;
    refuse_unknown(flags, IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN, "flags");
    const Pd* parent =
        (wanted->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0 ? &Pd::of(wanted->parent_domain) : nullptr;
    const Allocator allocator = parent != nullptr ? parent->allocator : Allocator{};
    const auto size = Cq::granted_size(wanted->cqe, owner.device.limits());
    QueueMemory memory(allocator, QueueKind::completion, size, sizeof(Completion));

    const ControlTurn turn;
    auto cq = std::make_unique<Cq>();
    cq->owner = owner.share();
    cq->quota = claim(owner.device.cqs, owner.device.limits().max_cq, "max_cq");
    if (parent != nullptr) {
      owner.check_owns(parent->context, "parent domain");
      if (!parent->domain->base) refuse(EINVAL, "parent_domain is a plain protection domain");
      cq->parent_domain = parent->use();
    }
    cq->allocator = allocator;
    cq->context = context;
    cq->channel = wanted->channel;
    cq->event_channel = Use(static_cast<Channel*>(wanted->channel));
    cq->cq_context = wanted->cq_context;
    cq->handle = HandleTable::new_handle();
    cq->wants_timestamps = (wanted->wc_flags & timestamp_fields) != 0;
    cq->ignores_overrun = (flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN) != 0;
    cq->move_to(memory, size);
    offer_extended_polling(*cq);
    return cq.release();
  });
}

int modify_cq(ibv_cq* cq, ibv_modify_cq_attr* wanted) {
  return errno_result({"ibv_modify_cq", cq}, [&] {
    const Device& device = Cq::of(cq).owner->device;
    const auto [max_count, max_period] = device.profile.attributes.cq_mod_caps;
    device.require(max_count != 0, "CQ moderation");
    refuse_unknown(wanted->attr_mask, IBV_CQ_ATTR_MODERATE, "attr_mask", EINVAL);
    if (wanted->attr_mask == 0) return;
    const auto [count, period] = wanted->moderate;
    if (count > max_count || period > max_period) {
      refuse(EINVAL, "cq_count {} and cq_period {} must be within {} and {}", count, period, max_count,
             max_period);
    }
    const Turn turn;
    Cq::of(cq).moderate(count, period * microsecond);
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
    Cq& cq = Cq::of(handle);
    const auto& limits = cq.owner->device.limits();
    refuse_if(rules::cq_size_fault(wanted, limits));
    const auto size = Cq::granted_size(wanted, limits);
    QueueMemory memory(cq.allocator, QueueKind::completion, size, sizeof(Completion));
    const ControlTurn turn;
    if (cq.size() > static_cast<std::uint32_t>(wanted)) {
      refuse(EINVAL, "the CQ holds {} completions, which do not fit in {}", cq.size(), wanted);
    }
    cq.move_to(memory, size);
  });
}

int verbs::destroy_cq(ibv_cq* handle) {
  return errno_result(Call::teardown("ibv_destroy_cq", handle), [&] {
    QueueMemory memory;
    const ControlTurn turn;
    Cq& cq = Cq::of(handle);
    refuse_if_used(cq.users, "CQ");
    cq.stop_events();
    cq.await_acknowledgements(turn.node);
    memory = cq.release_memory();
    delete &cq;
  });
}

ibv_comp_channel* verbs::create_comp_channel(ibv_context* context) {
  return pointer_result({"ibv_create_comp_channel", context}, [&]() -> ibv_comp_channel* {
    const ControlTurn turn;
    auto* channel = new Channel(Context::of(context).share());
    channel->context = context;
    channel->fd = channel->events.descriptor();
    return channel;
  });
}

int verbs::destroy_comp_channel(ibv_comp_channel* handle) {
  return errno_result(Call::teardown("ibv_destroy_comp_channel", handle), [&] {
    const ControlTurn turn;
    auto* channel = static_cast<Channel*>(handle);
    refuse_if_used(channel->users, "completion channel");
    delete channel;
  });
}

int verbs::get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  const int error = errno_result(Call::local("ibv_get_cq_event", channel), [] {
    // The application may have polled for long since it armed the CQ.
    const Turn turn;
    turn.node.rest();
  });
  if (error != 0) return -1;
  ibv_async_event event{};
  if (static_cast<Channel*>(channel)->events.wait(event) != 0) return -1;
  *cq = event.element.cq;
  *cq_context = event.element.cq->cq_context;
  return 0;
}

void verbs::ack_cq_events(ibv_cq* cq, unsigned count) {
  const Turn turn;
  Cq::of(cq).acknowledge(count);
}

}  // namespace verbsmith::soft
