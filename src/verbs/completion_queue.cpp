#include "verbsmith/completion_queue.hpp"

#include <algorithm>

#include "verbs/completion_state.hpp"
#include "verbs/explain.hpp"
#include "verbs/provider.hpp"

namespace verbsmith {

using namespace detail;
using namespace std::chrono_literals;

namespace {

constexpr auto shortest_nap = 50us;
constexpr auto longest_nap = 1000us;

std::optional<Completion> spin(const CompletionQueue& cq, SpinPolicy& policy, const Wait& wait) {
  std::optional<Completion> completion;
  static_cast<void>(policy.spin(wait, [&] {
    completion = cq.poll_one();
    return completion ? Polled::done : Polled::nothing;
  }));
  return completion;
}

void request_event(ibv_cq* cq, bool solicited_only) {
  release_cq_lock();
  check(ibv_req_notify_cq(cq, solicited_only ? 1 : 0), cq->context, "arm a CQ");
}

void refuse_bypassed(const CqState& cq, std::string_view what) {
  if (cq.bypass) throw Error(EINVAL, format("a CQ of the direct data path cannot {}", what));
}

}  // namespace

namespace detail {

void refuse_bypassed_cq(const AnyHandle& handle, const ibv_cq* cq, const char* user) {
  if (const auto state = Internals::state(handle).ancestor(cq))
    refuse_bypassed(static_cast<CqState&>(*state), format("serve {}", user));
}

CqState::CqState(ibv_cq* cq, Destroy destroy, Parents parents) noexcept
    : Resource(cq, destroy, std::move(parents)),
      channel_(static_cast<CompletionChannelState*>(ancestor(cq->channel).get())),
      shares_lock_(provider_of(cq->context).shares_cq_lock) {}

CqState::~CqState() {
  if (channel_ == nullptr) return;
  const std::lock_guard lock(channel_->mutex);
  // The entry may by now be that of another handle, or of a new CQ at the same address.
  const auto entry = channel_->queues.find(cq());
  if (entry != channel_->queues.end() && entry->second.expired()) channel_->queues.erase(entry);
  channel_->queue_count = channel_->queues.size();
}

void CqState::on_shared(const std::shared_ptr<Resource>& self) {
  if (channel_ == nullptr) return;
  const std::lock_guard lock(channel_->mutex);
  std::weak_ptr<Resource>& entry = channel_->queues[cq()];
  if (entry.expired()) entry = self;
  channel_->queue_count = channel_->queues.size();
}

int CqState::destroy() noexcept {
  if (poll.cq != nullptr) end_polls(poll);
  return Resource::destroy();
}

bool CqState::has_channel_to_itself() const {
  return channel_ != nullptr && channel_->serves_waits && cq()->channel->refcnt <= 1 &&
         channel_->queue_count == 1;
}

template <>
std::shared_ptr<Resource> wrap(ibv_cq* native, Ownership ownership, Parents parents) {
  return wrap_as<CqState>(native, ownership, std::move(parents));
}

Problem cq_problem(const Context& context, std::int64_t entries, std::int64_t vector) {
  if (vector < 0 || vector >= context.completion_vectors()) {
    return format("the completion vector is {}, but the device has {}, from 0", vector,
                  context.completion_vectors());
  }
  return rules::cq_size_problem(entries, context.query_device());
}

void throw_poll_failure(ibv_cq* cq, int result) { fail(result, cq->context, "poll a CQ"); }

}  // namespace detail

CompletionQueue Context::create_cq(int entries) const { return create_cq({.entries = entries}); }

CompletionQueue Context::create_cq(const CqOptions& options) const {
  return create_with_channel(*this, options, [&](const CompletionChannel& channel) {
    require_own(live(*this), channel.native(), "completion channel");
    ibv_cq* cq =
        verbs().create_cq(native(), options.entries, options.user_context, channel.native(), options.vector);
    if (cq != nullptr) return CompletionQueue::adopt(cq, {*this, channel});
    throw Failure(see_errno).explained(native(), "create a CQ",
                                       [&] { return cq_problem(*this, options.entries, options.vector); });
  });
}

CompletionQueue::CompletionQueue(std::shared_ptr<Resource> resource) noexcept : Handle(std::move(resource)) {
  if (!*this) return;
  const auto& state = Internals::state<CqState>(*this);
  polled_ = state.bypass ? state.bypass->stand_in() : native();
  is_plain_ = !state.bypass && !state.polls_must_pause();
}

Context CompletionQueue::context() const { return parent_of<Context>(*this, live(*this)->context); }

CompletionChannel CompletionQueue::channel() const {
  return parent_of<CompletionChannel>(*this, live(*this)->channel);
}

Completion CompletionQueue::wait(const Wait& wait) const { return *wait_or_readable(-1, wait); }

std::optional<Completion> CompletionQueue::wait_or_readable(int descriptor, const Wait& wait) const {
  live(*this);
  auto& state = Internals::state<CqState>(*this);
  if (state.poll.entry != nullptr) throw_out_of_order("wait within a batch: call end_poll first");
  if (std::optional<Completion> completion = poll_one()) return completion;
  const Wait fixed = wait.started();
  if (std::optional<Completion> completion = spin(*this, state.spin_policy, fixed)) return completion;

  Watch::Place place(state.watch);
  for (auto nap = shortest_nap;; nap = std::min(2 * nap, longest_nap)) {
    bool is_ready = false;
    if (!place.is_first()) {
      is_ready = place.follow(descriptor, fixed);
    } else {
      const bool takes_events = state.has_channel_to_itself();
      if (takes_events) {
        request_event(native(), false);
        // An entry that came before the arming raises no event.
        if (std::optional<Completion> completion = poll_one()) return completion;
      }
      std::array<pollfd, 2> events = {
          {{descriptor, POLLIN, 0}, {takes_events ? native()->channel->fd : -1, POLLIN, 0}}};
      static_cast<void>((takes_events ? fixed : fixed.at_most(nap)).poll(events));
      if (events[1].revents != 0 && state.has_channel_to_itself()) static_cast<void>(channel().poll());
      is_ready = events[0].revents != 0;
    }

    if (std::optional<Completion> completion = poll_one()) return completion;
    if (is_ready) return std::nullopt;
    if (fixed.expired()) throw Error(ETIMEDOUT, "timed out waiting for a completion");
  }
}

void CompletionQueue::arm(bool solicited_only) const {
  ibv_cq* cq = live(*this);
  refuse_bypassed(Internals::state<CqState>(*this), "raise events");
  Internals::state<CqState>(*this).leave_channel_to_program();
  request_event(cq, solicited_only);
}

void CompletionQueue::resize(int entries) const {
  ibv_cq* cq = live(*this);
  refuse_bypassed(Internals::state<CqState>(*this), "be resized");
  PollState& poll = Internals::state<CqState>(*this).poll;
  if (poll.entry != nullptr) throw_out_of_order("resize within a batch: call end_poll first");
  release_cq_lock();
  if (std::exchange(poll.is_latest_in_ring, false)) poll.saved.save(poll);  // the ring is about to be freed
  const int result = verbs().resize_cq(cq, entries);
  if (result == 0) return;
  throw Failure(result).explained(cq->context, "resize a CQ",
                                  [&] { return cq_problem(context(), entries, 0); });
}

void CompletionQueue::moderate(std::uint16_t count, std::chrono::microseconds period) const {
  if (period.count() < 0 || period.count() > UINT16_MAX) {
    throw Error(EINVAL,
                format("the moderation period is {} us, but must be 0 to {}", period.count(), UINT16_MAX));
  }
  modify(
      {.attr_mask = IBV_CQ_ATTR_MODERATE, .moderate = {count, static_cast<std::uint16_t>(period.count())}});
}

void CompletionQueue::modify(ibv_modify_cq_attr attributes) const {
  ibv_cq* cq = live(*this);
  check(ibv_modify_cq(cq, &attributes), cq->context, "moderate a CQ");
}

}  // namespace verbsmith
