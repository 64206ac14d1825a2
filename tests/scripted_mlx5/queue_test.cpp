// The library's queues on the real libmlx5, which locks, drops and copies where the soft device does not.
#include <gtest/gtest.h>
#include <unistd.h>

#include <barrier>
#include <functional>
#include <future>
#include <thread>

#include "../support/errors.hpp"
#include "card.hpp"
#include "verbs/provider.hpp"
#include "verbsmith/verbsmith.hpp"

namespace verbsmith {
namespace {

using namespace std::chrono_literals;
using Ids = std::vector<std::uint64_t>;

/// Posts until the queue is full.
template <typename Post>
void fill_queue(Post post) {
  EXPECT_ERROR(
      [&] {
        for (int count = 0; count < 10'000; ++count) post();
      }(),
      ENOMEM, "full");
}

/// libmlx5 opens the receive queue in INIT, and the send queue in RTS.
void make_ready(const QueuePair& qp) {
  for (const QpState state : {QpState::init, QpState::rts}) qp.modify({.state = state});
}

void send_in_batch(const QueuePair& qp) {
  Batch batch = qp.batch();
  batch.send({});
  batch.submit();
}

/// An extended CQ, with three receives complete on a QP that the tests leave alone.
struct Queues {
  Queues() {
    for (const std::uint32_t id : {1, 2, 3}) {
      witness.post_recv({}, id);
      scripted_complete_receive(witness.number(), 100 * id);
    }
  }

  [[nodiscard]] QueuePair make_qp() const {
    QueuePair made = pd.create_qp({.send_cq = cq,
                                   .recv_cq = cq,
                                   .capacity = {4, 4},
                                   .operations = Operations::send | Operations::send_with_immediate});
    make_ready(made);
    return made;
  }

  Context context = Context::open("mlx5_0");
  ProtectionDomain pd = context.create_pd();
  ExtendedCompletionQueue cq = context.create_extended_cq(16);
  QueuePair witness = make_qp();
  QueuePair qp = make_qp();
};

class OnMlx5 : public testing::Test, protected Queues {
 protected:
  // A spinlock that is never released ends the program, since nothing else can.
  OnMlx5() { alarm(120); }
  ~OnMlx5() override { alarm(0); }
};

enum class Form { loop, steps };

class WithinAPoll : public OnMlx5, public testing::WithParamInterface<Form> {
 protected:
  /// Makes the call at the first entry, which must stay readable, and then sees the others.
  void survives(const std::function<void()>& call, const Ids& expected = {1, 2, 3}) {
    Ids ids;
    const auto visit = [&](CompletionView entry) {
      if (ids.empty()) call();
      scripted_reuse_entries(witness.number());
      ids.push_back(entry.id());
      EXPECT_EQ(entry.check().byte_len(), 100 * entry.id());
      EXPECT_EQ(entry.opcode(), CompletionOpcode::recv);
      EXPECT_EQ(entry.copy().qp_num(), witness.number());
      EXPECT_ERROR(entry.timestamp(), EINVAL, "timestamp");
    };
    if (GetParam() == Form::loop) {
      for (const CompletionView entry : cq.poll()) visit(entry);
    } else {
      for (bool found = cq.start_poll(); found; found = cq.next_poll()) visit(cq.current());
      cq.end_poll();
    }
    EXPECT_EQ(ids, expected);
    EXPECT_FALSE(cq.poll_one());
  }
};

INSTANTIATE_TEST_SUITE_P(, WithinAPoll, testing::Values(Form::loop, Form::steps),
                         [](const auto& form) { return form.param == Form::loop ? "Loop" : "Steps"; });

TEST_P(WithinAPoll, AQpIsDestroyed) {
  survives([&] { qp.close(); });
}

TEST_P(WithinAPoll, AQpIsReset) {
  survives([&] { qp.modify({.state = QpState::reset}); });
}

TEST_P(WithinAPoll, AQpIsResetThroughABorrowedHandle) {
  survives([&] { QueuePair::borrow(qp.native()).modify({.state = QpState::reset}); });
}

TEST_P(WithinAPoll, TheEntriesOfADestroyedQpGoWithIt) {
  qp.post_recv({}, 9);
  scripted_complete_receive(qp.number(), 900);
  survives([&] { qp.close(); });
}

// The library finds the limit by creating QPs and destroying them.
TEST_P(WithinAPoll, AQpIsRefused) {
  survives([&] {
    EXPECT_ERROR(pd.create_qp({.send_cq = cq, .recv_cq = cq, .capacity = {.max_inline_data = 1 << 20}}),
                 EINVAL, "max_inline_data");
  });
}

TEST_P(WithinAPoll, TheReceiveQueueFills) {
  survives([&] { fill_queue([&] { qp.post_recv({}); }); });
}

TEST_P(WithinAPoll, TheSendQueueFills) {
  survives([&] { fill_queue([&] { qp.post_send({}); }); });
}

TEST_P(WithinAPoll, TheSendQueueFillsWithChains) {
  survives([&] { fill_queue([&] { qp.post(ibv_send_wr{.opcode = IBV_WR_SEND}); }); });
}

TEST_P(WithinAPoll, TheSendQueueFillsWithBatches) {
  survives([&] { fill_queue([&] { send_in_batch(qp); }); });
}

TEST_P(WithinAPoll, ABatchFromBeforeOverflows) {
  Batch batch = qp.batch();
  survives([&] {
    for (int count = 0; count < 100; ++count) batch.send({});
  });
  EXPECT_ERROR(batch.submit(), ENOMEM, "full");
}

TEST_P(WithinAPoll, ARequestBuilderOverflows) {
  RequestBuilder builder(qp);
  builder.start();
  survives([&] {
    for (int count = 0; count < 100; ++count) builder.send();
  });
  EXPECT_ERROR(builder.complete(), ENOMEM, "full");
}

TEST_P(WithinAPoll, AWindowIsBoundOnAFullQueue) {
  const MemoryRegion region = pd.allocate(64, Access::local_write | Access::window_bind);
  const MemoryWindow window = pd.create_window(WindowType::type_1);
  fill_queue([&] { qp.post_send({}); });
  survives([&] { EXPECT_ERROR(qp.post_bind(window, {region, 0, 64}), ENOMEM); });
}

TEST_P(WithinAPoll, AWorkQueueIsStarted) {
  const WorkQueue queue = pd.create_work_queue({.cq = cq, .max_wr = 4});
  survives([&] { queue.move_to(WorkQueueState::ready); });
}

TEST_P(WithinAPoll, AWorkQueueFills) {
  const WorkQueue queue = pd.create_work_queue({.cq = cq, .max_wr = 4});
  survives([&] { fill_queue([&] { queue.post_recv({}); }); });
}

TEST_P(WithinAPoll, AWorkQueueIsDestroyed) {
  WorkQueue queue = pd.create_work_queue({.cq = cq, .max_wr = 4});
  survives([&] { queue.close(); });
}

TEST_P(WithinAPoll, AnSrqFills) {
  const SharedReceiveQueue srq = pd.create_srq({.max_wr = 4});
  survives([&] {
    EXPECT_ERROR(
        [&] {
          for (int count = 0; count < 10'000; ++count) srq.post_recv({});
        }(),
        ENOMEM);
  });
}

TEST_P(WithinAPoll, TheQueueOfTagOperationsFills) {
  const SharedReceiveQueue srq =
      pd.create_srq({.max_wr = 4, .cq = cq, .max_tags = 4, .max_tag_operations = 4});
  survives([&] { fill_queue([&] { srq.sync_tags({}); }); });
}

TEST_P(WithinAPoll, ATagMatchingSrqIsDestroyed) {
  SharedReceiveQueue srq = pd.create_srq({.max_wr = 4, .cq = cq, .max_tags = 4, .max_tag_operations = 4});
  survives([&] { srq.close(); });
}

TEST_P(WithinAPoll, APlainPollTakesTheNextEntry) {
  survives([&] { EXPECT_EQ(qp.recv_cq().poll_one()->id(), 2U); }, {1, 3});
}

TEST_P(WithinAPoll, APlainPollGoesThroughABorrowedHandle) {
  survives([&] { EXPECT_EQ(CompletionQueue::borrow(cq.native()).poll().size(), 2U); }, {1});
}

// The scripted kernel resizes nothing, but libmlx5 takes the lock before it asks.
TEST_P(WithinAPoll, TheCqIsResized) {
  survives([&] { EXPECT_ERROR(cq.resize(500), test::any_errno, "resize"); });
}

TEST_P(WithinAPoll, ASecondPollIsRefused) {
  survives([&] { EXPECT_ERROR(cq.start_poll(), GetParam() == Form::loop ? EDEADLK : EINVAL); });
}

TEST_F(OnMlx5, ALoopWithinALoopIsRefused) {
  for (const CompletionView entry : cq.poll()) {
    EXPECT_ERROR(static_cast<void>(cq.poll().begin()), EDEADLK, "polling the CQ already");
    EXPECT_EQ(entry.byte_len(), 100 * entry.id());
  }
}

TEST_F(OnMlx5, ALoopMayWaitOnItsCq) {
  for (const CompletionView entry : cq.poll()) {
    EXPECT_EQ(cq.wait(0s).id(), entry.id() + 1);
    break;
  }
}

TEST_F(OnMlx5, AnExceptionUnwindsPastAStepByStepPoll) {
  const auto fail_within_batch = [] {
    const Queues own;
    static_cast<void>(own.cq.CompletionQueue::poll());
    own.qp.post_send({});
    scripted_flush_send(own.qp.number());
    if (own.cq.start_poll()) own.cq.current().check();
  };
  EXPECT_ERROR(fail_within_batch(), IBV_WC_WR_FLUSH_ERR, "flushed");
}

TEST_F(OnMlx5, AThreadThatAbandonsItsPollBlocksNoOther) {
  EXPECT_TRUE(std::async(std::launch::async, [&] { return cq.start_poll(); }).get());
  qp.close();
  EXPECT_EQ(cq.current().id(), 1U);
}

TEST_F(OnMlx5, ALoopEndsWithItsCq) {
  Ids ids;
  for (const CompletionView entry : cq.poll()) {
    qp.close();
    witness.close();
    cq.close();
    ids.push_back(entry.byte_len());
  }
  EXPECT_EQ(ids, Ids{100});
}

TEST_F(OnMlx5, TwoLoopsMayFillEachOthersQueues) {
  const Queues other;
  std::barrier both_in_a_loop(2);
  const auto forward = [&](const Queues& from, const Queues& to) {
    for (const CompletionView entry : from.cq.poll()) {
      if (entry.id() != 1) continue;
      both_in_a_loop.arrive_and_wait();
      fill_queue([&] { to.qp.post_send({}); });
    }
  };
  const std::jthread thread([&] { forward(other, *this); });
  forward(*this, other);
}

// libmlx5 locks both CQs of a QP to destroy it, so that thread may hold the plain one and wait for the
// loop's.
TEST_F(OnMlx5, APlainPollOfAnotherCqLetsAQpOfBothGo) {
  const CompletionQueue sends = context.create_cq(16);
  QueuePair of_both = pd.create_qp({.send_cq = sends, .recv_cq = cq});
  Ids ids;
  for (const CompletionView entry : cq.poll()) {
    const auto closing = std::async(std::launch::async, [&] { of_both.close(); });
    while (closing.wait_for(1ms) != std::future_status::ready) EXPECT_FALSE(sends.poll_one());
    ids.push_back(entry.id());
  }
  EXPECT_EQ(ids, (Ids{1, 2, 3}));
}

TEST_F(OnMlx5, StepsMayWaitForAThreadThatClosesAQp) {
  ASSERT_TRUE(cq.start_poll());
  std::async(std::launch::async, [&] { qp.close(); }).get();
  EXPECT_TRUE(cq.next_poll());
  cq.end_poll();
}

TEST_F(OnMlx5, ALoopOverASingleThreadedCqMayFillAQueueAndDestroyIt) {
  cq = context.create_extended_cq({.flags = CqFlags::single_threaded});
  qp = make_qp();
  qp.post_recv({}, 4);
  scripted_complete_receive(qp.number(), 400);
  Ids lengths;
  for (const CompletionView entry : cq.poll()) {
    fill_queue([&] { qp.post_recv({}); });
    qp.close();
    lengths.push_back(entry.byte_len());
  }
  EXPECT_EQ(lengths, Ids{400});
}

TEST_F(OnMlx5, AFirstBatchIsRefusedByAFullQueue) {
  qp.batch().submit();
  fill_queue([&] { qp.post_send({}); });
  const std::uint32_t sent = scripted_blocks_sent(qp.number());
  Batch batch = qp.batch();
  batch.send({}, 7);
  EXPECT_ERROR(batch.submit(), ENOMEM, "full");

  RequestBuilder builder(qp);
  builder.start();
  builder.send_with_immediate(7);
  builder.set_slices({});
  builder.send();
  EXPECT_ERROR(builder.complete(), ENOMEM, "full");
  EXPECT_EQ(scripted_blocks_sent(qp.number()), sent);

  builder.start();
  scripted_complete_send(qp.number());
  EXPECT_EQ(cq.CompletionQueue::poll().size(), 4U);
  builder.send();
  builder.complete();
  EXPECT_EQ(scripted_blocks_sent(qp.number()), sent + 1);
}

TEST_F(OnMlx5, LookingForRoomPostsNothingOnAnyType) {
  const MemoryRegion frame = pd.allocate(64);
  std::array<ibv_ah, 16> route{};  // the scripted kernel makes none
  for (const QpType type : {QpType::rc, QpType::uc, QpType::ud, QpType::xrc_send, QpType::raw_packet}) {
    SCOPED_TRACE(to_string(type));
    const QueuePair sender = pd.create_qp({.type = type, .capacity = {4, 4}, .operations = Operations::send});
    make_ready(sender);
    EXPECT_FALSE(detail::is_send_queue_full(sender.native()));
    EXPECT_EQ(scripted_blocks_sent(sender.number()), 0U);
    ibv_sge entry = frame.slice().native();
    ibv_send_wr request{.sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND};
    request.wr.ud.ah = route.data();
    fill_queue([&] { sender.post(request); });
    Batch batch = sender.batch();
    batch.send(frame.slice()).to({route.data()}).to_srq(5);
    EXPECT_ERROR(batch.submit(), ENOMEM, "full");
  }
}

TEST_F(OnMlx5, RequestsWithoutDataReachTheCard) {
  RequestBuilder builder(qp);
  builder.start();
  builder.send_with_immediate(7);
  builder.send();
  builder.complete();
  EXPECT_EQ(scripted_blocks_sent(qp.number()), 2U);
  send_in_batch(qp);
  EXPECT_EQ(scripted_blocks_sent(qp.number()), 3U);
}

TEST_F(OnMlx5, ASetterTooManyIsRefused) {
  RequestBuilder builder(qp);
  builder.start();
  builder.send();
  builder.set_slices({});
  EXPECT_ERROR(builder.set_slices({}), EINVAL, "its data already");
  builder.complete();
  EXPECT_EQ(scripted_blocks_sent(qp.number()), 1U);
}

TEST_F(OnMlx5, AnXrcRequestReachesTheCardOrIsRefused) {
  const QueuePair sender = pd.create_qp({.type = QpType::xrc_send, .operations = Operations::send});
  make_ready(sender);
  EXPECT_ERROR(send_in_batch(sender), EINVAL, "to_srq");
  RequestBuilder builder(sender);
  builder.start();
  builder.send();
  builder.send();
  builder.set_remote_srq(5);
  EXPECT_ERROR(builder.complete(), EINVAL, "SRQ");
  EXPECT_EQ(scripted_blocks_sent(sender.number()), 0U);

  builder.start();
  builder.send();
  builder.set_remote_srq(5);
  builder.complete();
  Batch batch = sender.batch();
  batch.send({}).to_srq(5);
  batch.submit();
  EXPECT_EQ(scripted_blocks_sent(sender.number()), 2U);
}

TEST_F(OnMlx5, QpsDoNotScatterToTheCqWhileARegionHasAnIova) {
  const MemoryRegion ordinary = pd.allocate(64);
  EXPECT_TRUE(scripted_scatters_to_cq(make_qp().number()));
  {
    const MemoryRegion relocated = pd.allocate(64, Access::local_write, {.iova = 0x1000});
    const QueuePair receiver = pd.create_qp({});
    make_ready(receiver);
    receiver.post_recv(relocated.slice());
    scripted_complete_receive(receiver.number(), 8);
    EXPECT_EQ(receiver.recv_cq().wait(0s).check().byte_len(), 8U);
    send_in_batch(make_qp());
  }
  EXPECT_TRUE(scripted_scatters_to_cq(make_qp().number()));
}

TEST_F(OnMlx5, AQpFromBeforeRefusesWhatItWouldScatterToAnIova) {
  const SharedReceiveQueue srq = pd.create_srq({.max_wr = 4});
  const QueuePair served = pd.create_qp({.recv_cq = cq, .srq = srq});
  const QueuePair older = pd.create_qp({.capacity = {.max_recv_sge = 2}, .signal_all = true});
  make_ready(older);
  const MemoryRegion ordinary = pd.allocate(64);
  const MemoryRegion relocated = pd.allocate(128, Access::local_write, {.iova = 0x1000});
  const RemoteSlice remote = relocated.remote();

  EXPECT_ERROR(older.post_recv(relocated.slice(0, 32)), EINVAL, "MLX5_SCATTER_TO_CQE=0");
  EXPECT_ERROR(older.post_recv({ordinary.slice(0, 8), relocated.slice(0, 8)}), EINVAL, "iova");
  EXPECT_ERROR(srq.post_recv(relocated.slice(0, 32)), EINVAL, "MLX5_SCATTER_TO_CQE=0");
  EXPECT_ERROR(older.post_read(relocated.slice(0, 8), remote), EINVAL, "small read");
  EXPECT_ERROR(older.post_fetch_add(relocated.slice(0, 8), remote, 1), EINVAL, "iova");

  older.post_recv(ordinary.slice());
  older.post_recv(relocated.slice(0, 33));
  older.post_send(relocated.slice(0, 8));
  older.post_read(relocated.slice(), remote);
  qp.post_read(relocated.slice(0, 8), remote);
  pd.create_srq({.max_wr = 4}).post_recv(relocated.slice(0, 8));
}

TEST_F(OnMlx5, TheSettingThatTheRefusalNamesLiftsIt) {
  setenv("MLX5_SCATTER_TO_CQE", "0", 1);
  const QueuePair older = make_qp();
  unsetenv("MLX5_SCATTER_TO_CQE");
  EXPECT_FALSE(scripted_scatters_to_cq(older.number()));
  const MemoryRegion relocated = pd.allocate(64, Access::local_write, {.iova = 0x1000});
  older.post_recv(relocated.slice(0, 8));
}

TEST_F(OnMlx5, OnlyAQpWithOperationsIsExtended) {
  const QueuePair plain = pd.create_qp({});
  EXPECT_ERROR(RequestBuilder(plain).in_batch(), EINVAL, "not an extended one");
  EXPECT_EQ(QueuePair::borrow(plain.native()).native_ex(), nullptr);
  send_in_batch(QueuePair::borrow(qp.native()));
  EXPECT_EQ(scripted_blocks_sent(qp.number()), 1U);
}

}  // namespace
}  // namespace verbsmith
