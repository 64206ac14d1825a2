#include "verbsmith/completion_channel.hpp"

#include "verbs/completion_state.hpp"
#include "verbs/descriptor.hpp"

namespace verbsmith {

using namespace detail;

namespace {

/// Empty if the CQ's last handle is gone, and its destruction only waits for this event's acknowledgement.
CompletionQueue handle_of(const CompletionChannel& channel, ibv_cq* cq) {
  auto& state = Internals::state<CompletionChannelState>(channel);
  std::unique_lock lock(state.mutex);
  const auto known = state.queues.find(cq);
  if (known != state.queues.end()) return CompletionQueue(known->second.lock());
  lock.unlock();
  return CompletionQueue::borrow(cq, {channel});
}

}  // namespace

template <>
std::shared_ptr<Resource> detail::wrap(ibv_comp_channel* native, Ownership ownership, Parents parents) {
  return wrap_as<CompletionChannelState>(native, ownership, std::move(parents));
}

CompletionChannel Context::create_channel() const {
  ibv_comp_channel* channel =
      check(verbs().create_comp_channel(live(*this)), native(), "create a completion channel");
  make_nonblocking(channel->fd);
  return CompletionChannel::adopt(channel, {*this});
}

Context CompletionChannel::context() const { return parent_of<Context>(*this, live(*this)->context); }

CompletionQueue CompletionChannel::poll() const {
  release_cq_lock();  // irdma takes it for an event
  while (is_readable(live(*this)->fd)) {
    const support::SignalBlock block;  // destroying the CQ waits for the acknowledgement
    ibv_cq* cq = nullptr;
    void* user_context = nullptr;
    if (verbs().get_cq_event(native(), &cq, &user_context) != 0) {
      const Failure failure(see_errno);
      if (failure.code() == EAGAIN || failure.code() == EINTR) break;
      throw failure.error(native()->context, "read a completion event");
    }
    CompletionQueue queue = handle_of(*this, cq);
    verbs().ack_cq_events(cq, 1);
    if (queue) return queue;
  }
  return {};
}

CompletionQueue CompletionChannel::wait(const Wait& wait) const {
  const Wait fixed = wait.started();
  while (true) {
    if (CompletionQueue queue = poll()) return queue;
    fixed.until_readable({fd()}, "a completion event");
  }
}

}  // namespace verbsmith
