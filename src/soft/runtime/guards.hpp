// How a front end holds the engine's lock for a call.
#pragma once

#include "soft/engine/completion_queue.hpp"
#include "soft/runtime/runtime.hpp"

namespace verbsmith::soft {

/// Holds the lock, and does the queued work before it lets go.
class LockGuard {
 public:
  LockGuard() noexcept : runtime_(Runtime::get()), is_nested_(!runtime_.lock_engine()) {}
  LockGuard(const LockGuard&) = delete;
  LockGuard& operator=(const LockGuard&) = delete;

  ~LockGuard() {
    if (is_nested_) [[unlikely]] {
      return;
    }
    runtime_.engine().scheduler().settle();
    runtime_.lock().unlock();
  }

  [[nodiscard]] Runtime& runtime() const noexcept { return runtime_; }
  [[nodiscard]] Engine& engine() const noexcept { return runtime_.engine(); }
  /// True if it did not get the lock: see Runtime::is_interrupted.
  [[nodiscard]] bool is_nested() const noexcept { return is_nested_; }

 private:
  Runtime& runtime_;
  bool is_nested_;
};

/// Refuses with EDEADLK if Runtime::is_interrupted.
void refuse_if_interrupted();

/// For a call that can fail: it refuses if it does not get the lock.
class CallGuard : public LockGuard {
 public:
  CallGuard() {
    if (is_nested()) refuse_if_interrupted();
  }
};

/// The same for a call that makes system calls, and so puts off signals and cancellation.
class ControlGuard : private Uninterrupted, public CallGuard {
 public:
  ~ControlGuard() { runtime().note_change(); }
};

/// For a post to a QP, which may touch only the QP, its peer and their CQs.
class PostGuard {
 public:
  explicit PostGuard(const ShardMember& qp) noexcept
      : runtime_(Runtime::get()), qp_(qp), lock_(runtime_.lock_for(qp)) {}
  PostGuard(const PostGuard&) = delete;
  PostGuard& operator=(const PostGuard&) = delete;

  ~PostGuard() {
    if (lock_ == &runtime_.lock()) [[likely]] {
      runtime_.engine().scheduler().settle();
      lock_->unlock();
    } else if (lock_ != nullptr) {
      Runtime::unlock(*qp_.shard());
    }
  }

  [[nodiscard]] bool is_nested() const noexcept { return lock_ == nullptr; }

 private:
  Runtime& runtime_;
  const ShardMember& qp_;
  BiasedLock* lock_;
};

/// For a poll of a CQ, which is also when the process takes in what its peers have sent.
class PollGuard {
 public:
  explicit PollGuard(Cq& cq) noexcept : runtime_(Runtime::get()), cq_(cq) {
    runtime_.lock().give_way();
    lock_ = runtime_.lock_for(cq);
    if (lock_ == &runtime_.lock()) [[likely]] {
      runtime_.poll(!cq.empty());
    }
    if (lock_ != nullptr) cq.note_poll(cq.empty());
  }
  PollGuard(const PollGuard&) = delete;
  PollGuard& operator=(const PollGuard&) = delete;

  ~PollGuard() {
    if (lock_ == &runtime_.lock() && runtime_.policy().should_pause()) [[unlikely]] {
      runtime_.unlock_and_pause(cq_);
    } else if (lock_ != nullptr) {
      lock_->unlock();
    }
  }

  [[nodiscard]] bool is_nested() const noexcept { return lock_ == nullptr; }

 private:
  Runtime& runtime_;
  const Cq& cq_;
  BiasedLock* lock_ = nullptr;
};

}  // namespace verbsmith::soft
