// The soft device's own threads. A NIC needs none, so a program must not notice them: they take none of its
// signals, keep no process alive, and have ended when a leak checker looks.
#pragma once

#include <atomic>
#include <memory>

namespace verbsmith::soft {

class Worker : public std::enable_shared_from_this<Worker> {
 public:
  Worker() = default;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  virtual ~Worker() = default;

  /// Starts one more thread in `run`, which keeps the worker alive. Returns an errno.
  int start_thread(const char* name) noexcept;

  /// Asks the threads to return from `run`.
  void stop() noexcept;

  /// Waits for the threads after `stop`, but not for long: the application may have closed the descriptor
  /// that wakes them. Call it with no lock that they need.
  void join() noexcept;

  /// Installs the fork handlers; see `watch_forks`. `can_wait` says whether a thread that is ending the
  /// process holds no lock that a worker needs.
  static void set_up(bool (*can_wait)() noexcept);

 protected:
  [[nodiscard]] bool is_stopping() const noexcept { return stopping_; }

 private:
  friend class Threads;

  virtual void run() noexcept = 0;
  /// Has the threads look at `is_stopping`. False if they cannot be reached. It may take no lock.
  virtual bool wake() noexcept = 0;

  std::atomic<bool> stopping_ = false;
  std::atomic<bool> was_woken_ = false;
};

}  // namespace verbsmith::soft
