#include "verbsmith/cm/channel.hpp"

#include <algorithm>

#include "cm/state.hpp"
#include "verbs/descriptor.hpp"

namespace verbsmith {
namespace detail {
namespace {

// iWARP delivers just the bytes that were sent, and a program that reads a struct from them would overrun.
void pad_private_data(CmEvent& event, bool passive) {
  const PrivateRoom* room = nullptr;
  if (event.type == CmEventType::connect_request) room = &request_room;
  if (event.type == CmEventType::established && !passive) room = &acceptance_room;
  if (event.type == CmEventType::rejected) room = &rejection_room;
  const std::span<const std::byte> sent = event.private_data().bytes();
  if (room == nullptr || sent.size() >= room->connected) return;
  std::vector<std::byte> padded(room->connected);
  std::ranges::copy(sent, padded.begin());
  event.parameters.private_data = padded;
}

CmEvent copy_of(const rdma_cm_event& native) {
  CmEvent event{.type = static_cast<CmEventType>(abi::type_of(native)), .status = native.status};
  event.failure = describe_failure(native, native.status != 0 ? driver::get().take_failure_detail() : "");
  const rdma_conn_param& terms = native.param.conn;
  if (event.type == CmEventType::multicast_join || event.type == CmEventType::multicast_error) {
    event.multicast_context = const_cast<void*>(native.param.ud.private_data);
  } else if (terms.private_data != nullptr) {
    event.parameters.private_data =
        std::span(static_cast<const std::byte*>(terms.private_data), terms.private_data_len);
  }
  if (native.id->qp_type == IBV_QPT_UD) {
    event.datagram = {native.param.ud.ah_attr, native.param.ud.qp_num, native.param.ud.qkey};
  } else {
    event.parameters.responder_resources = terms.responder_resources;
    event.parameters.initiator_depth = terms.initiator_depth;
    event.parameters.retry_count = terms.retry_count;
    event.parameters.rnr_retry_count = terms.rnr_retry_count;
    event.parameters.flow_control = terms.flow_control != 0;
    event.parameters.srq = terms.srq != 0;
    event.parameters.qp_num = terms.qp_num;
  }
  return event;
}

rdma_event_channel* open_channel() {
  librdmacm_start();
  rdma_event_channel* channel = cm().create_event_channel();
  if (channel == nullptr) {
    const int code = errno;
    const bool absent = code == ENODEV || code == ENOENT;
    throw_cm_failure(code, "open a connection manager channel",
                     absent ? "is the module rdma_ucm loaded?" : "");
  }
  make_nonblocking(channel->fd);
  return channel;
}

}  // namespace

ChannelState::ChannelState() : native(open_channel()) {}

ChannelState::~ChannelState() { cm().destroy_event_channel(native); }

std::shared_ptr<IdState> ChannelState::enrol(rdma_cm_id* id, bool synchronous) {
  auto state = support::race_detector::make_shared<IdState>(id, shared_from_this(), synchronous);
  const std::lock_guard lock(mutex);
  ids[id] = state;
  return state;
}

std::optional<CmEvent> ChannelState::poll() {
  for (;;) {
    // Declared first: destroying an id waits for the acknowledgement, and takes locks.
    std::shared_ptr<IdState> id;
    std::shared_ptr<IdState> listener;
    CmEvent event;
    {
      const std::lock_guard lock(mutex);
      rdma_cm_event* taken = nullptr;
      if (cm().get_cm_event(native, &taken) != 0) {
        if (errno == EAGAIN) return std::nullopt;
        throw_cm_failure(errno, "take a connection manager event");
      }
      const std::unique_ptr<rdma_cm_event, int (*)(rdma_cm_event*)> acknowledge(taken, cm().ack_cm_event);
      const auto find = [&](const rdma_cm_id* key) {
        const auto entry = ids.find(key);
        return entry == ids.end() ? nullptr : entry->second.lock();
      };
      if (abi::type_of(*taken) == RDMA_CM_EVENT_CONNECT_REQUEST) {
        id = enrol(taken->id, false);
        listener = find(taken->listen_id);
        if (!listener) continue;
      } else if (id = find(taken->id); !id) {
        // Another thread is destroying it.
        continue;
      }
      event = copy_of(*taken);
      if (is_iwarp(*taken->id)) pad_private_data(event, id->passive);
    }
    if (listener) {
      id->note_request(*listener, event);
    } else {
      id->follow_answer(event);
      id->note(event);
    }
    event.id = CmId(std::move(id));
    event.listener = CmId(std::move(listener));
    return event;
  }
}

}  // namespace detail

CmChannel CmChannel::create() {
  CmChannel channel;
  channel.state_ = support::race_detector::make_shared<detail::ChannelState>();
  return channel;
}

const std::shared_ptr<detail::ChannelState>& CmChannel::state() const {
  if (!state_) throw Error(EBADF, "the connection manager channel is closed");
  return state_;
}

rdma_event_channel* CmChannel::native() const noexcept { return state_ ? state_->native : nullptr; }

int CmChannel::fd() const { return state()->native->fd; }

CmId CmChannel::create_id(PortSpace space) const {
  rdma_cm_id* id = nullptr;
  detail::check_cm(detail::cm().create_id(state()->native, &id, nullptr, static_cast<rdma_port_space>(space)),
                   "create an id");
  return CmId(state_->enrol(id, false));
}

std::optional<CmEvent> CmChannel::poll() const { return state()->poll(); }

CmEvent CmChannel::wait(const Wait& wait) const {
  const Wait limit = wait.started();
  for (;;) {
    if (auto event = poll()) return std::move(*event);
    limit.until_readable({fd()}, "a connection manager event");
  }
}

}  // namespace verbsmith
