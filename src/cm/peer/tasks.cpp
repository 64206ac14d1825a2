// How the tasks of a connection start, wait and end.
#include <atomic>
#include <thread>

#include "cm/peer/state.hpp"
#include "support/format.hpp"

namespace verbsmith::detail {
namespace {

using TaskKind = Task::Kind;

/// A device may acknowledge many chains of rows at once. A wait that slept between them would let the queue
/// run dry.
constexpr std::chrono::microseconds time_between_chains{10'000};
/// Hand-offs come in runs, one for each layer, and the target cannot see the rows of the next arrive.
constexpr std::chrono::microseconds time_between_notices{2000};

std::string_view awaited_by(TaskKind kind) noexcept {
  switch (kind) {
    case TaskKind::connect: return "a connection with";
    case TaskKind::send: return "room to send a message to";
    case TaskKind::recv: return "a message from";
    case TaskKind::write: return "a write to";
    case TaskKind::read: return "a read from";
    case TaskKind::close: return "the last messages to reach";
    default: return "an atomic at";
  }
}

/// The connection whose lock this thread takes, holds or releases. Blocking signals instead would cost each
/// message system calls.
constinit thread_local const PeerState* entered_peer = nullptr;

}  // namespace

bool PeerState::interrupted() const noexcept { return entered_peer == this; }

PeerState::Lock::Lock(PeerState& peer) : peer_(peer), outer_(entered_peer) {
  entered_peer = &peer;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  peer.mutex_.lock();
}

PeerState::Lock::~Lock() {
  if (peer_.doorbell_) peer_.doorbell_->set(peer_.tasks_to_wake_ > 0);
  if (peer_.watch_) peer_.watch_->doorbell.set(!peer_.inbox_.empty() || peer_.failure_);
  const std::vector<Parent> retired = std::exchange(peer_.retired_, {});
  peer_.mutex_.unlock();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  entered_peer = outer_;
}

void PeerState::throw_if_inherited() const {
  if (inherited()) throw Error(EINVAL, "the connection belongs to the process that this one was forked from");
}

void PeerState::throw_if_interrupted() const {
  if (interrupted()) throw Error(EDEADLK, "a signal has interrupted another call on the connection");
}

PeerState::Tasks& PeerState::queue_of(const Task& task) noexcept {
  switch (task.kind) {
    case TaskKind::connect: return connects_;
    case TaskKind::send: return sends_;
    case TaskKind::recv: return receives_;
    case TaskKind::close: return closes_;
    default: return transfers_;
  }
}

void PeerState::start(const std::shared_ptr<Task>& task) {
  throw_if_inherited();
  throw_if_interrupted();
  const Lock lock(*this);
  try {
    if (tasks_ > 0 && !doorbell_) doorbell_.emplace(events_);
  } catch (const Error&) {
    // Closing is the way out of a lack of descriptors, and its disconnect wakes everyone.
    if (task->kind != TaskKind::close) throw;
  }
  if (task->kind == TaskKind::close) begin_closing();
  if (task->kind != TaskKind::recv && staging_) {
    const bool is_target = task->kind == TaskKind::read;
    task->for_each_buffer(
        [&](ConstBuffer& buffer) { known_.resolve(buffer, staging_.native()->pd, is_target, retired_); });
  }
  task->piece = {&task->buffer, 0, task->buffer.size(), task->remote.address, task->remote.rkey};
  queue_of(*task).push_back(task);
  ++tasks_;
  advance();
}

void PeerState::finish(Task& task, std::exception_ptr error) noexcept {
  if (std::exchange(task.done, true)) return;
  if (&task == filling_) stop_filling();
  task.error = std::move(error);
  if (task.parked) ++tasks_to_wake_;
  let_go_if_idle(task);
}

// An operation that is over must not keep memory registered that the application drops.
void PeerState::let_go_if_idle(Task& task) noexcept {
  if (!task.done || (task.requests > 0 && !ended_) || task.kind == TaskKind::recv) return;
  task.for_each_buffer([&](ConstBuffer& buffer) {
    if (buffer.region()) retired_.emplace_back(std::exchange(buffer, {}).region());
  });
}

void PeerState::finish_first(Tasks& tasks, std::exception_ptr error) noexcept {
  finish(*tasks.front(), std::move(error));
  tasks.pop_front();
}

void PeerState::finish_all(Tasks& tasks, const std::exception_ptr& error) noexcept {
  while (!tasks.empty()) finish_first(tasks, error);
}

void PeerState::set_parked(Task& task, bool parked) noexcept {
  if (task.parked && task.done) --tasks_to_wake_;
  task.parked = parked && !task.done;
}

void PeerState::advance() noexcept {
  try {
    // A client learns from an event, not from its flushed receives, why it was not accepted.
    if ((established_ || id_.is_passive()) && !ended_) {
      take_sends();
      take_receives();
      if (fault_ || heard_goodbye_) conclude();
    }
    open_ = open_ || (established_ && (heard_ || !id_.is_passive()));
    deliver();
    if (open_ && !ended_) post_requests();
  } catch (...) {
    end(std::current_exception());
  }
  if (open_) finish_all(connects_, nullptr);
  if (failure_) fail_tasks();
}

// It arms even a CQ that is armed still: that is how a device learns that the polling has stopped.
// An entry that came before the arming raises no event, so a look at the CQs follows each.
void PeerState::prepare_to_sleep() noexcept {
  if (ended_) return;
  try {
    take_events();
    if (qp_ && !ended_) {
      while (completions_.poll()) {
      }
      recv_cq_.arm();
    }
    advance();
    if (!ended_ && awaits_sends()) {
      send_cq_.arm();
      advance();
    }
  } catch (...) {
    end(std::current_exception());
    advance();
  }
}

bool PeerState::poll(Task& task, Effort effort) {
  if (effort != Effort::none) throw_if_inherited();
  throw_if_interrupted();
  const Lock lock(*this);
  if (!task.done && effort == Effort::completions) advance();
  if (!task.done && effort == Effort::all) prepare_to_sleep();
  set_parked(task, task.parked || effort == Effort::all);
  return task.done;
}

bool PeerState::has_task_to_wake() {
  const Lock lock(*this);
  return tasks_to_wake_ > 0;
}

std::size_t PeerState::progress_of(const Task& task) const noexcept {
  if (task.kind != TaskKind::recv) return task.posted + requests_completed_;
  return !receives_.empty() && receives_.front().get() == &task ? inbox_.arrived() : 0;
}

bool PeerState::spin(Task& task, const Wait& limit) {
  std::optional<std::size_t> before;
  const auto look = [&] {
    const Lock lock(*this);
    if (!task.done) advance();
    set_parked(task, task.parked);
    if (task.done) return Polled::done;
    const std::size_t moved = progress_of(task);
    return std::exchange(before, moved).value_or(moved) != moved ? Polled::progress : Polled::nothing;
  };
  if (task.rows) return spin_policy_.spin(limit, look, time_between_chains);
  const bool follows_notice = task.kind == TaskKind::recv && heard_notice_.load(std::memory_order_relaxed);
  return spin_policy_.spin(limit, look, follows_notice ? time_between_notices : std::chrono::microseconds{});
}

void PeerState::wait(Task& task, const Wait& wait) {
  if (poll(task, Effort::none)) return;
  const Wait limit = wait.started();
  std::array<pollfd, 1> events{{{progress_fd(), POLLIN, 0}}};
  // Another thread may be changing the kind of a task that has rows.
  const bool spins = task.rows || task.kind != TaskKind::connect;
  try {
    do {
      if (spins && spin(task, limit)) return;
      if (poll(task, Effort::all)) return;
      // poll returns at once until the thread whose task is done lowers the doorbell, and that may need this
      // CPU.
      if (has_task_to_wake()) std::this_thread::yield();
      static_cast<void>(limit.poll(events));
      if (poll(task, Effort::completions)) return;
    } while (!limit.expired());
  } catch (...) {
    cancel(task);
    throw;
  }
  if (cancel(task)) {
    throw Error(ETIMEDOUT, support::format("timed out waiting for {} {}", awaited_by(task.kind), name_));
  }
}

bool PeerState::cancel(Task& task) noexcept {
  if (inherited() || interrupted()) return false;
  const Lock lock(*this);
  set_parked(task, false);
  if (task.done) return false;
  finish(task, std::make_exception_ptr(Error(ECANCELED, "the operation was cancelled")));
  std::erase_if(queue_of(task), [&](const auto& queued) { return queued.get() == &task; });
  if (task.kind == TaskKind::connect || task.kind == TaskKind::close) end(task.error);
  advance();
  return true;
}

void PeerState::abandon(Task& task) noexcept {
  if (inherited() || interrupted()) return;
  {
    const Lock lock(*this);
    if (&task == filling_) inbox_.lose_diverted();
    if (task.placed && task.received && task.received->message.size() != *task.placed) task.received.reset();
    task.placed.reset();
    // Nothing may arrive in the buffer before it is cancelled.
    task.if_too_long.reset();
    if (&task == filling_) filling_ = nullptr;
  }
  cancel(task);
}

void PeerState::release(Task& task) noexcept {
  if (inherited() || interrupted()) return;
  cancel(task);
  const Lock lock(*this);
  --tasks_;
  if (task.kind == TaskKind::recv && task.received && !closed_) {
    Message& message = task.received->message;
    if (task.placed && message.empty())
      message.assign(task.target().begin(), task.target().begin() + *task.placed);
    inbox_.put(std::move(*task.received));
    advance();
  }
  if (watch_) prepare_to_sleep();
}

int PeerState::watch_fd() {
  throw_if_inherited();
  throw_if_interrupted();
  const Lock lock(*this);
  if (!watch_) {
    auto watch = std::make_unique<Watch>();
    watch->set.add(events_.fd());
    if (!doorbell_) doorbell_.emplace(events_);
    watch_ = std::move(watch);
    prepare_to_sleep();
  }
  return watch_->set.fd();
}

std::string PeerState::failure() {
  throw_if_interrupted();
  const Lock lock(*this);
  try {
    if (failure_) std::rethrow_exception(failure_);
    return {};
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace verbsmith::detail
