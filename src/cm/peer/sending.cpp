// The send queue of a connection, and its messages. The device sees the application's memory only if that is
// a region: all else passes through a ring of slots, which is why a task can be cancelled at any time.
#include "cm/peer/state.hpp"
#include "support/format.hpp"
#include "support/payload_copy.hpp"
#include "verbs/region_access.hpp"

namespace verbsmith::detail {
std::size_t PeerState::staging_offset(unsigned slot) const noexcept {
  return slot % wire::window * slot_size_;
}

std::size_t PeerState::free_offset() const noexcept { return staging_offset(first_slot_ + slots_used_); }

void PeerState::add_request(Request request) {
  slots_used_ += request.slots;
  entries_used_ += request.entries;
  if (request.task) ++request.task->requests;
  requests_.push_back(std::move(request));
}

bool PeerState::awaits_sends() const noexcept {
  if (requests_.empty()) return false;
  const bool wants_room = !sends_.empty() || !transfers_.empty() ||
                          credits_to_return() >= wire::credit_batch || offer_ == Offer::due;
  return wants_room || closed_ ||
         std::ranges::any_of(requests_, [](const Request& request) { return request.task != nullptr; });
}

void PeerState::note_problem(const Completion& completion) noexcept {
  if (!fault_ || fault_->native().status == IBV_WC_WR_FLUSH_ERR) fault_ = completion;
}

void PeerState::take_sends() {
  std::span<Completion> completions;
  do {
    completions = send_cq_.poll(polled_);
    for (const Completion& completion : completions) {
      if (!completion.ok()) note_problem(completion);
      if (!completion.ok() || completion.id() != own_request || requests_.empty()) continue;
      Request& request = requests_.front();
      if (request.task) {
        complete(request);
        --request.task->requests;
        let_go_if_idle(*request.task);
        retired_.emplace_back(std::move(request.task));
      }
      first_slot_ = (first_slot_ + request.slots) % wire::window;
      slots_used_ -= request.slots;
      entries_used_ -= request.entries;
      ++requests_completed_;
      requests_.pop_front();
    }
  } while (completions.size() == polled_.size());
}

void PeerState::post_requests() {
  if (closed_) {
    if (!said_goodbye_ && has_room()) {
      post_packet(wire::Kind::goodbye);
      said_goodbye_ = true;
    }
    if (said_goodbye_ && needs_confirmation() && !asked_confirmation_) {
      if (!has_room()) return;
      post_confirmation(nullptr);
      asked_confirmation_ = true;
    }
    if (said_goodbye_ && requests_.empty()) end(failure_);
    return;
  }
  if (offer_ == Offer::due && has_room()) {
    post_packet(wire::Kind::landing_area, 0, landing_area_.remote().to_bytes());
    offer_ = Offer::over;
  }
  if (credits_to_return() >= wire::credit_batch && has_room()) post_packet(wire::Kind::credits);
  for (bool more = true; more;) {
    more = post_transfer();
    more = post_fragment() || more;
  }
}

void PeerState::post_packet(wire::Kind kind, std::uint64_t message_size, std::span<const std::byte> payload) {
  const unsigned credits = credits_to_return();
  const std::span<std::byte> slot = staging_.bytes().subspan(free_offset(), slot_size_);
  wire::Header{kind, static_cast<std::uint8_t>(credits), message_size}.put(slot.data());
  std::ranges::copy(payload, slot.begin() + wire::Header::size);
  qp_.post_send(staging_.slice(free_offset(), wire::Header::size + payload.size()), {.id = own_request});
  credits_owed_ -= credits;
  add_request({});
}

/// Why the task cannot be done on this connection, which stays good; or null.
std::exception_ptr PeerState::refusal_of(Task& task) const {
  const auto refuse = [](int code, const std::string& why) {
    return std::make_exception_ptr(Error(code, why));
  };
  const auto is_out_of_reach = [](const ConstBuffer& buffer) {
    return buffer.bytes().size() != buffer.size();
  };
  const bool sends = task.kind == Task::Kind::send;
  const ConstBuffer* message = sends ? &task.buffer : task.notice ? &*task.notice : nullptr;
  if (message != nullptr && message->size() > peer_.max_message_size) {
    return refuse(EMSGSIZE,
                  support::format("a message of {} bytes is too long: the max_message_size of {} is {}",
                                  message->size(), name_, peer_.max_message_size));
  }
  if (task.is_atomic() && !device_.atomics) return refuse(EOPNOTSUPP, "the device has no atomics");
  if (task.kind == Task::Kind::read && !device_.reads) return refuse(EOPNOTSUPP, "the device cannot read");
  if (task.kind == Task::Kind::read) {
    // The device would refuse it too, but by ending the connection.
    bool is_refused = false;
    task.for_each_buffer([&](const ConstBuffer& buffer) {
      is_refused |= buffer.size() != 0 && is_direct(buffer, task.kind) && is_read_only(buffer.region());
    });
    if (is_refused) return refuse(EINVAL, "the region is read-only, so nothing can be read into it");
  }
  bool is_useless = message != nullptr && is_out_of_reach(*message);
  if (!sends) {
    task.for_each_buffer([&](const ConstBuffer& buffer) {
      is_useless |= is_out_of_reach(buffer) && !is_direct(buffer, task.kind);
    });
  }
  if (!is_useless) return nullptr;
  return refuse(EINVAL, "a region that the CPU cannot reach serves only for reads and writes, in its own PD");
}

/// Whether it got on with a message.
bool PeerState::post_fragment() {
  if (sends_.empty()) return false;
  Task& task = *sends_.front();
  if (const std::exception_ptr refusal = std::exchange(task.vetted, true) ? nullptr : refusal_of(task)) {
    finish_first(sends_, refusal);
    return true;
  }
  const std::span<const std::byte> rest = task.buffer.bytes().subspan(task.posted);
  if (peers_landing_area_ && task.posted != 0 && rest.size() > wire::part_size(common_slot_size())) {
    return post_part(task);
  }
  const std::size_t length = std::min(rest.size(), common_slot_size() - wire::Header::size);
  // The last fragment makes the message count, so until then the caller can give up.
  if (credits_ == 0 || !has_room() || (length == rest.size() && task.requests > 0)) return false;
  const bool is_notice = task.notice && (peer_.features & wire::Greeting::knows_notices) != 0;
  const wire::Kind opening = is_notice ? wire::Kind::notice : wire::Kind::first;
  post_packet(task.posted == 0 ? opening : wire::Kind::next, task.buffer.size(), rest.first(length));
  --credits_;
  task.posted += length;
  if (length == rest.size()) finish_first(sends_);
  return true;
}

/// Whether it wrote the next bytes of a message to the peer's landing area. It never writes the last.
bool PeerState::post_part(Task& task) {
  const std::size_t spacing = wire::part_spacing(common_slot_size());
  const std::size_t length = wire::part_size(common_slot_size());
  // What fits in the buffers is copied, since a send of that much does not wait for the peer's device.
  const bool in_place = is_direct(task.buffer, task.kind) && task.buffer.size() > wire::parts * spacing;
  const unsigned needed = in_place ? 1 : (spacing + slot_size_ - 1) / slot_size_;
  const unsigned before_wrap = wire::window - (first_slot_ + slots_used_) % wire::window;
  const unsigned skipped = before_wrap < needed ? before_wrap : 0;
  if (credits_ < wire::credits_per_part || slots_used_ + skipped + needed > wire::window ||
      entries_used_ + 2 > queue_depth_) {
    return false;
  }

  const std::size_t start = staging_offset(first_slot_ + slots_used_ + skipped);
  const std::size_t copy = start + spacing - length;
  if (!in_place) support::copy_bytes(&staging_.bytes()[copy], &task.buffer.bytes()[task.posted], length);
  const unsigned credits = credits_to_return();
  wire::Header{wire::Kind::landed, static_cast<std::uint8_t>(credits)}.put(&staging_.bytes()[start]);
  const Slice header = staging_.slice(start, wire::Header::size);
  const Slice payload = in_place ? task.buffer.region().slice(task.buffer.offset() + task.posted, length)
                                 : staging_.slice(copy, length);
  ibv_send_wr write;
  ibv_send_wr send;
  fill(write, IBV_WR_RDMA_WRITE, payload, PostOptions{own_request, SendFlags::none});
  fill(send, IBV_WR_SEND, header, PostOptions{own_request});
  write.wr.rdma = {peers_landing_area_->address + parts_written_ % wire::parts * spacing,
                   peers_landing_area_->rkey};
  write.next = &send;
  qp_.post(write);
  add_request({.slots = skipped + needed, .entries = 2, .task = in_place ? sends_.front() : nullptr});
  ++parts_written_;
  credits_owed_ -= credits;
  credits_ -= wire::credits_per_part;
  task.posted += length;
  return true;
}

}  // namespace verbsmith::detail
