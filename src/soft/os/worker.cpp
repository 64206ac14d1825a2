#include "soft/os/worker.hpp"

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <list>
#include <mutex>

#include "soft/os/clock.hpp"
#include "soft/os/interruptions.hpp"
#include "soft/race_detector.hpp"
#include "soft/refusal.hpp"

namespace verbsmith::soft {
namespace {

constexpr const char* watch_name = "verbsmith-watch";

timespec wall_time_in(Time delay) noexcept { return as_timespec(read_clock(CLOCK_REALTIME) + delay); }

/// A process whose `main` has called `pthread_exit` ends with its last thread. This one ends it when only the
/// device's threads are left. Linux has no event for that, so it looks at intervals.
class LastThreadWatch final : public Worker {
 public:
  LastThreadWatch() noexcept { ::sem_init(&stop_, 0, 0); }

 private:
  void run() noexcept override;
  bool wake() noexcept override { return ::sem_post(&stop_) == 0; }

  sem_t stop_{};
};

}  // namespace

/// All of the device's threads in this process.
class Threads {
 public:
  // Never destroyed: it is used after the static destructors.
  static Threads& get() {
    static auto* const instance = new Threads;
    return *instance;
  }

  int start(Worker& worker, const char* name) noexcept {
    // The thread inherits the signal mask.
    const Uninterrupted uninterrupted;
    const std::lock_guard lock(mutex);
    const int error = start_locked(worker, name);
    if (error == 0 && heard_process != ::getpid()) start_watch();
    return error;
  }

  /// Stops and joins the threads of `worker`, or with null those of all workers.
  void finish(const Worker* worker) noexcept {
    const Uninterrupted uninterrupted;
    std::list<Thread> ending = take_out(worker);
    for (const Thread& thread : ending) thread.worker->stop();
    const timespec deadline = wall_time_in(second);
    ending.remove_if([&](const Thread& thread) {
      if (!thread.worker->was_woken_) return ::pthread_tryjoin_np(thread.handle, nullptr) == 0;
      return ::pthread_timedjoin_np(thread.handle, nullptr, &deadline) == 0;
    });
    const std::lock_guard lock(mutex);
    threads_.splice(threads_.end(), ending);
  }

  void note_end_of_main() noexcept {
    const Uninterrupted uninterrupted;
    const std::lock_guard lock(mutex);
    heard_process = 0;
    if (!threads_.empty()) start_watch();
  }

  void leave_parent() noexcept {
    threads_.clear();
    has_watch_ = false;
    listen_for_main();
    mutex.unlock();
  }

  /// Only the main thread can arrange to have its end reported.
  static void listen_for_main() noexcept {
    if (main_key && ::gettid() == ::getpid() && ::pthread_setspecific(*main_key, &main_key) == 0)
      heard_process = ::getpid();
  }

  std::mutex mutex;
  static inline std::optional<pthread_key_t> main_key;
  static inline std::atomic<pid_t> heard_process = 0;  ///< the one whose main thread will report its end
  static inline std::atomic<bool (*)() noexcept> can_wait = nullptr;

 private:
  struct Thread {
    std::shared_ptr<Worker> worker;
    const char* name = nullptr;
    pthread_t handle{};
    std::atomic<bool> done = false;
  };

  static void* thread_main(void* argument) noexcept {
    auto& self = *static_cast<Thread*>(argument);
    const race_detector::Hidden hidden;
    Uninterrupted::stay_so();
    ::pthread_setname_np(::pthread_self(), self.name);
    self.worker->run();
    self.done = true;
    return nullptr;
  }

  int start_locked(Worker& worker, const char* name) noexcept {
    try {
      Thread& thread = threads_.emplace_back();
      thread.worker = worker.shared_from_this();
      thread.name = name;
      const int error = ::pthread_create(&thread.handle, nullptr, thread_main, &thread);
      if (error != 0) threads_.pop_back();
      return error;
    } catch (const std::bad_alloc&) {
      return ENOMEM;
    }
  }

  void start_watch() noexcept {
    if (has_watch_) return;
    errno_result([&] { has_watch_ = start_locked(*std::make_shared<LastThreadWatch>(), watch_name) == 0; });
  }

  std::list<Thread> take_out(const Worker* worker) noexcept {
    const std::lock_guard lock(mutex);
    std::list<Thread> taken;
    for (auto next = threads_.begin(); next != threads_.end();) {
      const auto thread = next++;
      const bool is_wanted = worker == nullptr || thread->worker.get() == worker || thread->done;
      if (is_wanted && ::pthread_equal(thread->handle, ::pthread_self()) == 0)
        taken.splice(taken.end(), threads_, thread);
    }
    return taken;
  }

  std::list<Thread> threads_;
  bool has_watch_ = false;
};

namespace {

// proc(5): the link goes when the main thread ends.
bool has_main_ended() noexcept {
  char first = 0;
  return ::readlink("/proc/self/exe", &first, 1) < 0 && errno == ENOENT;
}

// True if the process has no thread but the remains of its first, and those of soft devices. Each plugin may
// hold a copy of the device, so they are told by their names, and the oldest of their watches speaks for all.
bool is_last_to_watch() noexcept {
  bool is_last = false;
  errno_result([&] {
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      const pid_t thread = std::stoi(task.path().filename());
      std::string name;
      std::ifstream(task.path() / "comm") >> name;
      if (thread == ::getpid()) continue;
      if (!name.starts_with("verbsmith-") || (name == watch_name && thread < ::gettid())) return;
    }
    is_last = true;
  });
  return is_last;
}

void LastThreadWatch::run() noexcept {
  while (!is_stopping()) {
    const bool main_has_ended = has_main_ended();
    if (main_has_ended && is_last_to_watch()) {
      if (race_detector::needs_hints()) race_detector::end_ignoring();
      std::exit(0);
    }
    const timespec deadline = wall_time_in(main_has_ended ? 50 * millisecond : second);
    ::sem_timedwait(&stop_, &deadline);
  }
}

[[gnu::constructor]] void on_load() noexcept {
  pthread_key_t key{};
  if (::pthread_key_create(&key, [](void*) { Threads::get().note_end_of_main(); }) == 0)
    Threads::main_key = key;
  Threads::listen_for_main();
}

[[gnu::destructor]] void on_unload() noexcept {
  if (Threads::main_key) ::pthread_key_delete(*std::exchange(Threads::main_key, std::nullopt));
  // A device that is in use stays loaded, so this is the end of the process. A handler that is added now runs
  // after the other libraries' destructors, which may still need the threads.
  if (Threads::can_wait == nullptr) return;
  ::on_exit(
      [](int, void*) {
        if (Threads::can_wait.load()()) Threads::get().finish(nullptr);
      },
      nullptr);
}

}  // namespace

void Worker::set_up(bool (*can_wait)() noexcept) {
  Threads::get();
  Threads::can_wait = can_wait;
  // A process that forks before it first uses the device has had no handler to do this.
  Threads::listen_for_main();
  ::pthread_atfork([] { Threads::get().mutex.lock(); }, [] { Threads::get().mutex.unlock(); },
                   [] { Threads::get().leave_parent(); });
}

int Worker::start_thread(const char* name) noexcept { return Threads::get().start(*this, name); }

void Worker::stop() noexcept {
  if (!stopping_.exchange(true)) was_woken_ = wake();
}

void Worker::join() noexcept { Threads::get().finish(this); }

}  // namespace verbsmith::soft
