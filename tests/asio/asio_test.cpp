// verbsmith/asio.hpp, in one file because Asio compiles slowly.
#include "verbsmith/asio.hpp"

#include <asio/bind_cancellation_slot.hpp>
#include <asio/co_spawn.hpp>
#include <asio/io_context.hpp>
#include <asio/use_awaitable.hpp>
#include <numeric>

#include "cm/peers.hpp"

namespace verbsmith::test {
namespace {

using asio::use_awaitable;

/// A handler's arguments, and the means to cancel its call.
template <typename Value = int>
struct Outcome {
  std::optional<std::error_code> error;
  Value value{};
  asio::cancellation_signal signal;

  auto handler() {
    return asio::bind_cancellation_slot(signal.slot(), [this](std::error_code code, Value result = {}) {
      error = code;
      value = std::move(result);
    });
  }
  void cancel() { signal.emit(asio::cancellation_type::total); }
};

class Asio : public testing::Test {
 protected:
  void SetUp() override {
    Outcome<aio::Peer> connected;
    Outcome<aio::Peer> accepted;
    aio::async_connect(loop.get_executor(), own_host(), server->port(), connected.handler());
    server.async_accept(accepted.handler());
    ASSERT_EQ(await(connected), std::error_code());
    ASSERT_EQ(await(accepted), std::error_code());
    near = connected.value;
    far = accepted.value;
  }

  template <typename Value>
  std::error_code await(const Outcome<Value>& outcome) {
    loop.restart();
    while (!outcome.error && loop.run_one_for(patience) > 0) {
    }
    return outcome.error.value();
  }

  /// Runs handlers until each pending call waits.
  void settle() {
    loop.restart();
    loop.poll();
  }

  void run(asio::awaitable<void> coroutine) {
    Outcome<> outcome;
    asio::co_spawn(loop, std::move(coroutine), [&](const std::exception_ptr& error) {
      outcome.error.emplace();
      if (error) std::rethrow_exception(error);
    });
    EXPECT_FALSE(await(outcome));
  }

  asio::io_context loop;
  aio::Server server{loop.get_executor(), listen(own_host(), 0)};
  aio::Peer near;
  aio::Peer far;
};

TEST_F(Asio, ManyRowsMoveAndTheirNoticeArrivesInABuffer) {
  std::string exposed = "------";
  const RemoteSlice remote = far->expose(exposed);
  std::string room = "..........";
  Outcome<std::size_t> cancelled;
  far.async_recv_into(room, cancelled.handler());
  settle();
  cancelled.cancel();
  EXPECT_EQ(await(cancelled), asio::error::operation_aborted);

  std::array<Outcome<>, 5> moved;
  Outcome<std::size_t> noticed;
  far.async_recv_into(room, noticed.handler());
  near.async_write_many("abcd", remote, {0, 2}, {4, 0}, 2, "there", moved[0].handler());
  near.async_write_many({{"xy", remote.slice(2)}}, {}, moved[1].handler());
  EXPECT_FALSE(await(noticed) || await(moved[0]) || await(moved[1]));
  EXPECT_EQ(room.substr(0, noticed.value), "there");
  EXPECT_EQ(exposed, "cdxyab");

  std::string first = "..";
  std::string second = "..";
  near.async_read_many(first, remote, {0, 1}, {5, 0}, 1, {}, moved[2].handler());
  near.async_read_many({{second, remote.slice(2)}}, {}, moved[3].handler());
  near.async_read_many(room, remote, 0, 6, 1, {}, moved[4].handler());
  EXPECT_FALSE(await(moved[2]) || await(moved[3]));
  EXPECT_EQ(first + second, "bcxy");
  EXPECT_EQ(await(moved[4]).value(), ERANGE);

  Outcome<std::size_t> ended;
  far.async_recv_into(room, ended.handler());
  near->close();
  EXPECT_EQ(await(ended), asio::error::eof);
}

asio::awaitable<void> use_everything(aio::Server server, std::vector<std::uint64_t>& target) {
  asio::co_spawn(
      server.get_executor(),
      [&]() -> asio::awaitable<void> {
        const aio::Peer peer = co_await server.async_accept(use_awaitable);
        const auto descriptor = peer->expose(target).to_bytes();
        co_await peer.async_send(descriptor, use_awaitable);
        co_await peer.async_recv(use_awaitable);
        co_await peer.async_close(use_awaitable);
      },
      [](const std::exception_ptr& error) { EXPECT_FALSE(error); });

  const std::string host = own_host();
  const aio::Peer peer =
      co_await aio::async_connect(server.get_executor(), host, server->port(), use_awaitable);
  const auto remote = RemoteSlice::from_bytes(co_await peer.async_recv(use_awaitable));
  std::vector<std::uint64_t> values(target.size());
  std::iota(values.begin(), values.end(), 5);
  co_await peer.async_write(values, remote, use_awaitable);
  EXPECT_EQ(co_await peer.async_fetch_add(remote, 2, use_awaitable), 5U);
  EXPECT_EQ(co_await peer.async_compare_swap(remote, 7, 'x', use_awaitable), 7U);
  const Message word = co_await peer.async_read(remote.slice(0, 8), use_awaitable);
  EXPECT_THAT(word, testing::Contains(std::byte{'x'}));
  co_await peer.async_read_into(values, remote, use_awaitable);
  EXPECT_EQ(values, target);
  co_await peer.async_send("done", use_awaitable);
  try {
    co_await peer.async_recv(use_awaitable);
    ADD_FAILURE() << "a message came after the end";
  } catch (const std::system_error& error) {
    EXPECT_EQ(error.code(), asio::error::eof);
  }
}

TEST_F(Asio, CoroutinesAwaitEveryCall) {
  std::vector<std::uint64_t> target(50'000);
  run(use_everything(server, target));
  EXPECT_EQ(target.back(), 50'004U);
}

TEST_F(Asio, ManyPendingCallsCompleteInOrderAndNeverInline) {
  std::vector<Outcome<>> sent(100);
  std::vector<Outcome<Message>> received(sent.size());
  std::vector<std::string> texts(sent.size());
  for (std::size_t index = 0; index < sent.size(); ++index) {
    texts[index].assign(index * 101, static_cast<char>(index));
    near.async_send(texts[index], sent[index].handler());
    far.async_recv(received[index].handler());
    EXPECT_FALSE(sent[index].error);
  }
  for (std::size_t index = 0; index < sent.size(); ++index) {
    EXPECT_FALSE(await(sent[index]));
    EXPECT_FALSE(await(received[index]));
    EXPECT_EQ(received[index].value.text(), texts[index]);
  }
}

TEST_F(Asio, CancellingOneCallLeavesTheOthersAndLosesNoMessage) {
  Outcome<Message> cancelled;
  Outcome<Message> other;
  far.async_recv(cancelled.handler());
  far.async_recv(other.handler());
  settle();
  near->send("kept");
  // The cancelled call has the message by the time that this thread has read behind it.
  static_cast<void>(near->read(far->expose_read_only("behind"), patience));
  static_cast<void>(far->read(near->expose_read_only("behind"), patience));
  cancelled.cancel();
  EXPECT_EQ(await(cancelled), asio::error::operation_aborted);
  EXPECT_FALSE(await(other));
  EXPECT_EQ(other.value.text(), "kept");
}

TEST_F(Asio, SendsAcceptsAndConnectsAreCancelled) {
  const std::string big(1 << 20, 'x');
  Outcome<> sent;
  Outcome<aio::Peer> accepted;
  near.async_send(big, sent.handler());
  server.async_accept(accepted.handler());
  settle();
  sent.cancel();
  accepted.cancel();
  EXPECT_EQ(await(sent), asio::error::operation_aborted);
  EXPECT_EQ(await(accepted), asio::error::operation_aborted);

  Outcome<aio::Peer> connected;
  aio::async_connect(loop.get_executor(), own_host(), server->port(), connected.handler());
  settle();
  connected.cancel();
  EXPECT_EQ(await(connected), asio::error::operation_aborted);
}

TEST_F(Asio, FailuresAreErrorCodes) {
  Outcome<> overrun;
  near.async_write("too long", RemoteSlice{.size = 1}, overrun.handler());
  EXPECT_EQ(await(overrun).value(), ERANGE);

  Outcome<aio::Peer> accepted;
  server.async_accept(accepted.handler());
  settle();
  server->close();
  EXPECT_EQ(await(accepted), asio::error::bad_descriptor);
  Outcome<aio::Peer> refused;
  aio::async_connect(loop.get_executor(), own_host(), server->port(), refused.handler());
  EXPECT_EQ(await(refused), asio::error::connection_refused);

  Outcome<> denied;
  near.async_write("x", far->expose_read_only("constant"), denied.handler());
  EXPECT_EQ(await(denied), Status::remote_access_error);
  EXPECT_THAT(near->failure(), testing::HasSubstr("remote access error"));
}

TEST_F(Asio, ClosingFromAnotherThreadCompletesWhatIsPending) {
  Outcome<Message> pending;
  near.async_recv(pending.handler());
  settle();
  const auto closing = in_thread([peer = *near] { peer.close(); });
  EXPECT_EQ(await(pending), asio::error::connection_aborted);
}

TEST_F(Asio, ACompletionQueueIsAwaited) {
  const auto [client, raw] = connected_pair();
  const MemoryRegion memory = raw.pd().allocate(8);
  for (const std::uint64_t id : {1, 2}) {
    raw.qp().post_recv(memory.slice(), id);
    Outcome<Completion> cancelled;
    aio::async_wait(loop.get_executor(), raw.qp().recv_cq(), cancelled.handler());
    settle();
    cancelled.cancel();
    EXPECT_EQ(await(cancelled), asio::error::operation_aborted);

    Outcome<Completion> completed;
    aio::async_wait(loop.get_executor(), raw.qp().recv_cq(), completed.handler());
    settle();
    EXPECT_FALSE(completed.error);
    client.qp().post_send({});
    EXPECT_FALSE(await(completed));
    EXPECT_EQ(completed.value.check().id(), id);
  }
}

TEST_F(Asio, ConnectTakesThePathOptions) {
  Outcome<aio::Peer> connected;
  Outcome<aio::Peer> accepted;
  const PeerOptions options{.traffic_class = 106, .service_level = 3, .ack_timeout = 19};
  aio::async_connect(loop.get_executor(), own_host(), server->port(), options, connected.handler());
  server.async_accept(accepted.handler());
  ASSERT_EQ(await(connected), std::error_code());
  ASSERT_EQ(await(accepted), std::error_code());
  EXPECT_EQ(connected.value->qp().query().attributes.timeout, 19);
  EXPECT_EQ(accepted.value->qp().query().attributes.ah_attr.grh.traffic_class, 106);
}

}  // namespace
}  // namespace verbsmith::test
