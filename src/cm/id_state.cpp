// How an id follows its events, and how several threads wait for those of a synchronous one.
#include "cm/state.hpp"

namespace verbsmith::detail {
namespace {

constexpr std::uint8_t short_rnr_timer = 12;  // 0.64 ms

}  // namespace

IdState::~IdState() {
  if (mark_.inherited()) return;
  // The QP may live on, and nothing else would flush it.
  if (established && !disconnect_called && native->qp_type != IBV_QPT_UD) cm().disconnect(native);
  {
    const std::lock_guard lock(channel->mutex);
    channel->ids.erase(native);
    native->qp = nullptr;
  }
  cm().destroy_id(native);
}

// The connection manager makes a sender that found no receive wait 655 ms. That long wait is all the patience
// that a peer with few retries has, so it is shortened only for one that retries for ever.
void IdState::shorten_rnr_delay() const noexcept {
  if (!peer_retries_for_ever || !qp || qp.type() != QpType::rc) return;
  ibv_qp_attr attributes{.min_rnr_timer = short_rnr_timer};
  if (driver::get().verbs.modify_qp(qp.native(), &attributes, IBV_QP_MIN_RNR_TIMER) != 0) {
    // iWARP has no such timer, and a QP that has failed needs none.
    driver::get().take_failure_detail();
  }
}

// No event says so before the request is accepted. The id just has no QP attributes any more.
bool IdState::find_withdrawn(int code) {
  const Lock lock(mutex);
  if (!passive || answered) return false;
  // On iWARP it shows only when the answer finds the TCP connection closed.
  if (code == ECONNRESET || code == EPIPE) return ended = true;
  ibv_qp_attr attributes{.qp_state = IBV_QPS_INIT};
  int mask = 0;
  if (cm().init_qp_attr(native, &attributes, &mask) == 0) return false;
  driver::get().take_failure_detail();
  return ended = true;
}

void IdState::throw_if_withdrawn(int code) {
  if (!find_withdrawn(code)) return;
  throw Error(ECONNABORTED,
              format("{} has withdrawn its request", to_string(SocketAddress(rdma_get_peer_addr(native)))));
}

void IdState::throw_if_inherited() const {
  if (mark_.inherited()) throw Error(EINVAL, "the id belongs to the process that this one was forked from");
}

void IdState::note(const CmEvent& event) {
  const Lock lock(mutex);
  switch (event.type) {
    case CmEventType::established:
      established = true;
      if (passive) break;
      shorten_rnr_delay();
      [[fallthrough]];
    case CmEventType::connect_response:
    case CmEventType::multicast_join: peer_event = event; break;
    case CmEventType::rejected:
    case CmEventType::unreachable: peer_event = event; [[fallthrough]];
    case CmEventType::connect_error: ended = true; break;
    case CmEventType::device_removal: ended = removed = disconnect_called = true; break;
    case CmEventType::disconnected:
      ended = true;
      // Only this flushes the QP, and lets the peer's own disconnecting end.
      if (synchronous && !std::exchange(disconnect_called, true)) cm().disconnect(native);
      break;
    default: break;
  }
}

// No other thread knows this id yet.
void IdState::note_request(IdState& listener, const CmEvent& request) {
  const Lock lock(listener.mutex);
  try {
    if (!listener.known_device && listener.native->verbs == nullptr) {
      listener.known_device = shared_device(native->verbs);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): using the request's id gives the same error
  }
  pd = listener.pd;
  passive = true;
  peer_event = request;
}

SharedDevice& IdState::device() {
  const Lock lock(mutex);
  if (!known_device && native->verbs == nullptr) {
    throw Error(EINVAL, "the id has no device yet: bind it to a device's address, or resolve an address");
  }
  // A forked child has devices of its own.
  if (!known_device || (mark_.inherited() && native->verbs != nullptr))
    known_device = shared_device(native->verbs);
  return *known_device;
}

// A listener stays with the device that had its address when it was bound, and hears nothing once a bond has
// failed over to another. Only a new id can bind again. It takes the old one's place, so that every handle
// and the descriptor stay good.
void IdState::listen_anew() {
  const Lock lock(mutex);
  const SocketAddress address(rdma_get_local_addr(native));
  const std::string action =
      format("listen at {} again, after its interface has changed", to_string(address));
  ended = true;
  listening = false;
  rdma_cm_id* replacement = nullptr;
  check_cm(cm().create_id(channel->native, &replacement, native->context, native->ps), action);
  {
    const std::lock_guard events_lock(channel->mutex);
    auto entry = channel->ids.extract(native);
    entry.key() = replacement;
    channel->ids.insert(std::move(entry));
  }
  cm().destroy_id(std::exchange(native, replacement));
  known_device.reset();
  for (auto& [key, value] : options) {
    check_cm(cm().set_option(native, key.first, key.second, value.data(), value.size()), action);
  }
  check_cm(cm().bind_addr(native, address.native()), action);
  check_cm(cm().listen(native, backlog), action);
  ended = false;
  listening = true;
}

void IdState::move_to(std::shared_ptr<ChannelState> target, bool make_synchronous) {
  const Lock lock(mutex);
  const std::shared_ptr<ChannelState> source = channel;
  if (source == target) return;
  const std::scoped_lock both(source->mutex, target->mutex);
  check_cm(cm().migrate_id(native, target->native), "move the id to another channel");
  target->ids.insert(source->ids.extract(native));
  channel = std::move(target);
  synchronous = make_synchronous;
}

bool IdState::take_event() {
  auto event = channel->poll();
  if (!event) return false;
  // The inbox must not keep its own id alive.
  event->listener = {};
  if (event->type == CmEventType::connect_request) {
    event->id.migrate({});
  } else if (event->id.native() == native) {
    event->id = {};
  } else {
    return true;
  }
  inbox.push_back(std::move(*event));
  return true;
}

// Taking an event makes the descriptor unreadable again, and a thread that had yet to wake would sleep on.
// So the event stays until the last watcher has woken, and that one takes it for all.
void IdState::stop_watching(Lock& lock, bool readable) {
  lock.lock();
  readable_ = readable_ || readable;
  if (--watchers_ > 0) {
    if (readable) round_over_.wait(lock, [&, round = round_] { return round_ != round; });
  } else if (std::exchange(readable_, false)) {
    ++round_;
    round_over_.notify_all();
    take_event();
  }
}

void IdState::watch(Lock& lock, const Sleep& sleep) {
  ++watchers_;
  const int descriptor = channel->native->fd;
  lock.unlock();
  bool readable = false;
  try {
    readable = sleep(descriptor);
  } catch (...) {
    stop_watching(lock, false);
    throw;
  }
  stop_watching(lock, readable);
}

void IdState::refresh() {
  const Lock lock(mutex);
  while (synchronous && !listening && watchers_ == 0 && take_event()) {
  }
}

CmEvent IdState::next_event(Lock& lock, const Wait& wait, std::string_view what) {
  while (inbox.empty()) {
    if (removed) throw Error(ENODEV, "the device was removed");
    watch(lock, [&](int descriptor) { return wait.until_readable({descriptor}, what) == 0; });
  }
  CmEvent event = std::move(inbox.front());
  inbox.pop_front();
  return event;
}

}  // namespace verbsmith::detail
