// Peer and Server.
#include <algorithm>
#include <numeric>

#include "cm/joined.hpp"
#include "cm/peer/wire.hpp"
#include "support/errors.hpp"

namespace verbsmith::test {
namespace {

namespace wire = detail::wire;
using namespace std::chrono_literals;

static_assert(!std::is_convertible_v<std::vector<int>, MutableBuffer>, "it would be gone too soon");
static_assert(!std::is_convertible_v<const std::vector<int>&, MutableBuffer>);
static_assert(!std::is_convertible_v<std::vector<std::string>&, ConstBuffer>);
static_assert(!std::is_convertible_v<char (&)[8], ConstBuffer>);  // NOLINT(modernize-avoid-c-arrays)

template <typename Memory>
concept Exposable = requires(End peer) { peer.expose_read_only(std::declval<Memory>()); };
static_assert(Exposable<const std::string&> && Exposable<std::string_view> && Exposable<MemoryRegion>);
static_assert(!Exposable<std::string> && !Exposable<std::vector<int>>);

bool readable(int descriptor, const Wait& wait) {
  std::array<pollfd, 1> event{{{descriptor, POLLIN, 0}}};
  return wait.poll(event);
}

TEST(Peers, MessagesOfAllSizesArriveBetweenUnequalBuffers) {
  const Joined ends({.buffer_size = 4096}, {.buffer_size = 100'000});
  const auto echo = in_thread([&] {
    while (const auto message = ends.far.next_message(patience)) ends.far.send(*message, patience);
  });
  for (const std::size_t size : {0, 1, 55, 56, 57, 112, 56 * 64, 56 * 64 + 1, 100'000}) {
    ends.near.send(noise(size), patience);
    EXPECT_TRUE(ends.near.recv(patience) == noise(size)) << size;
  }
  ends.near.close();
}

TEST(Peers, BothSidesSendBeforeEitherReceives) {
  const Joined ends;
  const Message message = noise(mib);
  const auto exchange = [&](const End& end) {
    for (int round = 0; round < 4; ++round) end.send(message, patience);
    for (int round = 0; round < 4; ++round) EXPECT_TRUE(end.recv(patience) == message);
  };
  const auto other = in_thread([&] { exchange(ends.far); });
  exchange(ends.near);
}

TEST(Peers, ASlowReceiverHoldsTheSenderBackAndLosesNothing) {
  const Joined ends;
  const RemoteSlice here = ends.near.expose_read_only("here");
  std::array<std::uint32_t, 500> message{};
  for (;; ++message[0]) {
    ASSERT_LT(message[0] * sizeof message, 2 * mib) << "the receiver takes in without limit";
    Operation sending = ends.near.start_send(message);
    if (sending.poll()) continue;
    ends.flush();
    // It takes in, and returns what credits it will, but receives nothing.
    for (int call = 0; call < 2; ++call) static_cast<void>(ends.far.read(here, patience));
    if (!sending.poll()) break;
  }
  ends.near.close();
  std::uint32_t count = 0;
  while (const auto received = ends.far.next_message(patience)) {
    ASSERT_EQ(std::memcmp(received->data(), &count, sizeof count), 0);
    ++count;
  }
  EXPECT_EQ(count, message[0]);
}

TEST(Peers, AClientMayComeSendAndGoWhileTheServerLooksAway) {
  const Server server = listen(own_host(), 0);
  End client = End::dial(own_address(server.port()));
  End accepted;
  for (Operation connecting = client.start_connect(); !connecting.poll();) {
    if (Wait(patience).until_readable({client.progress_fd(), server.fd()}, "the handshake") == 1) {
      ASSERT_FALSE(accepted = server.try_accept());
    }
  }
  client.send("parting words");
  client = {};
  accepted = server.accept(patience);
  EXPECT_EQ(accepted.recv(patience).text(), "parting words");
  EXPECT_ERROR(accepted.recv(patience), EPIPE, "has closed");
}

TEST(Peers, DroppedReceivesGiveTheirMessagesBackInOrder) {
  const Joined ends;
  ends.near.send("one");
  ends.near.send("two");
  {
    Operation first = ends.far.start_recv();
    Operation second = ends.far.start_recv();
    second.wait(patience);
    const Operation dropped_first = std::move(first);
  }
  EXPECT_EQ(ends.far.recv(0s).text(), "one");
  EXPECT_EQ(ends.far.recv(0s).text(), "two");
}

TEST(Peers, AMessageStaysUntilItIsDiscardedAndThenLendsItsMemory) {
  const Joined ends;
  const Message longer = noise(100'000);
  const Message shorter = noise(90'000);
  ends.near.send(longer, patience);
  EXPECT_EQ(ends.far.start_recv().wait(patience).peek(), longer);
  Operation again = ends.far.start_recv();
  EXPECT_EQ(again.wait(0s).peek(), longer);
  again.discard();
  EXPECT_ERROR(again.peek(), EINVAL, "no bytes");
  const auto sending = in_thread([&] { ends.near.send(shorter, patience); });
  const Message next = ends.far.recv(patience);
  EXPECT_EQ(next, shorter);
  EXPECT_GE(next.capacity(), longer.size());
}

TEST(Peers, AnOperationThatAnotherFinishesMakesTheDescriptorReadable) {
  const Joined ends;
  Operation waiting = ends.far.start_recv();
  ASSERT_FALSE(waiting.poll());
  EXPECT_ERROR(waiting.take(), EINPROGRESS);
  ends.near.send("one");
  ends.flush();
  EXPECT_ERROR(ends.far.recv(1ms), ETIMEDOUT, "a message from");
  EXPECT_TRUE(readable(ends.far.progress_fd(), 0s));
  EXPECT_EQ(waiting.take().text(), "one");
  EXPECT_FALSE(readable(ends.far.progress_fd(), 0s));
}

TEST(Peers, ACancelledAtomicKeepsItsAnswerToItself) {
  const Joined ends;
  std::array<std::uint64_t, 2> words{10, 20};
  const RemoteSlice remote = ends.far.expose(words);
  ends.near.start_fetch_add(remote, 1).cancel();
  EXPECT_EQ(ends.near.fetch_add(remote.slice(8), 1, patience), 20U);
  EXPECT_EQ(ends.near.compare_swap(remote, 11, 12, patience), 11U);
}

TEST(Peers, ThreadsShareOneConnection) {
  const Joined ends;
  std::array<std::uint64_t, 1> counter{};
  const RemoteSlice remote = ends.far.expose(counter);
  std::array<std::uint64_t, 400> found{};
  std::vector<std::jthread> threads;
  for (std::size_t first = 0; first < found.size(); first += 100) {
    threads.push_back(in_thread([&, first] {
      for (std::size_t index = first; index < first + 100; ++index) {
        const std::array number{ends.near.fetch_add(remote, 1, patience), std::uint64_t{}};
        ends.near.send(number, patience);
      }
    }));
    threads.push_back(in_thread([&, first] {
      for (std::size_t index = first; index < first + 100; ++index) {
        std::memcpy(&found[index], ends.far.recv(patience).data(), sizeof found[index]);
      }
    }));
  }
  threads.clear();
  std::ranges::sort(found);
  for (std::size_t index = 0; index < found.size(); ++index) ASSERT_EQ(found[index], index);
}

TEST(Peers, RegionsAndPlainMemoryAreWrittenAndRead) {
  const Joined ends;
  const Message pattern = noise(mib + 3);
  Message target(pattern.size());
  const RemoteSlice remote = ends.far.expose(target);
  ends.near.write(pattern, remote, patience);
  EXPECT_TRUE(target == pattern);

  const MemoryRegion region = ends.near.pd().allocate(pattern.size() + 5);
  ends.near.read_into({region, 5, pattern.size()}, remote, patience);
  EXPECT_TRUE(std::ranges::equal(region.bytes().subspan(5), pattern));
  ends.near.write({region, 6, 100}, remote, patience);
  EXPECT_TRUE(
      std::ranges::equal(ends.near.read(remote.slice(0, 100), patience), std::span(pattern).subspan(1, 100)));
  EXPECT_ERROR(ends.near.write(region, remote), ERANGE);

  ends.far.withdraw(remote);
  EXPECT_THROW(ends.near.write("x", remote, patience), CompletionError);
  EXPECT_THROW(ends.near.send("later"), CompletionError);
}

TEST(Peers, ARequestOfTheApplicationCompletesNoCall) {
  const Joined ends;
  std::array<std::uint64_t, 2> words{1, 2};
  const RemoteSlice remote = ends.far.expose(words);
  const MemoryRegion own = ends.near.pd().allocate(8);
  ends.near.qp().post_read(own.slice(), remote);
  EXPECT_EQ(ends.near.fetch_add(remote.slice(8), 0, patience), 2U);
}

TEST(Peers, AMessageOverTheLimitIsRefusedWhereItIsSent) {
  const Joined ends({}, {.max_message_size = 4});
  EXPECT_ERROR(ends.near.send("12345"), EMSGSIZE, "5 bytes", "max_message_size");
  ends.near.send("1234");
  EXPECT_EQ(ends.far.recv(patience).text(), "1234");
}

TEST(Peers, ACancellationAndCloseEndWaits) {
  const Joined ends;
  const Cancellation cancellation;
  cancellation.cancel();
  EXPECT_ERROR(ends.near.recv(Wait().cancelled_by(cancellation)), ECANCELED);
  const auto receiving =
      in_thread([&] { EXPECT_ERROR(ends.near.recv(patience), ECONNABORTED, "this side"); });
  const auto accepting = in_thread([&] { EXPECT_ERROR(ends.server.accept(patience), EBADF, "closed"); });
  ends.near.close();
  ends.near.close();
  ends.server.close();
  EXPECT_ERROR(End().recv(), EBADF, "empty");
}

TEST(Peers, ADeathIsAResetAfterTheLastMessage) {
  const Server server = listen(own_host(), 0);
  Peer client(Placement::processes, [port = server.port()](const Line& line) {
    const End end = verbsmith::connect(own_host(), port, patience);
    end.send("last");
    static_cast<void>(end.read(RemoteSlice::from_bytes(end.recv(patience)), patience));
    line.meet();
    ::pause();
  });
  const End end = server.accept(patience);
  end.send(end.expose_read_only("flush").to_bytes());
  client.line().meet();
  client.kill();
  EXPECT_EQ(end.recv(patience).text(), "last");
  EXPECT_ERROR(end.recv(patience), ECONNRESET, own_host());
  EXPECT_ERROR(end.send("late"), ECONNRESET);
}

TEST(Peers, LossAndDuplicatesChangeNothing) {
  if (driver_name() != "soft") GTEST_SKIP() << "faults are the soft device's";
  const Joined ends;
  const Faults lossy("drop:nth=7 drop:nth=90 duplicate:rate=0.05", 3);
  const auto sending = in_thread([&] { ends.near.send(noise(300'000), patience); });
  EXPECT_TRUE(ends.far.recv(patience) == noise(300'000));
  EXPECT_GT(lossy.hits(), 2U);
}

TEST(Peers, OtherProtocolsAreRefusedAtBothEnds) {
  const Server server = listen(own_host(), 0);
  {
    const auto accepting =
        in_thread([&] { EXPECT_EQ(server.accept(patience).recv(patience).text(), "proper"); });
    EXPECT_THROW(static_cast<void>(Connection::connect(own_host(), server.port(), patience)), Rejected);
    verbsmith::connect(own_host(), server.port(), patience).send("proper");
  }
  const Listener raw = Listener::bind(own_host(), 0);
  Connection request;
  const auto accepting = in_thread([&] {
    request = raw.next_request(patience);
    static_cast<void>(fails([&] { request.establish({}, patience); }, any_errno));
  });
  EXPECT_ERROR(verbsmith::connect(own_host(), raw.port(), patience), EPROTO, "listen()");
}

/// A client that greets properly, and then sends what it is told to.
class Impostor {
 public:
  explicit Impostor(const Server& server)
      : raw_(Connection::prepare(own_address(server.port()), {}, patience)),
        memory_(raw_.pd().allocate(8192)) {}

  void establish() const { raw_.establish({.private_data = wire::Greeting{64, 100}.to_bytes()}, patience); }
  void send(const wire::Header& header, std::size_t size = wire::Header::size) const {
    header.put(memory_.bytes().data());
    raw_.qp().post_send(memory_.slice(0, size));
    static_cast<void>(raw_.id().wait_send(patience));
  }

 private:
  Connection raw_;
  MemoryRegion memory_;
};

TEST(Peers, GarbageIsAnErrorAfterTheMessagesBeforeIt) {
  struct Garbage {
    wire::Header header;
    std::size_t size;
    std::string_view words;
  };
  const Server server = listen(own_host(), 0, {.max_message_size = 1000});
  for (const auto& [header, size, words] : std::initializer_list<Garbage>{
           {{}, 3, "without a header"},
           {{wire::Kind{99}}, 8, "unknown kind"},
           {{wire::Kind::credits, 1}, 8, "did not owe"},
           {{wire::Kind::first, 0, wire::longest_message}, 8, "max_message_size"},
           {{wire::Kind::first, 0, 4}, 13, "no message"},
           {{wire::Kind::next}, 9, "no message"},
           {{wire::Kind::landed}, 8, "not offered"},
           {{wire::Kind::landing_area}, 27, "too small"},
           {{wire::Kind::landing_area}, 28, "too small"},
           {{wire::Kind::first, 0, 1000}, 8192, "failed with status"},
       }) {
    const Impostor impostor(server);
    End end;
    auto accepting = in_thread([&] { end = server.accept(patience); });
    impostor.establish();
    impostor.send({wire::Kind::first, wire::window, 0});
    accepting.join();
    impostor.send(header, size);
    EXPECT_TRUE(end.recv(patience).empty());
    EXPECT_TRUE(fails([&] { return end.recv(patience); }, size == 8192 ? any_errno : EPROTO, {words}));
  }
}

TEST(Peers, AClientThatStallsHoldsUpNoOther) {
  const Server server = listen(own_host(), 0);
  const Impostor silent(server);
  const auto accepting =
      in_thread([&] { EXPECT_EQ(server.accept(patience).recv(patience).text(), "second"); });
  silent.establish();
  verbsmith::connect(own_host(), server.port(), patience).send("second");
}

}  // namespace
}  // namespace verbsmith::test
