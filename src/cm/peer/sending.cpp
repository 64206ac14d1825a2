// The send queue of a connection. The device sees the application's memory only if that is a region: all else
// passes through a ring of slots, which is why a task can be cancelled at any time.
#include "cm/peer/state.hpp"
#include "support/format.hpp"

namespace verbsmith::detail {
namespace {

using TaskKind = Task::Kind;

/// Tells the connection's requests from any that the application posts on the QP.
constexpr std::uint64_t own_request = 0x7665'7262'736d'6974;
/// A part of the ring, so that copying and the device's work overlap.
constexpr unsigned most_slots_at_once = wire::window / 4;

bool is_atomic(const Task& task) noexcept {
  return task.kind == TaskKind::fetch_add || task.kind == TaskKind::compare_swap;
}

std::size_t size_of(const Task& task) noexcept {
  return is_atomic(task) ? sizeof task.previous : task.buffer.size();
}

}  // namespace

std::size_t PeerState::staging_offset(unsigned slot) const noexcept {
  return slot % wire::window * slot_size_;
}

std::size_t PeerState::free_offset() const noexcept { return staging_offset(first_slot_ + slots_used_); }

void PeerState::add_request(Request request) {
  slots_used_ += request.slots;
  requests_.push_back(std::move(request));
}

bool PeerState::awaits_sends() const noexcept {
  if (requests_.empty()) return false;
  const bool wants_room = !sends_.empty() || !transfers_.empty() || credits_to_return() >= wire::credit_batch;
  return wants_room || closed_ ||
         std::ranges::any_of(requests_, [](const Request& request) { return request.task != nullptr; });
}

void PeerState::note_problem(const Completion& completion) noexcept {
  if (!fault_ || fault_->native().status == IBV_WC_WR_FLUSH_ERR) fault_ = completion;
}

void PeerState::take_sends() {
  std::array<Completion, wire::window> room;
  std::span<Completion> completions;
  do {
    completions = send_cq_.poll(room);
    for (const Completion& completion : completions) {
      if (!completion.ok()) note_problem(completion);
      if (!completion.ok() || completion.id() != own_request || requests_.empty()) continue;
      Request& request = requests_.front();
      if (request.task) {
        complete(request);
        retired_.emplace_back(std::move(request.task));
      }
      first_slot_ = (first_slot_ + request.slots) % wire::window;
      slots_used_ -= request.slots;
      requests_.pop_front();
    }
  } while (completions.size() == room.size());
}

void PeerState::complete(const Request& request) {
  Task& task = *request.task;
  if (task.done) return;
  const std::byte* answer = &staging_.bytes()[staging_offset(first_slot_)];
  if (is_atomic(task)) {
    std::memcpy(&task.previous, answer, sizeof task.previous);
  } else if (task.kind == TaskKind::read && request.staged) {
    // A read's buffer was a MutableBuffer.
    std::memcpy(const_cast<std::byte*>(&task.buffer.bytes()[request.offset]), answer, request.length);
  }
  if (request.last) finish(task);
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

// On iWARP a send or a write completes once TCP has it. A read is answered only after all that came before it
// is in place, and one of no bytes needs no right to the peer's memory.
void PeerState::post_confirmation(std::shared_ptr<Task> task) {
  constexpr RemoteSlice nowhere{.rkey = 1};  // a key of 0 is the kernel's own
  qp_.post_read(staging_.slice(free_offset(), 0), task ? task->remote : nowhere, {.id = own_request});
  add_request({.task = std::move(task), .last = true});
}

/// Why the task cannot be done on this connection, which stays good; or null.
std::exception_ptr PeerState::refusal_of(const Task& task) const {
  const auto refuse = [](int code, const std::string& why) {
    return std::make_exception_ptr(Error(code, why));
  };
  if (task.kind == TaskKind::send && task.buffer.size() > peer_.max_message_size) {
    return refuse(EMSGSIZE,
                  support::format("a message of {} bytes is too long: the max_message_size of {} is {}",
                                  task.buffer.size(), name_, peer_.max_message_size));
  }
  if (is_atomic(task) && !device_.atomics) return refuse(EOPNOTSUPP, "the device has no atomics");
  if (task.kind == TaskKind::read && !device_.reads) return refuse(EOPNOTSUPP, "the device cannot read");
  if (task.buffer.bytes().size() != task.buffer.size() && !is_direct(task)) {
    return refuse(EINVAL,
                  "a region that the CPU cannot reach serves only for reads and writes, in its own PD");
  }
  return nullptr;
}

/// Whether it got on with a message.
bool PeerState::post_fragment() {
  if (sends_.empty()) return false;
  Task& task = *sends_.front();
  if (const std::exception_ptr refusal = refusal_of(task)) {
    finish_first(sends_, refusal);
    return true;
  }
  if (credits_ == 0 || !has_room()) return false;
  const std::span<const std::byte> rest = task.buffer.bytes().subspan(task.posted);
  const std::size_t room = std::min<std::size_t>(slot_size_, peer_.slot_size) - wire::Header::size;
  const std::size_t length = std::min(rest.size(), room);
  post_packet(task.posted == 0 ? wire::Kind::first : wire::Kind::next, task.buffer.size(),
              rest.first(length));
  --credits_;
  task.posted += length;
  if (length == rest.size()) finish_first(sends_);
  return true;
}

bool PeerState::is_direct(const Task& task) const noexcept {
  const ibv_mr* region = task.buffer.region().native();
  if (task.kind == TaskKind::send || region == nullptr || region->pd != staging_.native()->pd) return false;
  // The region may well lack the right that iWARP asks of a read's target.
  return !device_.iwarp || task.kind != TaskKind::read || task.buffer.bytes().empty();
}

/// Whether it got on with a read, a write or an atomic.
bool PeerState::post_transfer() {
  if (transfers_.empty()) return false;
  Task& task = *transfers_.front();
  if (const std::exception_ptr refusal = refusal_of(task); refusal || size_of(task) == 0) {
    finish_first(transfers_, refusal);
    return true;
  }
  if (!has_room()) return false;
  if (task.posted == size_of(task)) {
    post_confirmation(transfers_.front());
    transfers_.pop_front();
    return true;
  }

  Request request{.task = transfers_.front(), .offset = task.posted, .staged = !is_direct(task)};
  request.length = std::min(size_of(task) - task.posted, device_.longest_request);
  Slice local;
  if (request.staged) {
    const std::size_t room = std::min(wire::window - slots_used_, most_slots_at_once) * slot_size_;
    request.length = std::min({request.length, room, staging_.size() - free_offset()});
    request.slots = (request.length + slot_size_ - 1) / slot_size_;
    local = staging_.slice(free_offset(), request.length);
    if (task.kind == TaskKind::write) {
      std::memcpy(&staging_.bytes()[free_offset()], &task.buffer.bytes()[task.posted], request.length);
    }
  } else {
    local = task.buffer.region().slice(task.buffer.offset() + task.posted, request.length);
  }

  const RemoteSlice remote = task.remote.slice(task.posted);
  switch (task.kind) {
    case TaskKind::write: qp_.post_write(local, remote, {.id = own_request}); break;
    case TaskKind::read: qp_.post_read(local, remote, {.id = own_request}); break;
    case TaskKind::fetch_add: qp_.post_fetch_add(local, remote, task.operand, {.id = own_request}); break;
    default: qp_.post_compare_swap(local, remote, task.operand, task.desired, {.id = own_request});
  }
  task.posted += request.length;
  const bool last = task.posted == size_of(task) && (task.kind != TaskKind::write || !needs_confirmation());
  request.last = last;
  add_request(std::move(request));
  if (last) transfers_.pop_front();
  return true;
}

}  // namespace verbsmith::detail
