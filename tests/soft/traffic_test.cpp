// Many QPs on one link, in both directions, with messages that fill its rings.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include <random>
#include <vector>

#include "support/peers.hpp"
#include "support/strict.hpp"

namespace verbsmith::test {
namespace {

constexpr std::size_t lanes = 6;
constexpr std::size_t largest = 700'000;
constexpr unsigned rounds = 40;

struct Traffic : TwoSided {};

// One QP of a side, with an area each for what it sends, receives, is written and reads back.
struct Lane {
  enum Area : std::size_t { source, inbox, target, copy, areas };

  explicit Lane(const LinkedSide& side)
      : qp(side.pd.create_qp({})), memory(side.pd.allocate(areas * largest, full_access)) {
    qp.connect(side.line.exchange(qp.address()));
    remote = side.line.exchange(memory.remote());
  }

  [[nodiscard]] Slice slice(Area area, std::size_t length) const {
    return memory.slice(area * largest, length);
  }
  [[nodiscard]] std::span<std::byte> bytes(Area area, std::size_t length) const {
    return memory.bytes().subspan(area * largest, length);
  }

  QueuePair qp;
  MemoryRegion memory;
  RemoteSlice remote;
};

void exchange_at_random(LinkedSide& side) {
  std::vector<Lane> all;
  all.reserve(lanes);
  while (all.size() < lanes) all.emplace_back(side);
  side.meet();
  std::vector<std::byte> pattern(largest + rounds);
  fill(pattern, 0);
  std::mt19937 random(3);
  for (unsigned round = 0; round < rounds; ++round) {
    std::array<std::size_t, lanes> lengths{};
    for (std::size_t index = 0; const Lane& lane : all) {
      const auto length = lengths[index++] = random() % (random() % 2 == 0 ? largest : 200);
      const RemoteSlice target = lane.remote.slice(Lane::target * largest, length);
      std::memcpy(lane.bytes(Lane::source, length).data(), &pattern[round], length);
      lane.qp.post_write(lane.slice(Lane::source, length), target);
      lane.qp.post_read(lane.slice(Lane::copy, length), target);
      lane.qp.post_send(lane.slice(Lane::source, length));
    }
    // The receives come last, so most sends are refused first.
    for (const Lane& lane : all) lane.qp.post_recv(lane.slice(Lane::inbox, largest));
    for (std::size_t index = 0; const Lane& lane : all) {
      const auto length = lengths[index++];
      for (int request = 0; request < 3; ++request) lane.qp.send_cq().wait(patience).check();
      ASSERT_EQ(lane.qp.recv_cq().wait(patience).check().byte_len(), length);
      for (const auto area : {Lane::inbox, Lane::target, Lane::copy}) {
        ASSERT_EQ(std::memcmp(lane.bytes(area, length).data(), &pattern[round], length), 0)
            << "area " << area << " in round " << round;
      }
    }
    side.meet();
  }
}

// As a container's filter, or Yama, does. Threads that start later inherit it.
void forbid_reading_other_processes() {
  std::array<sock_filter, 4> filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{filter.size(), filter.data()};
  ASSERT_EQ(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

TEST_P(Traffic, OfManyQpsArrivesWholeAndInOrder) { run(exchange_at_random, exchange_at_random); }

TEST(SandboxedProcess, GetsItsLargeMessagesThroughAllTheSame) {
  const Peer peer(Placement::processes, [](const Line& line) {
    forbid_reading_other_processes();
    LinkedSide side(line);
    exchange_at_random(side);
  });
  LinkedSide side(peer.line());
  exchange_at_random(side);
}

TEST_P(Traffic, ALongReadSucceedsThoughTheOneBehindItIsRefused) {
  const Breaks on_purpose("missing-fence");
  run(
      {.size = largest},
      [](LinkedSide& client) {
        client.meet();
        const auto read = [&](ibv_sge& entry, std::uint32_t key, ibv_send_wr* next) {
          return ibv_send_wr{.next = next,
                             .sg_list = &entry,
                             .num_sge = 1,
                             .opcode = IBV_WR_RDMA_READ,
                             .send_flags = IBV_SEND_SIGNALED,
                             .wr = {.rdma = {client.remote.address, key}}};
        };
        ibv_sge entry{client.memory.iova(), 1 << 17, client.memory.lkey()};
        ibv_send_wr bad = read(entry, client.remote.rkey + 1, nullptr);
        client.qp.post(read(entry, client.remote.rkey, &bad));
        client.sent();
        EXPECT_TRUE(holds(client.bytes(0, entry.length), 1));
        EXPECT_EQ(client.next_send().native().status, IBV_WC_REM_ACCESS_ERR);
      },
      [](LinkedSide& server) {
        fill(server.bytes(0, 1 << 17), 1);
        server.meet();
      });
}

TEST_P(Traffic, OfDatagramsWaitsForRoomInsteadOfBeingLost) {
  constexpr std::uint32_t count = 2000;
  run(
      {.qp = {.type = QpType::ud, .capacity = {.max_send_wr = count, .max_recv_wr = count}}},
      [](LinkedSide& client) {
        const AddressHandle route = client.pd.create_address_handle(client.peer);
        client.meet();
        for (std::uint32_t index = 0; index < count; ++index) {
          client.qp.post_send_to(client.memory.slice(0, 4096), route.to(client.peer.qp_num),
                                 {.immediate = index});
        }
        for (std::uint32_t index = 0; index < count; ++index) client.sent();
      },
      [](LinkedSide& server) {
        for (std::uint32_t index = 0; index < count; ++index) server.qp.post_recv(server.memory.slice());
        server.meet();
        for (std::uint32_t index = 0; index < count; ++index) ASSERT_EQ(server.received().immediate(), index);
      });
}

VERBSMITH_IN_BOTH_PLACEMENTS(Traffic);

TEST(StoppedPeer, DoesNotHoldUpDatagramsForEver) {
  constexpr std::uint32_t count = 1000;
  const SideOptions setup{.qp = {.type = QpType::ud, .capacity = {.max_send_wr = count}}};
  Peer peer(Placement::processes, [&](const Line& line) { LinkedSide(line, setup).meet(); });
  const LinkedSide client(peer.line(), setup);
  const AddressHandle route = client.pd.create_address_handle(client.peer);
  peer.signal(SIGSTOP);
  for (std::uint32_t index = 0; index < count; ++index) {
    client.qp.post_send_to(client.memory.slice(0, 4096), route.to(client.peer.qp_num), {.id = index});
  }
  for (std::uint32_t index = 0; index < count; ++index) ASSERT_EQ(client.sent().id(), index);
  peer.kill();
}

}  // namespace
}  // namespace verbsmith::test
