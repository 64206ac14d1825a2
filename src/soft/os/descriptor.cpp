#include "soft/os/descriptor.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "soft/os/interruptions.hpp"

namespace verbsmith::soft {

class DescriptorTable {
 public:
  using State = Descriptor::State;

  // Never destroyed: the device is used in the application's destructors.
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
    if (number < 0) return -1;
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
    state.mark = mark(number);
    state.number = number;
  }

  void leave_parent() noexcept {
    std::erase_if(owners, [](const auto& entry) {
      if (entry.second->in_child == Descriptor::InChild::kept) return false;
      close(*entry.second);
      return true;
    });
    ++epoch;
    mutex.unlock();
  }

  static inline unsigned epoch = 0;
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

unsigned fork_epoch() noexcept { return DescriptorTable::epoch; }

Descriptor::Descriptor(const std::function<int()>& open, InChild in_child)
    : state_(new State{.in_child = in_child}) {
  watch_forks();
  const Uninterrupted uninterrupted;
  DescriptorTable& table = DescriptorTable::get();
  const std::lock_guard lock(table.mutex);
  int number = open();
  // A daemon that has closed its standard streams may still print to them, or put /dev/null there.
  if (number >= 0 && number <= STDERR_FILENO) {
    ::close(std::exchange(number, ::fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)));
  }
  if (number < 0) return;
  try {
    table.add(number, *state_);
  } catch (...) {
    ::close(number);
    throw;
  }
}

int Descriptor::get() const noexcept { return state_ ? DescriptorTable::checked(*state_) : -1; }

void Descriptor::replace_with(Descriptor other) noexcept {
  const int own = get();
  if (own < 0 || !other || ::dup3(other.number(), own, O_CLOEXEC) < 0) reset();
}

void Descriptor::Close::operator()(State* state) const noexcept {
  const int callers_errno = errno;
  if (state->number >= 0) {
    const Uninterrupted uninterrupted;
    DescriptorTable& table = DescriptorTable::get();
    const std::lock_guard lock(table.mutex);
    table.owners.erase(state->number);
    DescriptorTable::close(*state);
  }
  delete state;
  errno = callers_errno;
}

}  // namespace verbsmith::soft
