// An XRC domain that several processes have open, with its receive QP in one and its SRQs in others.
#include <fcntl.h>

#include <random>

#include "support/peers.hpp"

namespace verbsmith::test {
namespace {

constexpr std::size_t xrc_memory_size = 1 << 18;

/// What a sender must know of a process that has an SRQ.
struct SrqOwner {
  std::uint32_t srq = 0;
  RemoteSlice memory;
};

struct DomainMember : Side {
  explicit DomainMember(int file) : Side({.size = xrc_memory_size}), domain(context.open_xrc_domain(file)) {}

  [[nodiscard]] SrqOwner card() const { return {srq.number(), memory.remote()}; }

  XrcDomain domain;
  CompletionQueue cq = context.create_cq();
  SharedReceiveQueue srq = pd.create_srq({.xrc_domain = domain, .cq = cq});
};

/// This process sends. A child, the maker, has made the receive QP.
class SharedXrc : public testing::Test {
 protected:
  using Role = std::function<void(DomainMember&, const Line&)>;

  void start_maker(const Role& role) {
    maker.emplace(Placement::processes, [&](const Line& line) {
      DomainMember member(fileno(file.get()));
      member.qp = member.domain.create_qp();
      member.qp.connect(line.exchange(member.qp.address()));
      line.exchange(member.card());
      role(member, line);
    });
    receiver = maker->line().exchange(sender.qp.address());
    sender.qp.connect(receiver, {.timeout = 12});
    at_maker = maker->line().exchange(SrqOwner{});
  }

  void start_other(const Role& role) {
    other.emplace(Placement::processes, [&](const Line& line) {
      DomainMember member(fileno(file.get()));
      line.exchange(member.card());
      role(member, line);
    });
    at_other = other->line().exchange(SrqOwner{});
  }

  static void idle(DomainMember& /*member*/, const Line& line) { line.meet(); }

  Status send_to(const SrqOwner& owner, std::size_t length = 100) const {
    sender.qp.post_send(sender.memory.slice(0, length), {.remote_srq = owner.srq});
    return sender.next_send().status();
  }

  std::unique_ptr<FILE, int (*)(FILE*)> file{std::tmpfile(), std::fclose};
  Side sender{{.qp = {.type = QpType::xrc_send}, .size = xrc_memory_size}};
  QpAddress receiver;
  SrqOwner at_maker;
  SrqOwner at_other;
  std::optional<Peer> maker;
  std::optional<Peer> other;
};

class SharedXrcUnder : public SharedXrc, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(, SharedXrcUnder,
                         testing::Values("", "drop:rate=0.03,op=any duplicate:rate=0.1,op=any",
                                         "delay:ms=1,rate=0.3,op=any"));

TEST_P(SharedXrcUnder, OneQpDeliversToTheSrqsOfTwoProcessesOnceAndInOrder) {
  constexpr std::size_t burst = 8;
  constexpr std::size_t room = xrc_memory_size / burst;
  struct Message {
    bool is_for_other;
    std::size_t length;
  };
  std::mt19937 random(1);
  std::vector<Message> messages(12 * burst);
  for (Message& message : messages) message = {random() % 2 == 0, random() % room};

  const auto receive = [&](bool is_other) {
    return [&, is_other](DomainMember& member, const Line& line) {
      const Faults faults(GetParam(), 2);
      for (unsigned index = 0; index < messages.size(); ++index) {
        if (messages[index].is_for_other != is_other) continue;
        member.srq.post_recv(member.memory.slice());
        ASSERT_EQ(member.cq.wait(patience).check().byte_len(), messages[index].length);
        EXPECT_TRUE(holds(member.bytes(0, messages[index].length), index));
      }
      line.meet();
      EXPECT_TRUE(member.cq.poll().empty());
    };
  };
  start_maker(receive(false));
  start_other(receive(true));
  const Faults faults(GetParam(), 1);
  for (unsigned index = 0; index < messages.size(); ++index) {
    const Slice data = sender.memory.slice(index % burst * room, messages[index].length);
    fill(sender.bytes(index % burst * room, messages[index].length), index);
    sender.qp.post_send(data, {.remote_srq = (messages[index].is_for_other ? at_other : at_maker).srq});
    for (std::size_t sent = 0; index % burst == burst - 1 && sent < burst; ++sent) sender.sent();
  }
  maker->line().meet();
  other->line().meet();
}

TEST_F(SharedXrc, ARequestThatOvertakesTheNoticeOfItsQpCostsNoRetry) {
  start_other([](DomainMember& member, const Line& line) {
    member.srq.post_recv(member.memory.slice());
    line.meet();
    member.cq.wait(patience).check();
  });
  other->line().meet();
  // The sender's link is the older one, and so is read first.
  const Side early;
  QpAddress in_other = early.qp.address();
  in_other.qp_num = at_other.srq;
  early.qp.connect(in_other);
  maker.emplace(Placement::processes, [&](const Line& line) {
    DomainMember member(fileno(file.get()));
    line.meet();
    member.qp = member.domain.create_qp();
    member.qp.connect(line.exchange(member.qp.address()));
    line.meet();
    line.meet();
  });
  maker->line().meet();
  other->signal(SIGSTOP);
  sender.qp.connect(maker->line().exchange(sender.qp.address()), {.retry_count = 0});
  maker->line().meet();
  sender.qp.post_send(sender.memory.slice(0, 8), {.remote_srq = at_other.srq});
  other->signal(SIGCONT);
  EXPECT_EQ(sender.next_send().status(), Status::success);
  maker->line().meet();
}

TEST_F(SharedXrc, WritesReadsAndAtomicsReachTheMemoryOfTheSrqsProcess) {
  constexpr std::size_t length = 100'000;
  start_maker([](DomainMember& member, const Line& line) {
    line.meet();
    EXPECT_TRUE(untouched(member.memory.bytes()));
  });
  start_other([&](DomainMember& member, const Line& line) {
    line.meet();
    EXPECT_EQ(word_at(member.memory, 0), 5U);
    EXPECT_TRUE(holds(member.bytes(8, length), 1));
  });
  fill(sender.bytes(0, length), 1);
  sender.qp.post_write(sender.memory.slice(0, length), at_other.memory.slice(8),
                       {.remote_srq = at_other.srq});
  sender.qp.post_read(sender.memory.slice(length, length), at_other.memory.slice(8),
                      {.remote_srq = at_other.srq});
  sender.qp.post_fetch_add(sender.memory.slice(2 * length, 8), at_other.memory, 5,
                           {.remote_srq = at_other.srq});
  for (int request = 0; request < 3; ++request) sender.sent();
  EXPECT_TRUE(holds(sender.bytes(length, length), 1));
  maker->line().meet();
  other->line().meet();
}

TEST_F(SharedXrc, TheQpOutlivesItsMakerForAsLongAsAnotherHasItOpen) {
  start_maker(idle);
  start_other([&](DomainMember& member, const Line& line) {
    QueuePair opened = member.domain.open_qp(receiver.qp_num);
    EXPECT_EQ(opened.state(), QpState::rtr);
    for (int receive = 0; receive < 2; ++receive) member.srq.post_recv(member.memory.slice());
    line.meet();
    member.cq.wait(patience).check();
    line.meet();
    opened.close();
    EXPECT_ERROR(member.domain.open_qp(receiver.qp_num), EINVAL, "no receive QP");
    line.meet();
    line.meet();
  });
  other->line().meet();
  maker->kill();
  EXPECT_EQ(send_to(at_other), Status::success);
  other->line().meet();
  other->line().meet();
  EXPECT_EQ(send_to(at_other), Status::retry_exceeded);
  other->line().meet();
}

TEST_F(SharedXrc, AFailureInOneProcessReachesTheOthersHandle) {
  start_maker([](DomainMember& member, const Line&) {
    wait_for_event(member.context, EventType::qp_access_error);
    EXPECT_EQ(member.qp.state(), QpState::error);
  });
  start_other(idle);
  sender.qp.post_write(sender.memory.slice(0, 8), with_wrong_key(at_other.memory),
                       {.remote_srq = at_other.srq});
  EXPECT_EQ(sender.next_send().status(), Status::remote_access_error);
  other->line().meet();
}

TEST_F(SharedXrc, AChangeByOneProcessHoldsForAll) {
  start_maker([](DomainMember& member, const Line& line) {
    line.meet();
    EXPECT_EQ(member.qp.state(), QpState::reset);
  });
  start_other([&](DomainMember& member, const Line& line) {
    member.domain.open_qp(receiver.qp_num).modify({.state = QpState::reset});
    line.meet();
  });
  other->line().meet();
  maker->line().meet();
}

TEST_F(SharedXrc, AnSrqOfAnotherDomainIsRefused) {
  start_maker(idle);
  start_other([](DomainMember& member, const Line& line) {
    const SharedReceiveQueue apart =
        member.pd.create_srq({.xrc_domain = member.context.open_xrc_domain(), .cq = member.cq});
    apart.post_recv(member.memory.slice());
    line.exchange(SrqOwner{apart.number()});
    line.meet();
    EXPECT_TRUE(member.cq.poll().empty());
  });
  EXPECT_EQ(send_to(other->line().exchange(SrqOwner{})), Status::remote_invalid_request);
  other->line().meet();
  maker->line().meet();
}

TEST_F(SharedXrc, ADomainOutlivesItsFileWithoutPassingToTheNext) {
  const auto make = [&] {
    file.reset();
    file.reset(std::tmpfile());
    return sender.context.open_xrc_domain(
        {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fileno(file.get()), O_CREAT | O_EXCL});
  };
  const XrcDomain first = make();
  EXPECT_NO_THROW(make());
}

TEST_F(SharedXrc, TheDomainExistsWhileAnyProcessHasItOpen) {
  const auto open = [&](int flags) {
    return sender.context.open_xrc_domain(
        {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fileno(file.get()), flags});
  };
  start_maker(idle);
  EXPECT_ERROR(open(O_CREAT | O_EXCL), EINVAL, "already");
  EXPECT_EQ(open(0).open_qp(receiver.qp_num).number(), receiver.qp_num);
  maker->kill();
  EXPECT_ERROR(open(0), EAGAIN, "O_CREAT");
}

}  // namespace
}  // namespace verbsmith::test
