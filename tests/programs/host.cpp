// A program that knows nothing of Verbsmith, and does to its process what programs do. Its argument names
// the scene; test_guest.py runs each under `verbsmith run`.
#include <fcntl.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string_view>
#include <thread>

#include "host_verbs.hpp"

namespace {

std::ptrdiff_t thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

/// Leaves the connection manager with its contexts open and its thread running.
void use_connection_manager() {
  rdma_cm_id* id = nullptr;
  sockaddr_in any{.sin_family = AF_INET};
  REQUIRE(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) == 0);
  REQUIRE(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&any)) == 0 && rdma_listen(id, 1) == 0);
  REQUIRE(rdma_destroy_id(id) == 0);
}

void threads_end_with_the_last_context() {
  for (int round = 0; round < 3; ++round) {
    const Connection connection = looped_back();
    connection.write();
    REQUIRE(thread_count() > 1);
    connection.close();
    while (thread_count() != 1) sched_yield();
  }
}

void main_thread_ends_with_everything_open() {
  looped_back().write();
  use_connection_manager();
  std::atexit([] { std::puts("the handlers ran"); });
  pthread_exit(nullptr);
}

void main_thread_ends_first() {
  std::thread([main = pthread_self()] {
    pthread_join(main, nullptr);
    const Connection connection = looped_back();
    // Long enough for the device to look whether it is alone.
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    connection.write();
    std::puts("the other thread finished");
  }).detach();
  pthread_exit(nullptr);
}

// The scenes below need a handler that runs in the middle of a post. A fault in its memory gives that.
std::optional<Connection> interrupted;

void interrupt_a_post(void (*handler)(int)) {
  std::signal(SIGSEGV, handler);
  mprotect(interrupted->memory, Connection::size / 2, PROT_NONE);
  interrupted->write();
}

/// After many calls in a row, a thread takes the device's lock in another way.
template <int WarmUp>
void exit_in_a_handler() {
  interrupted = looped_back();
  use_connection_manager();
  for (int count = 0; count < WarmUp; ++count) interrupted->write();
  std::atexit([] {
    ibv_wc completion{};
    REQUIRE(ibv_poll_cq(interrupted->cq, 1, &completion) == -EDEADLK);
    REQUIRE(ibv_alloc_pd(interrupted->context) == nullptr && errno == EDEADLK);
    REQUIRE(rdma_create_event_channel() == nullptr && errno == EDEADLK);
    interrupted->close();
    std::puts("the handlers ran");
  });
  interrupt_a_post([](int) { std::exit(0); });
  REQUIRE(false);
}

void exit_joins_a_poller() {
  interrupted = looped_back();
  static const Connection own = looped_back();
  static std::atomic<bool> stops = false;
  static std::thread poller([] {
    ibv_wc completion{};
    while (!stops) REQUIRE(ibv_poll_cq(own.cq, 1, &completion) == 0);
    // By now the other thread holds the device's lock, for good.
    REQUIRE(ibv_poll_cq(own.cq, 1, &completion) == 0);
  });
  std::atexit([] {
    stops = true;
    poller.join();
    std::puts("the handlers ran");
  });
  interrupt_a_post([](int) { std::exit(0); });
  REQUIRE(false);
}

void fork_in_a_handler() {
  const Child peer;
  interrupted = peer.connect();
  if (peer.is_me()) {
    peer.meet();
    _exit(interrupted->memory[Connection::size / 2] == 'p' ? 0 : 1);
  }
  use_connection_manager();
  static pid_t copy = -1;
  std::signal(SIGSEGV, [](int) {
    mprotect(interrupted->memory, Connection::size, PROT_READ | PROT_WRITE);
    copy = fork();
    interrupted->memory[0] = copy == 0 ? 'c' : 'p';
    int status = -1;
    if (copy != 0) REQUIRE(waitpid(copy, &status, 0) == copy && status == 0);
  });
  mprotect(interrupted->memory, Connection::size / 2, PROT_NONE);
  interrupted->post_write();
  if (copy == 0) {
    looped_back().write();
    _exit(0);
  }
  ibv_wc completion{};
  while (ibv_poll_cq(interrupted->cq, 1, &completion) == 0) {
  }
  peer.meet();
  REQUIRE(completion.status == IBV_WC_SUCCESS && peer.status() == 0);
}

void own_fault_handler() {
  const Child child;
  static const Connection connection = child.connect();
  if (child.is_me()) {
    std::signal(SIGSEGV, [](int) { mprotect(connection.memory, Connection::size, PROT_READ | PROT_WRITE); });
    mprotect(connection.memory, Connection::size, PROT_READ);
    child.meet();
    child.meet();
    _exit(connection.memory[Connection::size / 2] == 'x' ? 0 : 1);
  }
  child.meet();
  connection.memory[0] = 'x';
  connection.write();
  child.meet();
  REQUIRE(child.status() == 0);
}

/// Takes the numbers that `closefrom` has freed, and checks that the device leaves them alone.
class OwnFiles {
 public:
  OwnFiles() {
    closefrom(3);
    for (int& file : files_) REQUIRE((file = memfd_create("own", 0)) >= 0);
  }

  void check() const {
    for (const int file : files_) {
      struct stat status{};
      REQUIRE(fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0);
    }
  }

 private:
  std::array<int, 32> files_{};
};

void talk_to_a_child(const OwnFiles& files) {
  const Child child;
  files.check();
  const Connection connection = child.connect();
  connection.write();
  use_connection_manager();
  child.meet();
  connection.close();
  files.check();
  if (child.is_me()) _exit(0);
  REQUIRE(child.status() == 0);
}

void closefrom_with_everything_open() {
  const Connection old = looped_back();
  use_connection_manager();
  const OwnFiles files;
  old.write();
  talk_to_a_child(files);
  old.write();
  old.close();
  files.check();
}

void closefrom_in_a_conversation() {
  const Child child;
  const Connection connection = child.connect();
  if (child.is_me()) pause();
  connection.write();
  const OwnFiles files;
  connection.write();
  files.check();
}

void daemonise() {
  looped_back().write();
  use_connection_manager();
  const Child daemon;
  if (!daemon.is_me()) return REQUIRE(daemon.status() == 0);
  REQUIRE(chdir("/") == 0);
  const OwnFiles files;
  // It has no output, and still prints.
  close(STDOUT_FILENO);
  looped_back().write();
  REQUIRE(write(STDOUT_FILENO, "text", 4) < 0);
  talk_to_a_child(files);
}

void drop_root() {
  const Child child;
  Connection connection;
  if (child.is_me()) REQUIRE(setuid(54321) == 0);
  // Each side has its turn at being the one that connects.
  for (const bool child_is_first : {true, false}) {
    const Address peer = child.exchange(connection.address());
    if (child.is_me() != child_is_first) child.meet();
    connection.connect(peer);
    if (child.is_me() == child_is_first) child.meet();
    child.meet();
    connection.write();
    child.meet();
    connection.close();
    connection = Connection();
  }
  if (!child.is_me()) REQUIRE(child.status() == 0);
}

/// Correct, though nothing that a race detector can see orders the peer's write before the read of it.
void read_what_a_peer_wrote() {
  const Child child;
  const Connection connection = child.connect();
  use_connection_manager();
  connection.memory[0] = 'x';
  std::thread([&] { connection.write(); }).join();
  child.meet();
  REQUIRE(connection.memory[Connection::size / 2] == 'x');
  child.meet();
  connection.close();
  if (!child.is_me()) REQUIRE(child.status() == 0);
}

void race() {
  const Connection connection = looped_back();
  std::thread other([&] { connection.memory[0] = 1; });
  connection.memory[0] = 2;
  other.join();
}

void write_often() {
  const Connection connection = looped_back();
  for (int count = 0; count < 100; ++count) connection.write();
  connection.close();
}

}  // namespace

int main(int count, char** arguments) {
  static constexpr std::pair<std::string_view, void (*)()> scenes[] = {
      {"threads_end_with_the_last_context", threads_end_with_the_last_context},
      {"main_thread_ends_with_everything_open", main_thread_ends_with_everything_open},
      {"main_thread_ends_first", main_thread_ends_first},
      {"exit_in_a_handler", exit_in_a_handler<0>},
      {"exit_in_a_busy_threads_handler", exit_in_a_handler<100'000>},
      {"exit_joins_a_poller", exit_joins_a_poller},
      {"fork_in_a_handler", fork_in_a_handler},
      {"own_fault_handler", own_fault_handler},
      {"closefrom_with_everything_open", closefrom_with_everything_open},
      {"closefrom_in_a_conversation", closefrom_in_a_conversation},
      {"daemonise", daemonise},
      {"drop_root", drop_root},
      {"read_what_a_peer_wrote", read_what_a_peer_wrote},
      {"race", race},
      {"write_often", write_often}};
  for (const auto& [name, play] : scenes) {
    if (count != 2 || name != arguments[1]) continue;
    play();
    return 0;
  }
  return 2;
}
