#include "support/descriptor.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "support/signal_block.hpp"

namespace verbsmith::support {

class DescriptorTable {
 public:
  using State = Descriptor::State;

  /// Holds the table's mutex. A signal handler that calls `exit` or `fork` would deadlock on it, and
  /// pthread_cancel would unwind from `close`, so both wait.
  class Lock {
   public:
    Lock() noexcept {
      ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
      get().mutex.lock();
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() {
      get().mutex.unlock();
      ::pthread_setcancelstate(cancel_state_, nullptr);
    }

   private:
    SignalBlock signals_;
    int cancel_state_ = 0;
  };

  // Never destroyed: descriptors are closed in the application's static destructors.
  static DescriptorTable& get() {
    static auto* const instance = new DescriptorTable;
    return *instance;
  }

  // Epoll, timer and event descriptors all share one inode, so `fstat` cannot tell whose a file is. The
  // signal for O_ASYNC can: it stays with the open file, and has no effect without that flag.
  static int mark(int number) noexcept {
    constexpr int unusual_signal = 59;
    ::fcntl(number, F_SETSIG, unusual_signal);
    return ::fcntl(number, F_GETSIG);
  }

  static int checked(const State& state) noexcept {
    const int number = state.number;
    if (number < 0 || !state.is_marked) return number;
    const int callers_errno = errno;
    const bool is_ours = ::fcntl(number, F_GETSIG) == state.mark;
    errno = callers_errno;
    return is_ours ? number : -1;
  }

  static void close(State& state) noexcept {
    if (const int number = checked(state); number >= 0) ::close(number);
    state.number = -1;
  }

  void add(int number, State& state) {
    State*& owner = owners[number];
    // The application has closed the earlier file of this number.
    if (owner != nullptr) owner->number = -1;
    owner = &state;
    state.is_marked = true;
    state.mark = mark(number);
    state.number = number;
  }

  void leave_parent() noexcept {
    std::erase_if(owners, [](const auto& entry) {
      if (entry.second->in_child == Descriptor::InChild::kept) return false;
      close(*entry.second);
      return true;
    });
    mutex.unlock();
  }

  std::mutex mutex;
  std::unordered_map<int, State*> owners;
};

void watch_forks() {
  [[maybe_unused]] static const int installed = [] {
    DescriptorTable::get();
    return ::pthread_atfork([] { DescriptorTable::get().mutex.lock(); },
                            [] { DescriptorTable::get().mutex.unlock(); },
                            [] { DescriptorTable::get().leave_parent(); });
  }();
}

Descriptor::Descriptor(const std::function<int()>& open, InChild in_child)
    : state_(new State{.in_child = in_child}) {
  watch_forks();
  const DescriptorTable::Lock lock;
  int number = open();
  // A daemon that has closed its standard streams may still print to them, or put /dev/null there.
  if (number >= 0 && number <= STDERR_FILENO) {
    ::close(std::exchange(number, ::fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)));
  }
  if (number < 0) return;
  try {
    DescriptorTable::get().add(number, *state_);
  } catch (...) {
    ::close(number);
    throw;
  }
}

Descriptor Descriptor::unmarked(const std::function<int()>& open) {
  Descriptor descriptor;
  descriptor.state_.reset(new State);
  descriptor.state_->number = open();
  return descriptor;
}

int Descriptor::get() const noexcept { return state_ ? DescriptorTable::checked(*state_) : -1; }

void Descriptor::replace_with(Descriptor other) noexcept {
  const int own = get();
  if (own < 0 || !other || ::dup3(other.number(), own, O_CLOEXEC) < 0) reset();
}

void Descriptor::Close::operator()(State* state) const noexcept {
  const int callers_errno = errno;
  if (!state->is_marked) {
    DescriptorTable::close(*state);
  } else if (state->number >= 0) {
    const DescriptorTable::Lock lock;
    DescriptorTable::get().owners.erase(state->number);
    DescriptorTable::close(*state);
  }
  delete state;
  errno = callers_errno;
}

}  // namespace verbsmith::support
