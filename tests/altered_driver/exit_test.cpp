// A signal handler that calls `exit`, and so destroys static objects, in the midst of a call on them.
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "altered_driver/altered.hpp"

namespace verbsmith::test {
namespace {

class ExitInAHandler : public Altered {
 protected:
  /// `scene` raises SIGINT within a call, in a process of its own.
  static void ends_cleanly(void (*scene)()) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto play = [&] {
      alarm(60);
      std::signal(SIGINT, [](int) { std::exit(0); });  // NOLINT(bugprone-signal-handler): programs do
      scene();
    };
    EXPECT_EXIT(play(), testing::ExitedWithCode(0), "");
  }

  static void interrupt_receives_of(const verbsmith::Peer& peer) {
    peer.context().native()->ops.poll_cq = [](ibv_cq*, int, ibv_wc*) { return std::raise(SIGINT); };
  }

  /// The other end is never destroyed.
  static verbsmith::Peer connected_peer() {
    const Server server = listen(own_host(), 0);
    static verbsmith::Peer& far = *new verbsmith::Peer;
    const auto accepting = in_thread([&] { far = server.accept(patience); });
    return verbsmith::connect(own_host(), server.port(), patience);
  }
};

TEST_F(ExitInAHandler, WithinACallOnAPeer) {
  ends_cleanly([] {
    static const verbsmith::Peer peer = connected_peer();
    interrupt_receives_of(peer);
    static_cast<void>(peer.start_recv());
  });
}

TEST_F(ExitInAHandler, WithAnOperationAndAClose) {
  ends_cleanly([] {
    static const verbsmith::Peer peer = connected_peer();
    static const Operation receive = peer.start_recv();
    std::atexit([] {
      peer.close();
      EXPECT_ERROR(peer.start_recv(), EDEADLK, "signal");
      if (HasFailure()) std::_Exit(1);
    });
    interrupt_receives_of(peer);
    static_cast<void>(peer.start_recv());
  });
}

TEST_F(ExitInAHandler, WithinAnAccept) {
  ends_cleanly([] {
    static const Server server = listen(own_host(), 0);
    std::atexit([] { server.close(); });
    const CmId client = CmId::create();
    client.resolve_address(server.address());
    client.resolve_route();
    client.create_qp({});
    EXPECT_ERROR(client.connect({}, 0s), ETIMEDOUT);
    table().cm.ack_cm_event = [](rdma_cm_event* event) {
      std::raise(SIGINT);
      return soft.cm.ack_cm_event(event);
    };
    static_cast<void>(server.accept(patience));
  });
}

TEST_F(ExitInAHandler, BeforeACompletionEventIsAcknowledged) {
  ends_cleanly([] {
    static const Side side;
    side.qp.connect(side.qp.address());
    const CompletionChannel channel = side.qp.send_cq().channel();
    side.qp.send_cq().arm();
    side.qp.post_write({}, side.memory.remote());
    static bool acknowledged = false;
    // The soft device forgives it, but libibverbs would wait for ever.
    std::atexit([] { std::_Exit(acknowledged ? 0 : 1); });
    table().verbs.ack_cq_events = [](ibv_cq* cq, unsigned count) {
      std::raise(SIGINT);
      soft.verbs.ack_cq_events(cq, count);
      acknowledged = true;
    };
    static_cast<void>(channel.wait(patience));
  });
}

TEST_F(ExitInAHandler, WhileAFailureIsExplained) {
  ends_cleanly([] {
    static const Side side;
    side.qp.connect(side.qp.address());
    side.qp.post_write(side.memory.slice(0, 8), RemoteSlice{.address = 8, .size = 8, .rkey = 1});
    const Completion failed = side.qp.send_cq().wait(patience);
    table().verbs.query_qp = [](ibv_qp*, ibv_qp_attr*, int, ibv_qp_init_attr*) { return std::raise(SIGINT); };
    failed.check();
  });
}

}  // namespace
}  // namespace verbsmith::test
