// A device that is iWARP in what it lacks: immediate data, RNR retries, padding and reasons for a rejection.
#include "altered_driver/altered.hpp"
#include "cli/measure.hpp"

namespace verbsmith::test {
namespace {

using testing::ElementsAre;
using testing::Pair;

class Iwarp : public Altered {
 protected:
  void SetUp() override {
    Altered::SetUp();
    context_ = cm_contexts().at(0);
    context_.native()->device->transport_type = IBV_TRANSPORT_IWARP;
    soft_post = std::exchange(context_.native()->ops.post_send, post);
    table().cm.connect = [](rdma_cm_id* id, rdma_conn_param* terms) {
      terms->rnr_retry_count = 0;
      return soft.cm.connect(id, terms);
    };
    table().cm.accept = [](rdma_cm_id* id, rdma_conn_param* terms) {
      terms->rnr_retry_count = 0;
      return soft.cm.accept(id, terms);
    };
  }

  void TearDown() override {
    context_.native()->device->transport_type = IBV_TRANSPORT_IB;
    context_.native()->ops.post_send = soft_post;
    watched = nullptr;
    Altered::TearDown();
  }

  /// The opcode and the length of each request that `call` posts on the QP.
  template <typename Call>
  static std::vector<std::pair<int, std::size_t>> requests_of(const QueuePair& qp, Call call) {
    watched = qp.native();
    call();
    return std::exchange(posted, {});
  }

 private:
  static int post(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
    if (request->opcode == IBV_WR_SEND_WITH_IMM || request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
      *refused = request;
      return EINVAL;
    }
    if (qp == watched)
      posted.emplace_back(request->opcode, request->num_sge == 0 ? 0 : request->sg_list->length);
    return soft_post(qp, request, refused);
  }

  Context context_;
  static inline decltype(ibv_context_ops::post_send) soft_post = nullptr;
  static inline const ibv_qp* watched = nullptr;
  static inline std::vector<std::pair<int, std::size_t>> posted;
};

TEST_F(Iwarp, AReadConfirmsEachWriteAndTheGoodbye) {
  const Server server = listen(own_host(), 0);
  verbsmith::Peer far;
  auto accepting = in_thread([&] { far = server.accept(patience); });
  const verbsmith::Peer near = verbsmith::connect(own_host(), server.port(), patience);
  accepting.join();
  std::string target = "-----";
  const RemoteSlice remote = far.expose(target);
  EXPECT_THAT(requests_of(near.qp(), [&] { near.write("hello", remote, patience); }),
              ElementsAre(Pair(IBV_WR_RDMA_WRITE, 5), Pair(IBV_WR_RDMA_READ, 0)));
  EXPECT_EQ(target, "hello");
  EXPECT_THAT(requests_of(near.qp(), [&] { EXPECT_EQ(near.read(remote, patience).text(), "hello"); }),
              ElementsAre(Pair(IBV_WR_RDMA_READ, 5)));
  EXPECT_THAT(requests_of(near.qp(), [&] { near.write_many("J", remote, 0, 0, 1, "done", patience); }),
              ElementsAre(Pair(IBV_WR_RDMA_WRITE, 1), Pair(IBV_WR_RDMA_READ, 0), Pair(IBV_WR_SEND, 12)));
  EXPECT_EQ(far.recv(patience).text(), "done");
  EXPECT_THAT(requests_of(near.qp(), [&] { near.close(); }),
              ElementsAre(Pair(IBV_WR_SEND, 8), Pair(IBV_WR_RDMA_READ, 0)));
  EXPECT_FALSE(far.next_message(patience));
}

TEST_F(Iwarp, PrivateDataIsPaddedAndARejectionIsPutIntoWords) {
  table().cm.get_cm_event = [](rdma_event_channel* channel, rdma_cm_event** taken) {
    if (soft.cm.get_cm_event(channel, taken) != 0) return -1;
    rdma_conn_param& terms = (*taken)->param.conn;
    if (terms.private_data_len > 0) terms.private_data_len = 2;
    if ((*taken)->event == RDMA_CM_EVENT_REJECTED) (*taken)->status = -ECONNREFUSED;
    return 0;
  };
  const Listener listener = Listener::bind(own_host(), 0);
  const Ends ends = connect_to(listener, own_host(), {.parameters = {.private_data = "hi"}});
  EXPECT_EQ(ends.server.private_data().size(), 56U);
  EXPECT_EQ(ends.server.private_data().text(), "hi");
  EXPECT_EQ(ends.client.private_data().size(), 196U);

  const auto rejecting = in_thread([&] { listener.next_request(patience).reject("no"); });
  const Connection client = Connection::prepare(listener.address(), {}, patience);
  EXPECT_ERROR(client.establish({}, patience), ECONNREFUSED, "rejected the connection");
  EXPECT_EQ(client.private_data().size(), 148U);
}

TEST_F(Iwarp, AClientThatHasGoneIsPassedOver) {
  table().cm.accept = [](rdma_cm_id*, rdma_conn_param*) {
    errno = ECONNRESET;
    return -1;
  };
  const Server server = listen(own_host(), 0);
  const Listener listener = Listener::bind(own_host(), 0);
  const Cancellation done;
  const Wait wait = Wait(patience).cancelled_by(done);
  const auto serving = in_thread([&] { EXPECT_ERROR(server.accept(wait), ECANCELED); });
  const auto listening = in_thread([&] { EXPECT_ERROR(listener.accept(wait), ECANCELED); });
  EXPECT_ERROR(verbsmith::connect(own_host(), server.port(), patience), ECONNREFUSED);
  EXPECT_ERROR(Connection::connect(own_host(), listener.port(), patience), ECONNREFUSED);
  done.cancel();
}

TEST_F(Iwarp, PerfMeasuresEachOperation) {
  const Listener listener = Listener::bind(own_host(), 0, cli::measuring_options());
  const auto serving = in_thread([&] { cli::serve_client(listener); });
  cli::Meter meter(listener.address(), {}, 65536);
  for (const cli::Transfer transfer : {cli::Transfer::send, cli::Transfer::write, cli::Transfer::read}) {
    for (const std::uint32_t size : {1, 65536}) {
      EXPECT_GT(meter.measure(transfer, size, std::chrono::milliseconds(20)).messages_per_second, 0);
    }
  }
}

TEST_F(Iwarp, HasNeitherAServiceLevelNorAnAcknowledgementTimeout) {
  EXPECT_ERROR(Listener::bind("127.0.0.1", 0, {.service_level = 1}), EOPNOTSUPP, "iWARP", "service_level");
  EXPECT_ERROR(Connection::connect("127.0.0.1", 1, {.ack_timeout = 14}, patience), EOPNOTSUPP, "ack_timeout");
}

}  // namespace
}  // namespace verbsmith::test
