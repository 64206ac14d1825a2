// Peer::recv_into, landing areas, and a peer of the first release, which has none.
#include "cm/joined.hpp"
#include "support/errors.hpp"

namespace verbsmith::test {
namespace {

using namespace std::chrono_literals;

TEST(LongMessages, AllSizesArriveInABufferBetweenUnequalSlots) {
  const Joined ends({.buffer_size = 4096}, {.buffer_size = 12'288});
  Message room(70'000);
  for (const auto& [from, to] : {std::pair(ends.near, ends.far), {ends.far, ends.near}}) {
    for (const std::size_t size : {9000, 0, 503, 504, 505, 56 + 448 * 2, 57 + 448 * 2, 4096, 4097, 70'000}) {
      const Message message = noise(size);
      const MemoryRegion region = size % 2 == 1 ? from.register_read_only(message) : MemoryRegion();
      Operation sending = from.start_send(message);
      Operation receiving = to.start_recv_into(room);
      ASSERT_EQ(drive(receiving, sending).take_size(), size);
      EXPECT_TRUE(std::ranges::equal(message, std::span(room).first(size))) << size;
    }
  }
}

TEST(LongMessages, OneThatDoesNotFitStays) {
  const Joined ends;
  std::string room = "....";
  ends.near.send("hello");
  ends.near.send("again");
  EXPECT_ERROR(ends.far.recv_into(room, patience), EMSGSIZE, "5 bytes", "only 4");
  EXPECT_EQ(ends.far.recv(patience).text(), "hello");
  Operation receiving = ends.far.start_recv_into(room, IfTooLong::allocate);
  EXPECT_FALSE(receiving.wait(patience).is_placed());
  EXPECT_ERROR(receiving.take_size(), EINVAL);
  EXPECT_EQ(receiving.take().text(), "again");
  EXPECT_EQ(room, "....");
}

/// A message of which a part has arrived in `room`, and whose sender makes no call meanwhile.
struct HalfArrived : Joined {
  HalfArrived() {
    for (const Wait limit = Wait(patience).started(); room[0] != message[0] && !limit.expired();) {
      EXPECT_FALSE(receiving->poll());
    }
  }

  const Message message = Message(mib, std::byte{7});
  Message room = Message(mib);
  std::optional<Operation> receiving = far.start_recv_into(room);
  Operation sending = near.start_send(message);
};

TEST(LongMessages, ACancelledReceiveTakesItsPartBack) {
  HalfArrived half;
  half.receiving->cancel();
  std::ranges::fill(half.room, std::byte{});
  Operation again = half.far.start_recv();
  EXPECT_TRUE(drive(again, half.sending).take() == half.message);
  EXPECT_TRUE(half.room == Message(mib));
}

TEST(LongMessages, ReceivesThatGiveUpDoNotEachCopyWhatHasCome) {
  HalfArrived half;
  half.receiving.reset();
  std::ranges::fill(half.room, std::byte{});
  EXPECT_ERROR(half.far.recv_into(half.room, 0s), ETIMEDOUT);
  EXPECT_TRUE(half.room == Message(mib));
  Operation again = half.far.start_recv_into(half.room);
  EXPECT_EQ(drive(again, half.sending).take_size(), mib);
  EXPECT_TRUE(half.room == half.message);
}

TEST(LongMessages, AReceiveThatIsDroppedWhenDoneGivesItsMessageBack) {
  HalfArrived half;
  drive(*half.receiving, half.sending);
  half.receiving.reset();
  half.room = {};
  EXPECT_TRUE(half.far.recv(0s) == half.message);
}

TEST(LongMessages, OneThatEitherSideGivesUpIsPassedOver) {
  for (const bool sender : {true, false}) {
    HalfArrived half;
    sender ? half.sending.cancel() : half.receiving->abandon();
    if (!sender) half.receiving = half.far.start_recv_into(half.room);
    const auto sending = in_thread([&] { half.near.send("next", patience); });
    EXPECT_EQ(half.receiving->wait(patience).take_size(), 4U);
  }
}

/// An end that knows the first release's protocol alone, and takes nothing from the library's account of it.
class FirstRelease {
 public:
  static constexpr std::size_t slot = 64;
  static constexpr unsigned window = 64;
  enum Kind : std::uint8_t { first = 1, next, credits };

  static ConnectionOptions options() { return {.qp = {.capacity = {.max_recv_wr = 69}}}; }

  /// Takes a client's link that is prepared, or a server's request.
  explicit FirstRelease(Connection link)
      : slots_(link.pd().allocate(69 * slot)), out_(link.pd().allocate(slot)), link_(std::move(link)) {
    for (unsigned index = 0; index < 69; ++index) post_receive(index);
    const std::array<std::uint64_t, 2> greeting{htole64(0x31505356 | slot << 32), htole64(mib)};
    link_.establish({.private_data = std::as_bytes(std::span(greeting))}, patience);
    // The client speaks first, and a server waits for that.
    link_.id().is_passive() ? take() : put(credits, window, 0, {});
  }

  void send(std::span<const std::byte> message) {
    for (std::size_t sent = 0; sent < message.size(); sent += slot - 8) {
      while (credits_ == 0) take();
      --credits_;
      put(sent == 0 ? first : next, 0, message.size(),
          message.subspan(sent).first(std::min(slot - 8, message.size() - sent)));
    }
  }

  Message recv(std::size_t size) {
    while (received_.size() < size) take();
    return std::exchange(received_, {});
  }

 private:
  void post_receive(std::uint64_t index) const {
    link_.qp().post_recv(slots_.slice(index * slot, slot), index);
  }

  void put(Kind kind, std::uint64_t returned, std::uint64_t size, std::span<const std::byte> payload) const {
    const std::uint64_t header = htole64(kind | returned << 8 | size << 16);
    std::memcpy(out_.bytes().data(), &header, 8);
    std::ranges::copy(payload, out_.bytes().begin() + 8);
    link_.qp().post_send(out_.slice(0, 8 + payload.size()));
    link_.wait_send(patience);
  }

  void take() {
    const Completion completion = link_.wait_recv(patience);
    const auto bytes = slots_.bytes().subspan(completion.id() * slot, completion.byte_len());
    const auto kind = static_cast<Kind>(bytes[0]);
    if (kind < first || kind > credits) throw std::runtime_error("a packet of an unknown kind");
    credits_ += static_cast<unsigned>(bytes[1]);
    received_.insert(received_.end(), bytes.begin() + 8, bytes.end());
    post_receive(completion.id());
    if (kind != credits && ++owed_ == 16) put(credits, std::exchange(owed_, 0), 0, {});
  }

  MemoryRegion slots_;
  MemoryRegion out_;
  Connection link_;  // goes first, since its receives are still posted
  unsigned credits_ = link_.id().is_passive() ? 0 : window;  // a server gets its own from the client
  unsigned owed_ = 0;
  Message received_;
};

/// The two halves of a talk in which today's end would use a landing area and a notice, if it might.
void echo_to_first_release(const End& end, std::size_t size) {
  Message room(size);
  const MemoryRegion region = end.register_memory(room);
  EXPECT_EQ(end.recv_into(room, patience), room.size());
  end.send(room, patience);
  EXPECT_EQ(end.recv(patience).text(), "thanks");
  end.write_many({}, "notice", patience);
  EXPECT_EQ(end.recv(patience).text(), "noted");
}

void expect_echo(FirstRelease& old, const Message& message) {
  old.send(message);
  EXPECT_TRUE(old.recv(message.size()) == message);
  old.send(ConstBuffer("thanks").bytes());
  EXPECT_EQ(old.recv(6).text(), "notice");
  old.send(ConstBuffer("noted").bytes());
}

TEST(LongMessages, AClientOfTheFirstReleaseSendsAndReceivesThem) {
  const Server server = listen(own_host(), 0);
  const Message message = noise(10'000);
  const auto echo = in_thread([&] { echo_to_first_release(server.accept(patience), message.size()); });
  FirstRelease old(Connection::prepare(own_address(server.port()), FirstRelease::options(), patience));
  expect_echo(old, message);
}

TEST(LongMessages, AServerOfTheFirstReleaseSendsAndReceivesThem) {
  const Listener listener = Listener::bind(own_host(), 0, FirstRelease::options());
  const Message message = noise(10'000);
  const auto echo = in_thread([&] {
    echo_to_first_release(verbsmith::connect(own_host(), listener.port(), patience), message.size());
  });
  FirstRelease old(listener.next_request(patience));
  expect_echo(old, message);
}

}  // namespace
}  // namespace verbsmith::test
