// What a reliable connection delivers.
#include "support/peers.hpp"
#include "support/strict.hpp"

namespace verbsmith::test {
namespace {

class RcTransfer : public TwoSided {};
VERBSMITH_IN_BOTH_PLACEMENTS(RcTransfer);

TEST_P(RcTransfer, SendsOfEverySizeArriveWhole) {
  const Breaks on_purpose("empty-sge");  // a slice of no bytes is posted as it is; `{}` has no SGE
  static constexpr std::size_t sizes[] = {0, 1, 8, 63, 64, 65, 1023, 1024, 1025, 4096, 4097, 65537, 1500001};
  run(
      {.size = 1500002},
      [](LinkedSide& side) {
        for (const std::size_t size : sizes) {
          fill(side.bytes(0, size), size);
          side.qp.post_send(side.memory.slice(0, size), {.id = size});
          const Completion completion = side.sent();
          EXPECT_EQ(completion.id(), size);
          EXPECT_EQ(completion.opcode(), CompletionOpcode::send);
          EXPECT_EQ(completion.qp_num(), side.qp.number());
        }
      },
      [](LinkedSide& side) {
        for (const std::size_t size : sizes) {
          side.qp.post_recv(side.memory.slice(), size);
          const Completion completion = side.received();
          EXPECT_EQ(completion.id(), size);
          EXPECT_EQ(completion.opcode(), CompletionOpcode::recv);
          EXPECT_EQ(completion.byte_len(), size);
          EXPECT_EQ(completion.immediate(), std::nullopt);
          EXPECT_TRUE(holds(side.bytes(0, size), size));
          EXPECT_TRUE(untouched(side.bytes(size, 1)));
        }
      });
}

TEST_P(RcTransfer, WritesAndReadsNeedNoCallFromTheTarget) {
  static constexpr std::size_t size = 1200003;
  run(
      {.size = 2 * size + 2},
      [](LinkedSide& side) {
        fill(side.bytes(0, size), 1);
        side.qp.post_write(side.memory.slice(0, size), side.remote.slice(1));
        side.qp.post_read(side.memory.slice(size, size), side.remote.slice(1));
        EXPECT_EQ(side.sent().opcode(), CompletionOpcode::write);
        const Completion read = side.sent();
        EXPECT_EQ(read.opcode(), CompletionOpcode::read);
        EXPECT_EQ(read.byte_len(), size);
        EXPECT_TRUE(holds(side.bytes(size, size), 1));
        side.meet();
      },
      [](LinkedSide& side) {
        side.meet();
        EXPECT_TRUE(side.qp.recv_cq().poll().empty());
        EXPECT_TRUE(holds(side.bytes(1, size), 1));
        EXPECT_TRUE(untouched(side.bytes(0, 1)) && untouched(side.bytes(size + 1, size)));
      });
}

TEST_P(RcTransfer, ImmediateDataComesWithSendsAndWrites) {
  run(
      [](LinkedSide& side) {
        fill(side.bytes(0, 100), 2);
        side.qp.post_send({}, {.immediate = 0x01020304});
        side.qp.post_write(side.memory.slice(0, 100), side.remote.slice(200), {.immediate = 7});
        side.sent();
        side.sent();
      },
      [](LinkedSide& side) {
        side.qp.post_recv(side.memory.slice(0, 8));
        side.qp.post_recv({});
        const Completion send = side.received();
        EXPECT_EQ(send.immediate(), 0x01020304U);
        EXPECT_EQ(send.native().imm_data, htobe32(0x01020304));
        const Completion write = side.received();
        EXPECT_EQ(write.opcode(), CompletionOpcode::recv_write_with_immediate);
        EXPECT_EQ(write.immediate(), 7U);
        EXPECT_EQ(write.byte_len(), 100U);
        EXPECT_TRUE(holds(side.bytes(200, 100), 2));
      });
}

TEST_P(RcTransfer, InlineDataIsCopiedAtThePostAndNeedsNoKey) {
  run(
      [](LinkedSide& side) {
        std::array<std::byte, 64> message{};
        fill(message, 3);
        side.qp.post_send(Slice({reinterpret_cast<std::uintptr_t>(message.data()), 64, 0}),
                          {.flags = SendFlags::signaled | SendFlags::inline_data});
        message.fill({});
        side.meet();
        side.sent();
      },
      [](LinkedSide& side) {
        side.meet();
        side.qp.post_recv(side.memory.slice());
        EXPECT_TRUE(holds(side.bytes(0, side.received().byte_len()), 3));
      });
}

TEST_P(RcTransfer, GathersAndScattersAtDifferentBoundaries) {
  run(
      {.size = 300000},
      [](LinkedSide& side) {
        const MemoryRegion& memory = side.memory;
        fill(side.bytes(0, 100000), 4);
        side.qp.post_send({memory.slice(0, 3), memory.slice(3, 70000), memory.slice(70003, 29997)});
        side.sent();
        side.meet();
        const std::vector pieces = {memory.slice(200000, 1), memory.slice(200001, 4999)};
        side.qp.post_read(pieces, side.remote.slice(0, 5000));
        side.sent();
        EXPECT_TRUE(holds(side.bytes(200000, 5000), 4));
      },
      [](LinkedSide& side) {
        side.qp.post_recv({side.memory.slice(0, 5000), side.memory.slice(6000, 200000)});
        EXPECT_EQ(side.received().byte_len(), 100000U);
        EXPECT_TRUE(untouched(side.bytes(5000, 1000)));
        std::memmove(side.bytes(5000, 0).data(), side.bytes(6000, 0).data(), 95000);
        EXPECT_TRUE(holds(side.bytes(0, 100000), 4));
        side.meet();
      });
}

TEST_P(RcTransfer, AtomicsReturnWhatTheyFound) {
  run(
      [](LinkedSide& side) {
        const RemoteSlice word = side.remote.slice(8, 8);
        side.qp.post_fetch_add(side.memory.slice(0, 8), word, 5);
        side.qp.post_compare_swap(side.memory.slice(8, 8), word, 4, 100);
        side.qp.post_compare_swap(side.memory.slice(16, 8), word, 5, 1ULL << 40);
        side.qp.post_fetch_add(side.memory.slice(24, 8), word, -1);
        EXPECT_EQ(side.sent().opcode(), CompletionOpcode::fetch_add);
        EXPECT_EQ(side.sent().opcode(), CompletionOpcode::compare_swap);
        side.sent();
        side.sent();
        EXPECT_EQ(word_at(side.memory, 0), 0U);
        EXPECT_EQ(word_at(side.memory, 8), 5U);
        EXPECT_EQ(word_at(side.memory, 16), 5U);
        EXPECT_EQ(word_at(side.memory, 24), 1ULL << 40);
        side.meet();
      },
      [](LinkedSide& side) {
        side.meet();
        EXPECT_EQ(word_at(side.memory, 8), (1ULL << 40) - 1);
      });
}

TEST_P(RcTransfer, OnlySignaledRequestsComplete) {
  run(
      [](LinkedSide& side) {
        // Many times the queue's depth: each signaled completion frees the slots before it.
        for (std::uint64_t id = 1; id <= 512; ++id) {
          const bool signaled = id % 32 == 0;
          side.qp.post_write(side.memory.slice(0, 8), side.remote,
                             {.id = id, .flags = signaled ? SendFlags::signaled : SendFlags::none});
          if (!signaled) continue;
          EXPECT_EQ(side.sent().id(), id);
        }
        EXPECT_TRUE(side.qp.send_cq().poll().empty());
      },
      [](LinkedSide&) {});
}

TEST_P(RcTransfer, BothDirectionsKeepTheirOrderUnderLoad) {
  static constexpr std::size_t depth = 32;
  static constexpr std::size_t slot = 20000;
  const auto role = [](LinkedSide& side) {
    const auto size_of = [](std::size_t index) { return 1 + index * 7919 % slot; };
    for (std::size_t round = 0; round < 3; ++round) {
      for (std::size_t index = 0; index < depth; ++index) {
        side.qp.post_recv(side.memory.slice((depth + index) * slot, slot), index);
        fill(side.bytes(index * slot, size_of(index)), round + index);
        side.qp.post_send(side.memory.slice(index * slot, size_of(index)), {.id = index});
      }
      for (std::size_t index = 0; index < depth; ++index) {
        ASSERT_EQ(side.received().byte_len(), size_of(index));
        EXPECT_TRUE(holds(side.bytes((depth + index) * slot, size_of(index)), round + index));
      }
      for (std::size_t index = 0; index < depth; ++index) ASSERT_EQ(side.sent().id(), index);
    }
  };
  run({.size = 2 * depth * slot}, role, role);
}

TEST_P(RcTransfer, AFenceHoldsASendUntilTheReadBeforeItIsDone) {
  run(
      [](LinkedSide& side) {
        side.meet();
        side.qp.post_read(side.memory.slice(0, 4096), side.remote, {.flags = SendFlags::none});
        side.qp.post_send(side.memory.slice(0, 4096), {.flags = SendFlags::signaled | SendFlags::fence});
        side.sent();
      },
      [](LinkedSide& side) {
        fill(side.bytes(0, 4096), 5);
        side.qp.post_recv(side.memory.slice(4096));
        side.meet();
        side.received();
        EXPECT_TRUE(holds(side.bytes(4096, 4096), 5));
      });
}

TEST_P(RcTransfer, ASendWaitsForItsReceive) {
  run(
      [](LinkedSide& side) {
        fill(side.bytes(0, 5000), 6);
        side.qp.post_send(side.memory.slice(0, 5000));
        EXPECT_ERROR(side.qp.send_cq().wait(moment), ETIMEDOUT);
        side.meet();
        side.meet();  // so the retry cannot depend on a call from this side
        side.sent();
      },
      [](LinkedSide& side) {
        side.meet();
        side.qp.post_recv(side.memory.slice());
        EXPECT_EQ(side.received().byte_len(), 5000U);
        EXPECT_TRUE(holds(side.bytes(0, 5000), 6));
        side.meet();
      });
}

TEST_P(RcTransfer, AnEventWakesASideThatMakesNoOtherCall) {
  run(
      [](LinkedSide& side) {
        side.meet();
        side.qp.post_send({});
        side.sent();
        side.meet();
        side.meet();
        side.qp.post_send({}, {.flags = SendFlags::signaled | SendFlags::solicited});
        side.sent();
      },
      [](LinkedSide& side) {
        const CompletionQueue cq = side.qp.recv_cq();
        side.qp.post_recv({});
        side.qp.post_recv({});
        cq.arm(true);
        side.meet();
        side.meet();
        EXPECT_ERROR(cq.channel().wait(moment), ETIMEDOUT, "completion event");
        side.meet();
        Wait(patience).until_readable({cq.channel().fd()}, "the solicited send");
        EXPECT_EQ(cq.channel().poll(), cq);
        EXPECT_EQ(cq.poll().size(), 2U);
        EXPECT_FALSE(cq.channel().poll());
      });
}

TEST_P(RcTransfer, AnUnreliableConnectionSendsAndWrites) {
  run(
      {.qp = {.type = QpType::uc}},
      [](LinkedSide& side) {
        fill(side.bytes(0, 4000), 7);
        side.meet();
        side.qp.post_write(side.memory.slice(0, 4000), side.remote.slice(4096));
        side.qp.post_send(side.memory.slice(0, 4000));
        side.sent();
        side.sent();
      },
      [](LinkedSide& side) {
        side.qp.post_recv(side.memory.slice(0, 4096));
        side.meet();
        EXPECT_EQ(side.received().byte_len(), 4000U);
        EXPECT_TRUE(holds(side.bytes(0, 4000), 7));
        EXPECT_TRUE(holds(side.bytes(4096, 4000), 7));
      });
}

TEST(Rc, AChainOfRawRequestsIsPostedInOrder) {
  const Pair pair({.qp = {.signal_all = true}});
  ibv_sge entry = pair.client.memory.slice(0, 8).native();
  ibv_send_wr second{.wr_id = 2, .sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND};
  const ibv_send_wr first{.wr_id = 1, .next = &second, .opcode = IBV_WR_SEND};
  pair.server.qp.post_recv(pair.server.memory.slice());
  pair.server.qp.post_recv(pair.server.memory.slice());
  pair.client.qp.post(first);
  EXPECT_EQ(pair.client.sent().id(), 1U);
  EXPECT_EQ(pair.client.sent().id(), 2U);
  EXPECT_EQ(pair.server.received().byte_len(), 0U);
  EXPECT_EQ(pair.server.received().byte_len(), 8U);
}

TEST(Rc, AQpCanTalkToItself) {
  const Side side;
  side.qp.connect(side.qp.address());
  fill(side.bytes(0, 100), 8);
  side.qp.post_write(side.memory.slice(0, 100), side.memory.remote().slice(100));
  side.sent();
  EXPECT_TRUE(holds(side.bytes(100, 100), 8));
}

TEST(Rc, PacketNumbersWrapAround) {
  const Side side;
  const ibv_ah_attr route = side.context.route_to(side.qp.address().gid, side.qp.address().lid);
  constexpr std::uint32_t psn = 0xfffffa;
  side.qp.modify({.state = QpState::init, .port = 1, .pkey_index = 0, .access = Access::remote_write});
  side.qp.modify({.state = QpState::rtr,
                  .route = route,
                  .mtu = Mtu::bytes_256,
                  .dest_qp_num = side.qp.number(),
                  .rq_psn = psn,
                  .max_dest_rd_atomic = 1,
                  .min_rnr_timer = 1});
  side.qp.modify({.state = QpState::rts,
                  .sq_psn = psn,
                  .timeout = 14,
                  .retry_count = 7,
                  .rnr_retry = 7,
                  .max_rd_atomic = 1});
  for (unsigned round = 0; round < 3; ++round) {
    fill(side.bytes(0, 1000), round);
    side.qp.post_write(side.memory.slice(0, 1000), side.memory.remote().slice(1000));
    side.sent();
    EXPECT_TRUE(holds(side.bytes(1000, 1000), round));
  }
}

TEST(Rc, AForkedChildLeavesItsParentsConnectionAlone) {
  Pair pair;
  {
    const Peer child(Placement::processes, [&](const Line&) {
      const Context inherited = pair.client.context;
      pair.client.qp.close();
      pair.server.memory.close();
      EXPECT_EQ(inherited.name(), Device::find().name());
    });
  }
  fill(pair.client.bytes(0, 64), 9);
  pair.client.qp.post_write(pair.client.memory.slice(0, 64), pair.client.remote);
  pair.client.sent();
  EXPECT_TRUE(holds(pair.server.bytes(0, 64), 9));
}

}  // namespace
}  // namespace verbsmith::test
