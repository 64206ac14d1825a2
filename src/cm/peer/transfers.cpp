// The reads, writes and atomics of a connection. They are posted in chains, of which only the last request is
// signaled.
#include "cm/peer/state.hpp"
#include "support/payload_copy.hpp"

namespace verbsmith::detail {
namespace {

/// A part of the ring, so that copying and the device's work overlap.
constexpr unsigned most_slots_at_once = wire::window / 4;
/// A chain takes no more rows once it is this long, so that a wait sees progress before it stops polling.
constexpr std::size_t full_chain = std::size_t{512} << 10;

}  // namespace

bool PeerState::is_direct(const ConstBuffer& buffer, Task::Kind kind) const noexcept {
  const ibv_mr* region = buffer.region().native();
  if (region == nullptr || region->pd != staging_.native()->pd) return false;
  // The region may well lack the right that iWARP asks of a read's target.
  return !device_.iwarp || kind != Task::Kind::read || buffer.bytes().empty();
}

// It leaves room for the messages, which would otherwise wait until all rows are posted.
bool PeerState::has_room_for_chain() const noexcept {
  const unsigned for_messages = !sends_.empty() && credits_ > 0 ? 2 * wire::credits_per_part : 0;
  return slots_used_ + for_messages < wire::window && entries_used_ + longest_chain_ + 2 <= queue_depth_;
}

/// Whether it got on with a read, a write or an atomic.
bool PeerState::post_transfer() {
  if (transfers_.empty()) return false;
  Task& task = *transfers_.front();
  if (!std::exchange(task.vetted, true)) {
    if (const std::exception_ptr refusal = refusal_of(task)) finish(task, refusal);
    task.moves_nothing = task.done || (!task.is_atomic() && !load_piece(task));
  }
  if (task.moves_nothing) {
    // Its notice must not overtake those of earlier calls.
    const auto has_rows = [](const Request& request) { return request.task && request.task->rows; };
    if (!task.done && task.notice && std::ranges::any_of(requests_, has_rows)) return false;
    conclude_transfer(transfers_.front());
    transfers_.pop_front();
    return true;
  }
  if (!has_room_for_chain()) return false;
  if (task.is_atomic()) {
    post_atomic(task);
  } else if (task.piece.length == 0) {
    post_confirmation(transfers_.front());
  } else {
    post_chain(task);
  }
  if (task.done || requests_.back().last) transfers_.pop_front();
  return true;
}

/// Whether the task has bytes left to post, of which `piece` then has the next.
bool PeerState::load_piece(Task& task) noexcept {
  try {
    if (task.piece.length == 0 && task.rows) task.piece = task.rows->next();
  } catch (...) {
    finish(task, std::current_exception());
  }
  return task.piece.length != 0;
}

void PeerState::post_atomic(const Task& task) {
  const Slice answer = staging_.slice(free_offset(), sizeof task.previous);
  if (task.kind == Task::Kind::fetch_add) {
    qp_.post_fetch_add(answer, task.remote, task.operand, {.id = own_request});
  } else {
    qp_.post_compare_swap(answer, task.remote, task.operand, task.desired, {.id = own_request});
  }
  add_request({.task = transfers_.front(), .last = true});
}

void PeerState::post_chain(Task& task) {
  const bool writes = task.kind == Task::Kind::write;
  const std::size_t start = free_offset();
  const std::size_t room = std::min(std::min(wire::window - slots_used_, most_slots_at_once) * slot_size_,
                                    staging_.size() - start);
  std::array<ibv_send_wr, most_chained> chain;
  std::array<ibv_sge, most_chained> entries;
  Request request{.entries = 0, .task = transfers_.front()};
  std::size_t staged = 0;
  std::size_t total = 0;
  Piece& piece = task.piece;
  ++task.requests;  // or a bad row would let go of the regions of those before it
  do {
    const ConstBuffer& buffer = *piece.buffer;
    std::size_t length = std::min(piece.length, device_.longest_request);
    ibv_sge& entry = entries[request.entries];
    if (is_direct(buffer, task.kind)) {
      entry = buffer.region().slice(buffer.offset() + piece.offset, length).native();
    } else {
      if (staged == room) break;
      length = std::min(length, room - staged);
      entry = staging_.slice(start + staged, length).native();
      // A read's buffer was a MutableBuffer.
      const std::span bytes(const_cast<std::byte*>(buffer.bytes().data()) + piece.offset, length);
      if (writes) {
        support::copy_bytes(&staging_.bytes()[start + staged], bytes.data(), length);
      } else {
        request.targets.push_back(bytes);
      }
      staged += length;
    }
    ibv_send_wr& link = chain[request.entries++];
    link = {.wr_id = own_request,
            .next = &link + 1,
            .sg_list = &entry,
            .num_sge = 1,
            .opcode = writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
            .wr = {.rdma = {piece.remote_address, piece.rkey}}};
    task.remote = {piece.remote_address, length, piece.rkey};
    piece.skip(length);
    total += length;
  } while (load_piece(task) && request.entries < longest_chain_ && total < full_chain);

  chain[request.entries - 1].next = nullptr;
  chain[request.entries - 1].send_flags = IBV_SEND_SIGNALED;
  qp_.post(chain.front());
  request.slots = std::max<std::size_t>((staged + slot_size_ - 1) / slot_size_, 1);
  request.last = piece.length == 0 && !(writes && needs_confirmation());
  add_request(std::move(request));
  --task.requests;
}

// On iWARP a send or a write completes once TCP has it. A read is answered only after all that came before it
// is in place, and one of no bytes needs no right to the peer's memory.
void PeerState::post_confirmation(std::shared_ptr<Task> task) {
  constexpr RemoteSlice nowhere{.rkey = 1};  // a key of 0 is the kernel's own
  qp_.post_read({}, task ? task->remote : nowhere, {.id = own_request});
  add_request({.task = std::move(task), .last = true});
}

void PeerState::complete(const Request& request) {
  Task& task = *request.task;
  if (task.done) return;
  const std::byte* answer = &staging_.bytes()[staging_offset(first_slot_)];
  if (task.is_atomic()) std::memcpy(&task.previous, answer, sizeof task.previous);
  for (const std::span<std::byte> target : request.targets) {
    support::copy_bytes(target.data(), answer, target.size());
    answer += target.size();
  }
  if (request.last) conclude_transfer(request.task);
}

// The notice is not posted behind the writes, though the QP would keep that order. A caller who gave up could
// then change the memory while the device reads it, and the notice would vouch for wrong bytes.
void PeerState::conclude_transfer(const std::shared_ptr<Task>& task) {
  if (!task->notice || task->done) return finish(*task);
  task->kind = Task::Kind::send;
  task->buffer = *task->notice;
  sends_.push_back(task);
}

}  // namespace verbsmith::detail
