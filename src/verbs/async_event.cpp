// A context's asynchronous events, and the way from the pointer in one to a handle.
#include <algorithm>
#include <unordered_map>

#include "support/signal_block.hpp"
#include "verbs/descriptor.hpp"
#include "verbs/mutex.hpp"
#include "verbs/qp_resource.hpp"
#include "verbsmith/context.hpp"
#include "verbsmith/queue_pair.hpp"
#include "verbsmith/work_queue.hpp"

namespace verbsmith {

using namespace detail;

namespace {

struct EventSubjects {
  struct Subject {
    const Resource* resource;
    std::weak_ptr<Resource> handle;
    bool owned;
  };

  /// Of several that wrap one object, the owner lives longest.
  const Subject* find(const void* native) const noexcept {
    const Subject* found = nullptr;
    for (auto [entry, end] = by_native.equal_range(native); entry != end; ++entry) {
      if (found == nullptr || entry->second.owned) found = &entry->second;
    }
    return found;
  }

  Uninterrupted<std::mutex> mutex;
  std::unordered_multimap<const void*, Subject> by_native;
};

About topic_of(EventType type) noexcept {
  switch (static_cast<int>(type)) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED: return About::qp;
    case IBV_EVENT_CQ_ERR: return About::cq;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED: return About::srq;
    case IBV_EVENT_WQ_FATAL: return About::work_queue;
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER: return About::port;
    default: return About::nothing;
  }
}

}  // namespace

void detail::remember_for_events(const std::shared_ptr<Resource>& resource, bool owned) {
  auto& subjects = process_wide<EventSubjects>();
  const std::lock_guard lock(subjects.mutex);
  subjects.by_native.emplace(resource->native(), EventSubjects::Subject{resource.get(), resource, owned});
}

void detail::forget_for_events(const Resource& resource) noexcept {
  auto& subjects = process_wide<EventSubjects>();
  const std::lock_guard lock(subjects.mutex);
  const auto [first, last] = subjects.by_native.equal_range(resource.native());
  const auto found =
      std::find_if(first, last, [&](const auto& entry) { return entry.second.resource == &resource; });
  if (found != last) subjects.by_native.erase(found);
}

// It never follows the pointer, since the caller may have acknowledged the event long ago.
AsyncEvent::AsyncEvent(const ibv_async_event& event) noexcept : event_(event) {
  if (subject() == nullptr) return;
  auto& subjects = process_wide<EventSubjects>();
  const std::lock_guard lock(subjects.mutex);
  const EventSubjects::Subject* found = subjects.find(subject());
  if (found == nullptr || found->resource->topic != topic_of(type())) return;
  resource_ = found->handle;
  is_known_ = true;
  if (topic_of(type()) == About::qp) qp_num_ = static_cast<const QpResource*>(found->resource)->number;
}

std::optional<AsyncEvent> Context::poll_event() const {
  if (!is_readable(live(*this)->async_fd)) return std::nullopt;
  const support::SignalBlock block;  // destroying the event's object waits for the acknowledgement
  ibv_async_event taken{};
  if (verbs().get_async_event(native(), &taken) != 0) {
    const Failure failure(see_errno);
    if (failure.code() == EAGAIN || failure.code() == EINTR) return std::nullopt;
    throw failure.error(native(), "read an asynchronous event");
  }
  AsyncEvent event(taken);
  // Also for a QP that has no handle.
  if (topic_of(event.type()) == About::qp) event.qp_num_ = taken.element.qp->qp_num;
  verbs().ack_async_event(&taken);
  return event;
}

AsyncEvent Context::wait_event(const Wait& wait) const {
  const Wait fixed = wait.started();
  while (true) {
    if (const std::optional<AsyncEvent> event = poll_event()) return *event;
    fixed.until_readable({event_fd()}, "an asynchronous event");
  }
}

QueuePair AsyncEvent::qp() const noexcept {
  return QueuePair(topic_of(type()) == About::qp ? resource_.lock() : nullptr);
}

CompletionQueue AsyncEvent::cq() const noexcept {
  return CompletionQueue(topic_of(type()) == About::cq ? resource_.lock() : nullptr);
}

SharedReceiveQueue AsyncEvent::srq() const noexcept {
  return SharedReceiveQueue(topic_of(type()) == About::srq ? resource_.lock() : nullptr);
}

WorkQueue AsyncEvent::work_queue() const noexcept {
  return WorkQueue(topic_of(type()) == About::work_queue ? resource_.lock() : nullptr);
}

std::optional<int> AsyncEvent::port() const noexcept {
  if (topic_of(type()) != About::port) return std::nullopt;
  return event_.element.port_num;
}

const void* AsyncEvent::subject() const noexcept {
  return topic_of(type()) > About::port ? event_.element.qp : nullptr;
}

}  // namespace verbsmith
