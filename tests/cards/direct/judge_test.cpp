// libmlx5 judges the direct data path: each test gives a QP of libmlx5's and a direct twin the same seeded
// requests, or the same completion entries.
#include <random>

#include "cards/direct/fixture.hpp"
#include "verbsmith/mlx5/expose.hpp"

namespace verbsmith::test {
namespace {

using Bytes = std::vector<std::uint8_t>;
using detail::direct::card_opcode;

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}
  std::uint64_t any() { return engine_(); }
  std::uint32_t word() { return static_cast<std::uint32_t>(engine_()); }
  std::uint32_t up_to(std::uint32_t most) { return engine_() % (most + 1); }
  bool coin() { return up_to(1) == 1; }

 private:
  std::mt19937_64 engine_;
};

struct RandomRequest {
  /// `source` has the bytes of inline data. Other slices name no real memory, so the QP must be in `error`.
  RandomRequest(Dice& dice, const QpCapacity& limits, const MemoryRegion& source)
      : kind(dice.up_to(4)),
        id(dice.any()),
        first(dice.any()),
        second(dice.any()),
        remote{dice.any(), ~std::uint64_t{0}, dice.word()} {
    for (const SendFlags flag : {SendFlags::signaled, SendFlags::solicited, SendFlags::fence})
      flags |= dice.coin() ? flag : SendFlags::none;
    if (kind <= write && dice.coin()) immediate = dice.word();
    if (kind <= write && dice.coin()) flags |= SendFlags::inline_data;
    if (kind > read) {
      local.emplace_back(ibv_sge{dice.any(), 8, dice.word()});
      return;
    }
    std::uint32_t room = limits.max_inline_data;
    for (std::uint32_t count = dice.up_to(limits.max_send_sge); count > 0; --count) {
      const std::uint32_t length = dice.up_to(7) == 0 ? 0 : dice.up_to(is_inline() ? room : 1 << 30);
      local.push_back(is_inline() ? source.slice(dice.up_to(999), length)
                                  : Slice({dice.any(), length, dice.word()}));
      if (is_inline()) room -= length;
    }
  }

  [[nodiscard]] bool is_inline() const { return has(flags, SendFlags::inline_data); }

  /// To a QueuePair, a DirectQp or a DirectBatch.
  void post(const auto& queue, const auto&... route) const {
    const SendOptions with_immediate{id, flags, immediate};
    if (kind == send) queue.post_send(route..., local, with_immediate);
    if (kind == write) queue.post_write(route..., local, remote, with_immediate);
    if (kind == read) queue.post_read(route..., local, remote, {id, flags});
    if (kind == fetch_add) queue.post_fetch_add(route..., local[0], remote, first, {id, flags});
    if (kind == compare_swap) queue.post_compare_swap(route..., local[0], remote, first, second, {id, flags});
  }

  /// libmlx5 takes DC requests only in batches.
  void add(Batch& batch, const DcDestination& target) const {
    std::vector<std::byte> joined;
    for (const Slice& slice : is_inline() ? local : std::vector<Slice>())
      std::copy_n(reinterpret_cast<const std::byte*>(slice.address()), slice.size(),
                  std::back_inserter(joined));
    const auto finish = [&]<typename Request>(Request&& request) {
      std::forward<Request>(request).id(id).flags(flags).to(target);
    };
    const auto add_with = [&](const auto& data) {
      if (kind == send) immediate ? finish(batch.send(data, *immediate)) : finish(batch.send(data));
      if (kind == write)
        immediate ? finish(batch.write(data, remote, *immediate)) : finish(batch.write(data, remote));
    };
    is_inline() ? add_with(joined) : add_with(local);
    if (kind == read) finish(batch.read(local, remote));
    if (kind == fetch_add) finish(batch.fetch_add(local[0], remote, first));
    if (kind == compare_swap) finish(batch.compare_swap(local[0], remote, first, second));
  }

  static constexpr unsigned send = 0, write = 1, read = 2, fetch_add = 3, compare_swap = 4;
  unsigned kind;
  std::uint64_t id, first, second;
  RemoteSlice remote;
  SendFlags flags = SendFlags::none;
  std::optional<std::uint32_t> immediate;
  std::vector<Slice> local;
};

Bytes copy_of(const void* start, std::size_t size) {
  const std::span bytes(static_cast<const std::uint8_t*>(start), size);
  return {bytes.begin(), bytes.end()};
}

/// Names the first unit of 16 bytes in which they differ.
testing::AssertionResult are_same(const Bytes& ours, const Bytes& theirs) {
  if (ours == theirs) return testing::AssertionSuccess();
  const std::size_t unit = (std::ranges::mismatch(ours, theirs).in1 - ours.begin()) / 16;
  return testing::AssertionFailure() << "unit " << unit << " is "
                                     << testing::PrintToString(copy_of(&ours.at(16 * unit), 16))
                                     << ", and not "
                                     << testing::PrintToString(copy_of(&theirs.at(16 * unit), 16));
}

/// The whole send ring, with zeros wherever a block has the QP's own number.
Bytes send_ring_of(const QueuePair& qp) {
  const mlx5dv_qp rings = mlx5::expose(qp);
  Bytes ring = copy_of(rings.sq.buf, std::size_t{rings.sq.wqe_cnt} * rings.sq.stride);
  const __be32 number = htobe32(qp.number() << 8);
  for (std::size_t block = 0; block < ring.size(); block += MLX5_SEND_WQE_BB) {
    std::uint8_t* field = &ring[block + offsetof(mlx5_wqe_ctrl_seg, qpn_ds)];
    if (std::memcmp(field, &number, 3) == 0) std::memset(field, 0, 3);
  }
  return ring;
}

/// Fills an idle send ring with one value, so that a byte that only one side writes shows.
void paint_send_ring(const QueuePair& qp) {
  const mlx5dv_qp rings = mlx5::expose(qp);
  auto* blocks = static_cast<std::array<std::byte, MLX5_SEND_WQE_BB>*>(rings.sq.buf);
  for (auto& block : std::span(blocks, rings.sq.wqe_cnt)) {
    block.fill(std::byte{0xa5});
    // libmlx5's batches leave this field as it was if the request has no use for it.
    if (qp.type() == QpType::driver) std::memset(&block[offsetof(mlx5_wqe_ctrl_seg, imm)], 0, sizeof(__be32));
  }
}

Bytes receive_ring_of(const QueuePair& qp) {
  const mlx5dv_qp rings = mlx5::expose(qp);
  return copy_of(rings.rq.buf, std::size_t{rings.rq.wqe_cnt} * rings.rq.stride);
}

Bytes record_of(const QueuePair& qp) { return copy_of(mlx5::expose(qp).dbrec, 2 * sizeof(__be32)); }

/// Takes `count` completions from each, which must be the same.
void compare_completions(const CompletionQueue& theirs, const mlx5::DirectCq& ours, std::size_t count) {
  for (; count > 0; --count) {
    const Completion expected = theirs.wait(patience);
    const Completion found = next(ours);
    ASSERT_EQ(found.id(), expected.id());
    ASSERT_EQ(found.status(), expected.status());
  }
}

class Judge : public Direct, public testing::WithParamInterface<unsigned> {
 protected:
  static constexpr int rounds = 150;

  Judge() { fill(memory.bytes(), GetParam()); }

  [[nodiscard]] std::vector<RandomRequest> random_requests(const QueuePair& qp) {
    std::vector<RandomRequest> requests;
    for (std::uint32_t count = 1 + dice.up_to(capacity.max_send_wr - 1); count > 0; --count)
      requests.emplace_back(dice, qp.capacity(), memory);
    return requests;
  }
  [[nodiscard]] std::vector<Slice> random_slices(std::uint32_t most, std::uint32_t shortest) {
    std::vector<Slice> slices;
    for (std::uint32_t count = dice.up_to(most); count > 0; --count)
      slices.emplace_back(ibv_sge{dice.any(), shortest + dice.up_to(3), dice.word()});
    return slices;
  }

  Dice dice{GetParam()};
  QpCapacity capacity{1 + dice.up_to(15), 1 + dice.up_to(15), 1 + dice.up_to(6), 1 + dice.up_to(6),
                      dice.up_to(300)};
  bool signal_all = dice.up_to(3) == 0;
  CompletionQueue their_cq = context.create_cq(255);
};

INSTANTIATE_TEST_SUITE_P(Seeds, Judge, testing::Range(1U, 13U));

TEST_P(Judge, RcRequestsAndReceivesHaveTheSameBytes) {
  const auto make = [&](const CompletionQueue& own) {
    QueuePair qp =
        pd.create_qp({.send_cq = own, .recv_cq = own, .capacity = capacity, .signal_all = signal_all});
    qp.connect(qp.address());
    qp.modify({.state = QpState::error});
    return qp;
  };
  const QueuePair theirs = make(their_cq);
  const mlx5::DirectQp ours(make(cq));
  for (int round = 0; round < rounds; ++round) {
    const std::vector<RandomRequest> requests = random_requests(theirs);
    paint_send_ring(theirs);
    paint_send_ring(ours);
    const unsigned way = dice.up_to(2);
    const auto batch = ours.batch();
    for (const RandomRequest& request : requests) {
      request.post(theirs);
      if (way == 0) request.post(ours);
      if (way == 1) request.post(batch);
      if (way == 2) request.post(static_cast<const QueuePair&>(ours));
    }
    batch.submit();
    ASSERT_NO_FATAL_FAILURE(compare_completions(their_cq, cq, requests.size()));

    const std::vector<Slice> receive = random_slices(capacity.max_recv_sge, 0);
    theirs.post_recv(receive, round);
    way == 2 ? ours.QueuePair::post_recv(receive, round) : ours.post_recv(receive, round);
    ASSERT_NO_FATAL_FAILURE(compare_completions(their_cq, cq, 1));
    ASSERT_TRUE(are_same(send_ring_of(ours), send_ring_of(theirs))) << "round " << round;
    ASSERT_TRUE(are_same(receive_ring_of(ours), receive_ring_of(theirs))) << "round " << round;
    ASSERT_EQ(record_of(ours), record_of(theirs)) << "round " << round;
  }
}

TEST_P(Judge, DcRequestsHaveTheSameBytes) {
  const auto make = [&](const CompletionQueue& own) {
    const auto all = mlx5::DcInitiatorOptions().operations | Operations::fetch_add | Operations::compare_swap;
    QueuePair qp = mlx5::create_dc_initiator(
        pd, {.cq = own, .capacity = capacity, .operations = all, .signal_all = signal_all, .streams = 4});
    qp.modify({.state = QpState::error});
    return qp;
  };
  const QueuePair theirs = make(their_cq);
  const mlx5::DirectQp ours(make(cq));
  const AddressHandle port = pd.create_address_handle(peer.qp.address());
  for (int round = 0; round < rounds; ++round) {
    const std::vector<RandomRequest> requests = random_requests(theirs);
    paint_send_ring(theirs);
    paint_send_ring(ours);
    auto their_batch = theirs.batch();
    const auto our_batch = ours.batch();
    for (const RandomRequest& request : requests) {
      const mlx5::DcRoute route(port, {{.qp_num = dice.up_to(0xffffff)}, dice.any()});
      const auto stream = static_cast<std::uint16_t>(dice.up_to(3));
      request.add(their_batch, route.stream(stream));
      request.post(our_batch, mlx5::DirectRoute(route, stream));
    }
    their_batch.submit();
    our_batch.submit();
    ASSERT_NO_FATAL_FAILURE(compare_completions(their_cq, cq, requests.size()));
    ASSERT_TRUE(are_same(send_ring_of(ours), send_ring_of(theirs))) << "round " << round;
    ASSERT_EQ(record_of(ours), record_of(theirs)) << "round " << round;
  }
}

// No slice is empty here: libmlx5 writes those into an SRQ, where they stand for 2 GiB.
TEST_P(Judge, SrqReceivesHaveTheSameBytes) {
  const SrqOptions options{.max_wr = capacity.max_recv_wr, .max_sge = capacity.max_recv_sge};
  const SharedReceiveQueue theirs = pd.create_srq(options);
  const mlx5::DirectSrq ours = mlx5::create_direct_srq(pd, cq, options);
  const mlx5dv_srq expected = mlx5::expose(theirs);
  const mlx5dv_srq found = mlx5::expose(ours);
  std::vector<Slice> receive;
  for (std::uint32_t count = 0; count < expected.tail; ++count) {
    receive = random_slices(options.max_sge, 1);
    theirs.post_recv(receive);
    ours.post_recv(receive);
  }
  EXPECT_ERROR(theirs.post_recv(receive), ENOMEM);
  EXPECT_ERROR(ours.post_recv(receive), ENOMEM, "full");
  const std::size_t size = std::size_t{expected.tail + 1} * expected.stride;
  EXPECT_EQ(copy_of(found.buf, size), copy_of(expected.buf, size));
  EXPECT_EQ(*found.dbrec, *expected.dbrec);
}

// An emulated card never reads the register, so only this test sees it. A physical card's cannot be read.
TEST_F(Direct, TheDoorbellGetsWhatLibmlx5GivesIt) {
  if (!on_soft_engine()) GTEST_SKIP() << "needs the emulated card";
  const auto rings_of = [&](const auto& qp) {
    qp.connect(qp.address());
    const mlx5dv_qp rings = mlx5::expose(qp);
    std::vector<std::pair<int, bool>> result;
    for (std::size_t block = 0; block < 4; ++block) {
      auto* halves = static_cast<std::byte*>(rings.bf.reg);
      std::fill_n(halves, rings.bf.size + 8, std::byte{});
      qp.post_write({}, remote, {.flags = SendFlags::none});
      const int half = untouched({halves, 8}) ? 1 : 0;
      const Bytes entry = copy_of(static_cast<std::byte*>(rings.sq.buf) + block * MLX5_SEND_WQE_BB, 8);
      result.emplace_back(half, copy_of(halves + half * rings.bf.size, 8) == entry);
    }
    return result;
  };
  const std::vector<std::pair<int, bool>> in_turn{{0, true}, {1, true}, {0, true}, {1, true}};
  EXPECT_EQ(rings_of(pd.create_qp({})), in_turn);
  EXPECT_EQ(rings_of(make_qp()), in_turn);
}

/// A QP whose requests never end, and whose CQ the test writes in the card's place.
class Stalled {
 public:
  Stalled(const ProtectionDomain& pd, const CompletionQueue& cq, QpCapacity capacity)
      : qp(pd.create_qp({.send_cq = cq, .recv_cq = cq, .capacity = capacity})),
        memory(pd.allocate(4096)),
        ring_(mlx5::expose(cq)) {
    // libmlx5 finds a QP by an index that only a real entry shows.
    qp.connect(qp.address());
    qp.modify({.state = QpState::error});
    qp.post_recv({});
    static_cast<void>(cq.wait(patience));
    user_index_ = slot(0)[ring_.cqe_size / sizeof(mlx5_cqe64) - 1].srqn_uidx;
    qp.modify({.state = QpState::reset});
    qp.connect(silent_.address(), {.timeout = 0});
  }

  /// `entry` is as many of `halves` as the CQ's entries have room for, from the end.
  void complete(std::array<mlx5_cqe64, 2> halves) {
    mlx5_cqe64& entry = halves[1];
    entry.srqn_uidx = user_index_;
    entry.sop_drop_qpn |= htobe32(qp.number());
    std::memcpy(slot(written_++), reinterpret_cast<std::byte*>(halves.data() + 2) - ring_.cqe_size,
                ring_.cqe_size);
  }
  [[nodiscard]] std::uint32_t room_for_message() const { return ring_.cqe_size / 2; }
  [[nodiscard]] __be32 consumed() const { return *ring_.dbrec; }

  QueuePair qp;
  MemoryRegion memory;

 private:
  [[nodiscard]] mlx5_cqe64* slot(std::size_t index) const {
    return reinterpret_cast<mlx5_cqe64*>(static_cast<std::byte*>(ring_.buf) + index * ring_.cqe_size);
  }

  mlx5dv_cq ring_;
  QueuePair silent_ = qp.pd().create_qp({});
  __be32 user_index_ = 0;
  std::size_t written_ = 1;
};

/// Random in all that the caller does not set. `length` bytes may lie within it.
std::array<mlx5_cqe64, 2> random_entry(Dice& dice, unsigned kind, std::uint32_t length, std::uint32_t room) {
  std::array<mlx5_cqe64, 2> halves{};
  std::ranges::generate(std::as_writable_bytes(std::span(halves)), [&] { return std::byte(dice.word()); });
  mlx5_cqe64& entry = halves[1];
  entry.app = 0;  // or it would be about tag matching
  entry.byte_cnt = htobe32(length);
  entry.sop_drop_qpn = 0;
  entry.op_own = kind << 4;
  if (length <= room && dice.coin())
    entry.op_own |= length <= 32 ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
  return halves;
}

TEST_P(Judge, EntriesGiveTheSameResults) {
  constexpr std::uint32_t depth = 32;
  constexpr QpCapacity limits{depth, depth, 3, 3, 0};
  std::array<Stalled, 2> sides{Stalled(pd, their_cq, limits), Stalled(pd, cq, limits)};
  const std::uint32_t room = sides[0].room_for_message();
  for (std::uint32_t step = 0; step < depth; ++step) {
    const bool receives = dice.coin();
    const bool fails = dice.up_to(3) == 0;
    constexpr std::array opcodes{
        IBV_WR_RDMA_WRITE,           IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND,
        IBV_WR_SEND_WITH_IMM,        IBV_WR_RDMA_READ,           IBV_WR_ATOMIC_CMP_AND_SWP,
        IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND_WITH_INV};
    const ibv_wr_opcode opcode = opcodes.at(dice.up_to(opcodes.size() - 1));
    const bool is_atomic = !receives && (opcode == opcodes[5] || opcode == opcodes[6]);
    const bool has_data = !fails && (receives || is_atomic || opcode == IBV_WR_RDMA_READ);
    const std::array<std::uint32_t, 3> lengths{is_atomic ? 8 : 1 + dice.up_to(30), dice.up_to(20),
                                               1 + dice.up_to(30)};
    const std::uint32_t length = is_atomic ? 8 : dice.up_to(lengths[0] + lengths[1] + lengths[2]);
    const unsigned success = receives ? MLX5_CQE_RESP_WR_IMM + dice.up_to(3) : unsigned{MLX5_CQE_REQ};
    const unsigned failure = receives ? MLX5_CQE_RESP_ERR : MLX5_CQE_REQ_ERR;
    // libmlx5 copies the answer to a read or an atomic from the wrong place in an entry of 128 bytes.
    const bool may_scatter = has_data && (receives || room == 32);
    auto halves = random_entry(dice, fails ? failure : success, length | (may_scatter ? 0 : 1 << 20), room);
    if (fails) halves[1].timestamp = htobe64(dice.up_to(0x7f) << 8 | dice.up_to(0x24));  // the syndromes
    if (!receives) halves[1].sop_drop_qpn = htobe32(card_opcode(opcode) << 24);
    const std::uint64_t id = dice.any();

    std::array<ibv_wc, 2> results{};
    for (std::size_t index = 0; index < sides.size(); ++index) {
      Stalled& side = sides.at(index);
      const std::array local{side.memory.slice(128 * step, lengths[0]),
                             side.memory.slice(128 * step + 40, lengths[1]),
                             side.memory.slice(128 * step + 80, lengths[2])};
      if (receives) {
        side.qp.post_recv(local, id);
      } else {
        halves[1].wqe_counter = htobe16(be32toh(mlx5::expose(side.qp).dbrec[MLX5_SND_DBR]));
        side.qp.post(
            {.wr_id = id, .sg_list = Slices(local).native(), .num_sge = is_atomic ? 1 : 3, .opcode = opcode});
      }
      side.complete(halves);
      const std::span result(&results.at(index), 1);
      ASSERT_EQ((index == 0 ? their_cq.poll(result) : cq.poll(result)).size(), 1U);
      EXPECT_EQ(std::exchange(result[0].qp_num, 0), side.qp.number());
    }
    // The struct ends in padding.
    constexpr std::size_t size = offsetof(ibv_wc, dlid_path_bits) + 1;
    ASSERT_EQ(copy_of(&results[1], size), copy_of(results.data(), size)) << "step " << step;
    ASSERT_TRUE(std::ranges::equal(sides[1].memory.bytes(), sides[0].memory.bytes())) << "step " << step;
    ASSERT_EQ(sides[1].consumed(), sides[0].consumed());
  }
  EXPECT_FALSE(untouched(sides[1].memory.bytes()));
}

}  // namespace
}  // namespace verbsmith::test
