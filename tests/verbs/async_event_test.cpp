// What an asynchronous event names.
#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

class EventSubject : public testing::Test {
 protected:
  QueuePair failed_qp() const {
    QueuePair qp = side.pd.create_qp({.srq = srq});
    qp.connect(qp.address());
    qp.modify({.state = QpState::error});
    return qp;
  }

  const Side side;
  const SharedReceiveQueue srq = side.pd.create_srq({.max_wr = 8});
};

TEST_F(EventSubject, IsItsQpUntilThatIsDestroyed) {
  QueuePair qp = failed_qp();
  const std::uint32_t number = qp.number();
  const AsyncEvent event = wait_for_event(side.context, EventType::qp_last_request_reached);
  EXPECT_TRUE(event.qp() == qp && event.concerns(qp));
  EXPECT_TRUE(event.qp().srq() == srq);
  EXPECT_FALSE(event.cq() || event.srq() || event.work_queue() || event.port());

  qp.close();
  // The allocator is likely to put one of these where the first was.
  for (int count = 0; count < 4; ++count) {
    const QueuePair newer = side.pd.create_qp({.srq = srq});
    EXPECT_FALSE(event.qp() || event.concerns(newer));
  }
  EXPECT_EQ(event.qp_num(), number);
}

TEST_F(EventSubject, IsTheOwnerAndNotABorrower) {
  const QueuePair qp = failed_qp();
  QueuePair borrowed = QueuePair::borrow(qp.native());
  const AsyncEvent event = wait_for_event(side.context, EventType::qp_last_request_reached);
  borrowed.close();
  EXPECT_TRUE(event.qp() == qp);
}

TEST_F(EventSubject, MayBeAnSrq) {
  const QueuePair receiver = side.pd.create_qp({.srq = srq});
  connect(side.qp, receiver);
  for (int count = 0; count < 2; ++count) srq.post_recv({});
  srq.set_limit(2);
  side.qp.post_send({});
  const AsyncEvent event = wait_for_event(side.context, EventType::srq_limit_reached);
  EXPECT_TRUE(event.srq() == srq);
  EXPECT_FALSE(event.qp() || event.qp_num());
}

TEST_F(EventSubject, OfACStructIsLookedUpAndNeverFollowed) {
  const auto about = [](const void* pointer, ibv_event_type type) {
    return AsyncEvent(
        {.element = {.qp = static_cast<ibv_qp*>(const_cast<void*>(pointer))}, .event_type = type});
  };
  const CompletionQueue cq = side.qp.send_cq();
  EXPECT_TRUE(about(cq.native(), IBV_EVENT_CQ_ERR).cq() == cq);
  EXPECT_FALSE(about(cq.native(), IBV_EVENT_QP_FATAL).qp());
  EXPECT_FALSE(about(reinterpret_cast<void*>(8), IBV_EVENT_QP_FATAL).qp_num());
  EXPECT_EQ(about(side.qp.native(), IBV_EVENT_QP_FATAL).qp_num(), side.qp.number());
  REQUIRE_SUPPORT(side.pd.create_work_queue({.cq = cq}));
  const WorkQueue queue = side.pd.create_work_queue({.cq = cq});
  EXPECT_TRUE(about(queue.native(), IBV_EVENT_WQ_FATAL).work_queue() == queue);
}

}  // namespace
}  // namespace verbsmith::test
