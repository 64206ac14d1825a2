#include "card/uverbs/node.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include "card/uverbs/verbs.hpp"
#include "soft/fabric/faults/fault_layer.hpp"
#include "soft/log.hpp"
#include "soft/runtime/fault_rules.hpp"
#include "soft/runtime/guards.hpp"
#include "soft/runtime/settings.hpp"

namespace verbsmith::card {
namespace {

struct OpenNode {
  std::unique_ptr<Session> session;
  std::set<int> descriptors;  ///< those that were opened, and the duplicates that commands have come through
};

/// By inode. Never destroyed, like the runtime.
std::map<ino_t, OpenNode>& open_nodes() {
  static auto& nodes = *new std::map<ino_t, OpenNode>;
  return nodes;
}

// Descriptors that share an entry only cost each other a look under the lock.
constexpr std::size_t close_flags = 1 << 16;
constinit std::array<std::atomic<bool>, close_flags> is_close_watched{};

// What a child closes is still its parent's, and after `vfork` so is its memory.
constinit std::atomic<pid_t> opener = 0;

OpenNode* node_behind(int descriptor) {
  struct stat status{};
  const auto found =
      ::fstat(descriptor, &status) == 0 ? open_nodes().find(status.st_ino) : open_nodes().end();
  return found == open_nodes().end() ? nullptr : &found->second;
}

}  // namespace

void watch_for_close(int descriptor) noexcept { is_close_watched[descriptor % close_flags] = true; }

bool is_watched_for_close(int descriptor) noexcept {
  return descriptor >= 0 && is_close_watched[descriptor % close_flags].load(std::memory_order_relaxed);
}

void for_each_session(const std::function<void(Session&)>& visit) {
  for (const auto& [inode, node] : open_nodes()) visit(*node.session);
}

int open_node(unsigned device, int flags) noexcept {
  int descriptor = -1;
  const race_detector::Hidden hidden;
  errno_result("ibv_open_device", [&] {
    const Card* card = chosen_card();
    auto& devices = Runtime::get().devices();
    if (card == nullptr || device >= devices.size()) refuse(ENODEV, "there is no such card");
    start_from_environment();
    const ControlGuard guard;
    // mlx5 ends a list of SGEs with the key 0x100, and some programs mean "none" by a lower one.
    guard.engine().keys().reserve_indices(2);
    if (are_faults_in_use()) guard.runtime().faults().check_call(&devices[device], "ibv_open_device");
    // Other hosts can find this one's addresses only while it has a process on the fabric.
    if (!ThisHost::get().is_default()) guard.runtime().join();
    std::unique_ptr<Session> session = card->open(devices[device]);
    descriptor = session->bar().open((flags & O_CLOEXEC) != 0);
    if (descriptor < 0) refuse_errno("open the card's node");
    watch_for_close(descriptor);
    opener = ::getpid();
    const ino_t inode = session->bar().inode();
    open_nodes()[inode] = {std::move(session), {descriptor}};
  });
  return descriptor;
}

int serve_ioctl(int descriptor, std::uintptr_t header) noexcept {
  const race_detector::Hidden hidden;
  const char* name = "a uverbs command";
  try {
    const ControlGuard guard;
    OpenNode* node = node_behind(descriptor);
    if (node == nullptr) return ENOTTY;
    Command command(header);
    if (node->descriptors.insert(descriptor).second) watch_for_close(descriptor);
    serve(*node->session, command, name);
    command.finish();
    return 0;
  } catch (...) {
    return record_current_failure(name);
  }
}

void note_close(int descriptor) noexcept {
  // The device closes its own descriptors under the lock.
  if (opener != ::getpid() || Runtime::get().is_held_by_caller()) return;
  const race_detector::Hidden hidden;
  std::array<std::shared_ptr<Worker>, 2> threads;
  errno_result([&] {
    const ControlGuard guard;
    if (descriptor < static_cast<int>(close_flags)) is_close_watched[descriptor] = false;
    for_each_session([&](Session& session) { session.forget_channel(descriptor); });
    OpenNode* node = node_behind(descriptor);
    if (node == nullptr || node->descriptors.erase(descriptor) == 0 || !node->descriptors.empty()) return;
    node->session->close();
    open_nodes().erase(node->session->bar().inode());
    if (open_nodes().empty()) threads = {Watcher::get().stop(), guard.runtime().leave_if_idle()};
  });
  for (const auto& thread : threads) {
    if (thread) thread->join();
  }
}

}  // namespace verbsmith::card
