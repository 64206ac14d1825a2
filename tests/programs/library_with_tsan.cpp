// A correct threaded program, compiled with ThreadSanitizer and linked with a library that was not.
#include <atomic>
#include <thread>

#include "verbsmith/verbsmith.hpp"

namespace {

namespace vs = verbsmith;

/// One thread copies the handle and drops the copy. Then `drop` has the library release the last reference.
template <typename Handle, typename Drop>
void drop_after_another_thread(Handle handle, Drop drop) {
  std::atomic<bool> used = false;  // relaxed, so that only the count of references orders the two
  const std::jthread user([copy = handle, &used]() mutable {
    copy = {};
    used.store(true, std::memory_order_relaxed);
  });
  while (!used.load(std::memory_order_relaxed)) std::this_thread::yield();
  drop(std::move(handle));
}

}  // namespace

int main() {
  const vs::Context context = vs::Context::open();
  drop_after_another_thread(context.create_pd().allocate(64),
                            [](vs::MemoryRegion region) { region.close(); });
  drop_after_another_thread(context.create_pd(), [](vs::ProtectionDomain pd) {
    const vs::QueuePair child = pd.create_qp({});
    pd = {};
  });
  drop_after_another_thread(vs::CmChannel::create(), [](vs::CmChannel channel) {
    const vs::CmId child = channel.create_id();
    channel = {};
  });
  const vs::Server server = vs::listen("127.0.0.1", 0);
  drop_after_another_thread(vs::Peer::dial(server.address()), [](vs::Peer peer) {
    const vs::Operation child = peer.start_connect();
    peer = {};
  });
}
