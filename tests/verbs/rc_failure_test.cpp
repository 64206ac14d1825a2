// How a reliable connection fails: the statuses that hardware gives, and memory that stays as it was.
#include "support/peers.hpp"
#include "support/strict.hpp"

namespace verbsmith::test {
namespace {

class RcFailure : public TwoSided {
 protected:
  /// The request that `post` makes ends with `status`, breaks the QP, and leaves the peer's memory alone.
  static void expect_refusal(const SideOptions& setup, Status status, const Role& post) {
    run(
        setup,
        [&](LinkedSide& side) {
          fill(side.memory.bytes(), 1);
          post(side);
          EXPECT_EQ(side.next_send().status(), status);
          side.qp.post_send({}, {.id = 99});
          const Completion later = side.next_send();
          EXPECT_EQ(later.status(), Status::flushed);
          EXPECT_EQ(later.id(), 99U);
          EXPECT_EQ(side.qp.state(), QpState::error);
          EXPECT_TRUE(holds(side.memory.bytes(), 1));
          side.meet();
        },
        [](LinkedSide& side) {
          side.meet();
          EXPECT_TRUE(untouched(side.memory.bytes()));
        });
  }
};
VERBSMITH_IN_BOTH_PLACEMENTS(RcFailure);

/// Gives up after two attempts of 17 ms.
const ConnectOptions impatient = {.timeout = 12, .retry_count = 1};

/// The specification's status, or the one that rxe gives in its place.
Status expected(Status specified, Status of_rxe) { return on_rxe() ? of_rxe : specified; }

TEST_P(RcFailure, WriteWithAWrongKey) {
  expect_refusal({}, Status::remote_access_error, [](Side& side) {
    side.qp.post_write(side.memory.slice(0, 64), with_wrong_key(side.remote));
  });
}

TEST_P(RcFailure, ReadWithAWrongKey) {
  expect_refusal({}, Status::remote_access_error, [](Side& side) {
    side.qp.post_read(side.memory.slice(0, 64), with_wrong_key(side.remote));
  });
}

TEST_P(RcFailure, WritePastTheEndOfTheRegion) {
  expect_refusal({.size = 200000}, Status::remote_access_error, [](Side& side) {
    side.qp.post_write(side.memory.slice(), {side.remote.address + 1, side.remote.size, side.remote.rkey});
  });
}

TEST_P(RcFailure, WriteBeforeTheStartOfTheRegion) {
  expect_refusal({}, Status::remote_access_error, [](Side& side) {
    side.qp.post_write(side.memory.slice(0, 64), {side.remote.address - 1, 64, side.remote.rkey});
  });
}

TEST_P(RcFailure, WriteToARegionThatOnlyAllowsReads) {
  expect_refusal({.access = Access::local_write | Access::remote_read}, Status::remote_access_error,
                 [](Side& side) { side.qp.post_write(side.memory.slice(0, 64), side.remote); });
}

TEST_P(RcFailure, AtomicOnARegionThatOnlyAllowsWrites) {
  expect_refusal({.access = Access::local_write | Access::remote_write}, Status::remote_access_error,
                 [](Side& side) { side.qp.post_fetch_add(side.memory.slice(0, 8), side.remote, 1); });
}

TEST_P(RcFailure, MisalignedAtomic) {
  if (on_rxe()) {  // its provider refuses the post
    const Pair pair;
    const Side& side = pair.client;
    EXPECT_ERROR(side.qp.post_fetch_add(side.memory.slice(0, 8), side.remote.slice(4), 1), EINVAL, "aligned");
    return;
  }
  expect_refusal({}, Status::remote_invalid_request, [](Side& side) {
    side.qp.post_fetch_add(side.memory.slice(0, 8), side.remote.slice(4), 1);
  });
}

TEST_P(RcFailure, WrongLocalKey) {
  expect_refusal({}, expected(Status::local_protection_error, Status::flushed), [](Side& side) {
    side.qp.post_write(Slice({side.memory.iova(), 128, side.memory.lkey() ^ 0x55}), side.remote);
  });
}

TEST_P(RcFailure, RegionOfAnotherDomain) {
  MemoryRegion foreign;
  expect_refusal({}, expected(Status::local_protection_error, Status::flushed), [&](Side& side) {
    foreign = side.context.create_pd().allocate(128);
    side.qp.post_write(foreign.slice(), side.remote);
  });
}

TEST_P(RcFailure, NoReceiveWithinTheRnrRetries) {
  expect_refusal({.connect = {.rnr_retry = 2, .min_rnr_timer = 1}}, Status::rnr_retry_exceeded,
                 [](Side& side) { side.qp.post_send(side.memory.slice(0, 64)); });
}

TEST_P(RcFailure, AQpThatAllowsNoWritesRefusesThem) {
  run(
      {.connect = {.access = Access::remote_read}},
      [](LinkedSide& side) {
        fill(side.memory.bytes(), 1);
        side.qp.post_write(side.memory.slice(0, 64), side.remote);
        // NICs differ in which of the two they report.
        const Status status = side.next_send().status();
        EXPECT_TRUE(status == Status::remote_invalid_request || status == Status::remote_access_error)
            << status;
        side.meet();
      },
      [](LinkedSide& side) {
        side.meet();
        EXPECT_TRUE(untouched(side.memory.bytes()));
      });
}

TEST_P(RcFailure, AShortReceiveFailsOnBothSides) {
  run(
      [](LinkedSide& side) {
        fill(side.memory.bytes(), 1);
        side.qp.post_send(side.memory.slice(0, 101));
        EXPECT_EQ(side.next_send().status(),
                  expected(Status::remote_invalid_request, Status::remote_operation_error));
      },
      [](LinkedSide& side) {
        side.qp.post_recv(side.memory.slice(100, 100), 5);
        const Completion completion = side.next_recv();
        EXPECT_EQ(completion.status(),
                  expected(Status::local_length_error, Status::local_qp_operation_error));
        EXPECT_EQ(completion.id(), 5U);
        EXPECT_TRUE(untouched(side.bytes(0, 100)) && untouched(side.bytes(200, 1000)));
      });
}

TEST_P(RcFailure, AReceiveWhoseRegionIsGoneFailsOnBothSides) {
  const Breaks on_purpose("region-deregistered");
  run(
      [](LinkedSide& side) {
        side.meet();
        side.qp.post_send(side.memory.slice(0, 64));
        EXPECT_EQ(side.next_send().status(), Status::remote_operation_error);
      },
      [](LinkedSide& side) {
        side.qp.post_recv(side.memory.slice());
        side.memory.close();
        side.meet();
        EXPECT_EQ(side.next_recv().status(),
                  expected(Status::local_protection_error, Status::local_qp_operation_error));
      });
}

TEST_P(RcFailure, AWrongPsnIsNeverDelivered) {
  const auto half = [](const Line& line, bool sends) {
    const Side side;
    QpAddress peer = line.exchange(side.qp.address());
    if (!sends) peer.psn = (peer.psn - 1000) & 0xffffff;
    side.qp.connect(peer, impatient);
    side.qp.post_recv(side.memory.slice());
    line.meet();
    if (sends) {
      side.qp.post_send(side.memory.slice(0, 8));
      EXPECT_EQ(side.next_send().status(), Status::retry_exceeded);
    }
    line.meet();
    if (!sends) {
      EXPECT_TRUE(side.qp.recv_cq().poll().empty());
    }
  };
  const Peer peer(GetParam(), [&](const Line& line) { half(line, false); });
  half(peer.line(), true);
}

TEST_P(RcFailure, ADestroyedPeerExhaustsTheRetries) {
  run(
      {.connect = impatient},
      [](LinkedSide& side) {
        side.meet();
        side.qp.post_write(side.memory.slice(0, 8), side.remote);
        EXPECT_EQ(side.next_send().status(), Status::retry_exceeded);
      },
      [](LinkedSide& side) {
        side.qp.close();
        side.meet();
      });
}

TEST_P(RcFailure, ASendIsRetriedUntilThePeerIsReady) {
  const Peer peer(GetParam(), [](const Line& line) {
    const Side side;
    const QpAddress sender = line.exchange(side.qp.address());
    line.meet();
    side.qp.connect(sender);
    side.qp.post_recv(side.memory.slice());
    EXPECT_EQ(side.received().byte_len(), 8U);
    line.meet();
  });
  const Side side;
  side.qp.connect(peer.line().exchange(side.qp.address()), {.timeout = 16});
  side.qp.post_send(side.memory.slice(0, 8));
  EXPECT_ERROR(side.qp.send_cq().wait(moment), ETIMEDOUT);
  peer.line().meet();
  side.sent();
  peer.line().meet();
}

TEST(PeerProcess, WhenKilledFailsWhatIsOutstanding) {
  Peer peer(Placement::processes, [](const Line& line) {
    const LinkedSide side(line);
    pause();
  });
  const LinkedSide side(peer.line(), {.connect = {.timeout = 14, .retry_count = 2}});
  side.qp.post_recv(side.memory.slice(), 3);
  side.qp.post_send(side.memory.slice(0, 8), {.id = 1});
  side.qp.post_send(side.memory.slice(0, 8), {.id = 2});
  peer.kill();
  EXPECT_EQ(side.next_send().status(), Status::retry_exceeded);
  EXPECT_EQ(side.next_send().status(), Status::flushed);
  EXPECT_EQ(side.next_recv().status(), Status::flushed);
}

TEST(PeerProcess, WhenStoppedAndContinuedLosesNothing) {
  const Peer peer(Placement::processes, [](const Line& line) {
    const LinkedSide side(line);
    side.qp.post_recv(side.memory.slice());
    side.meet();
    side.received();
    EXPECT_TRUE(holds(side.bytes(0, 100), 2));
    side.meet();
  });
  const LinkedSide side(peer.line(), {.connect = {.timeout = 13, .retry_count = 2}});
  side.meet();
  peer.signal(SIGSTOP);
  fill(side.bytes(0, 100), 2);
  side.qp.post_send(side.memory.slice(0, 100));
  std::this_thread::sleep_for(300ms);  // the length of the stop: three times what the retries allow
  peer.signal(SIGCONT);
  side.sent();
  side.meet();
}

TEST(RemoteSlice, BoundsEveryRequestThoughTheRegionIsLarger) {
  const Pair pair(
      {.qp = {.capacity = {.max_send_sge = 2}, .operations = Operations::write | Operations::read}});
  const QueuePair& qp = pair.client.qp;
  const Slice local = pair.client.memory.slice(0, 8);
  const RemoteSlice remote = pair.client.remote.slice(32, 7);
  EXPECT_ERROR(qp.post_write(local, remote), ERANGE, "8 bytes", "only 7");
  EXPECT_ERROR(qp.post_read({local.slice(4), local.slice(4)}, remote), ERANGE);
  EXPECT_ERROR(qp.post_fetch_add(local, remote, 1), ERANGE);
  EXPECT_ERROR(qp.post_compare_swap(local, remote, 0, 1), ERANGE);
  EXPECT_ERROR(qp.batch().write(local, remote), ERANGE);
  EXPECT_ERROR(qp.batch().write(pair.client.bytes(0, 8), remote, 1), ERANGE);
  EXPECT_ERROR(qp.batch().read(local, remote), ERANGE);
  qp.post_write(local.slice(1), remote, {.id = 5});
  EXPECT_EQ(pair.client.sent().id(), 5U);
}

TEST(Flush, TheErrorStateCompletesEveryRequestInOrder) {
  const Pair pair;
  const Side& side = pair.client;
  for (std::uint64_t id = 0; id < 5; ++id) {
    side.qp.post_recv(side.memory.slice(), id);
    side.qp.post_send({}, {.id = id, .flags = SendFlags::none});
  }
  side.qp.modify({.state = QpState::error});
  for (std::uint64_t id = 0; id < 5; ++id) {
    for (const Completion& completion : {side.next_send(), side.next_recv()}) {
      EXPECT_EQ(completion.status(), Status::flushed);
      EXPECT_EQ(completion.id(), id);
      EXPECT_EQ(completion.qp_num(), side.qp.number());
    }
  }
}

TEST(Flush, AResetQpConnectsAgain) {
  Pair pair;
  pair.client.qp.post_write(pair.client.memory.slice(0, 8), with_wrong_key(pair.client.remote));
  ASSERT_FALSE(pair.client.next_send().ok());
  EXPECT_ERROR(pair.client.qp.connect(pair.server.qp.address()), EINVAL, "RESET");
  pair.client.qp.modify({.state = QpState::reset});
  pair.server.qp.modify({.state = QpState::reset});
  connect(pair.client, pair.server);
  pair.client.qp.post_write(pair.client.memory.slice(0, 8), pair.client.remote);
  EXPECT_TRUE(pair.client.next_send().ok());
}

TEST(CompletionFailure, IsAnErrorOfItsOwnKindThatExplains) {
  const Pair pair;
  pair.client.qp.post_write(pair.client.memory.slice(0, 8), with_wrong_key(pair.client.remote), {.id = 77});
  const Completion completion = pair.client.next_send();
  EXPECT_ERROR(completion.check(), IBV_WC_REM_ACCESS_ERR, "request 77", "remote access error", "rkey",
               "to QP " + std::to_string(pair.server.qp.number()), to_string(pair.server.qp.address().gid));

  const CompletionError error(completion, "192.0.2.7:7471");
  EXPECT_EQ(error.code(), Status::remote_access_error);
  EXPECT_NE(error.code(), std::errc::no_child_process);  // the errno with the same number
  EXPECT_EQ(error.completion().id(), 77U);
  EXPECT_NE(std::string(error.what()).find("192.0.2.7:7471"), std::string::npos);
}

}  // namespace
}  // namespace verbsmith::test
