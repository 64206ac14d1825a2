// A checked stream of RC operations, through a network that loses messages and to a peer that is stopped.
#include <random>

#include "stress/stress.hpp"
#include "verbsmith/faults.hpp"

namespace verbsmith::test {
namespace {

constexpr unsigned window = 32;
constexpr unsigned receive_slots = 2 * window;
constexpr std::size_t slot_size = 40 << 10;  // more than one fragment
constexpr unsigned source_seed = 77;

// The server's memory: slots for messages, then one that the client reads, then the counter.
constexpr std::size_t source_offset = receive_slots * slot_size;
constexpr std::size_t counter_offset = source_offset + slot_size;

enum class Kind { send, write, read, add };

struct Operation {
  Kind kind;
  std::uint32_t size;
};

/// Both sides derive the same operations from the seed.
std::vector<Operation> plan(unsigned count) {
  std::mt19937 random(stress_seed());
  std::vector<Operation> operations(count);
  for (Operation& operation : operations) {
    operation.kind = static_cast<Kind>(random() % 4);
    const std::size_t limit = random() % 256 == 0 ? slot_size : 256;
    operation.size = operation.kind == Kind::add ? 8 : 1 + random() % limit;
  }
  return operations;
}

bool is_message(const Operation& operation) {
  return operation.kind == Kind::send || operation.kind == Kind::write;
}

SideOptions stream_options(std::uint8_t timeout) {
  return {.qp = {.capacity = {.max_send_wr = window, .max_recv_wr = window}},
          .connect = {.timeout = timeout, .min_rnr_timer = 1},
          .size = counter_offset + 8};
}

// A write also takes a receive, and the server posts one only for a slot that it has checked. With twice as
// many slots as receives, no message can overwrite one that is unchecked.
void run_client(const LinkedSide& side, const std::vector<Operation>& operations) {
  side.meet();
  unsigned posted = 0;
  unsigned messages = 0;
  std::uint64_t additions = 0;
  for (unsigned done = 0; done < operations.size(); ++done) {
    for (; posted < operations.size() && posted < done + window; ++posted) {
      const auto [kind, size] = operations[posted];
      const std::size_t offset = posted % window * slot_size;
      const Slice local = side.memory.slice(offset, size);
      fill(side.bytes(offset, size), kind == Kind::read ? source_seed + 1 : posted);
      const SendOptions numbered{.id = posted, .immediate = posted};
      if (kind == Kind::send) side.qp.post_send(local, numbered);
      if (kind == Kind::write)
        side.qp.post_write(local, side.remote.slice(messages % receive_slots * slot_size), numbered);
      if (kind == Kind::read) side.qp.post_read(local, side.remote.slice(source_offset), {.id = posted});
      if (kind == Kind::add)
        side.qp.post_fetch_add(local, side.remote.slice(counter_offset), 1, {.id = posted});
      if (is_message(operations[posted])) ++messages;
    }
    ASSERT_EQ(side.sent().id(), done);
    const std::size_t offset = done % window * slot_size;
    if (operations[done].kind == Kind::read) {
      ASSERT_TRUE(holds(side.bytes(offset, operations[done].size), source_seed)) << done;
    } else if (operations[done].kind == Kind::add) {
      ASSERT_EQ(word_at(side.memory, offset), additions++) << done;
    }
  }
  side.meet();
}

void run_server(const LinkedSide& side, const std::vector<Operation>& operations) {
  const auto post_slot = [&](unsigned message) {
    side.qp.post_recv(side.memory.slice(message % receive_slots * slot_size, slot_size));
  };
  fill(side.bytes(source_offset, slot_size), source_seed);
  for (unsigned message = 0; message < window; ++message) post_slot(message);
  side.meet();
  unsigned messages = 0;
  for (unsigned index = 0; index < operations.size(); ++index) {
    if (!is_message(operations[index])) continue;
    const Completion arrival = side.received();
    ASSERT_EQ(arrival.immediate(), index);
    ASSERT_EQ(arrival.byte_len(), operations[index].size);
    ASSERT_TRUE(holds(side.bytes(messages % receive_slots * slot_size, arrival.byte_len()), index)) << index;
    post_slot(window + messages++);
  }
  side.meet();
  EXPECT_FALSE(side.qp.recv_cq().poll_one()) << "a message arrived twice";
  EXPECT_EQ(word_at(side.memory, counter_offset),
            std::ranges::count(operations, Kind::add, &Operation::kind));
}

TEST(Stress, EachOperationHappensOnceUnderLossAndDuplication) {
  constexpr std::uint8_t one_millisecond = 8;
  const auto operations = plan(short_or_full(10'000, 1'000'000));
  const auto play = [&](const Line& line, auto role, unsigned seed) {
    const LinkedSide side(line, stream_options(one_millisecond));
    const Faults faults("drop:rate=0.05,op=any duplicate:rate=0.05,op=any", seed);
    role(side, operations);
    EXPECT_GT(faults.hits(), operations.size() / 50);
  };
  const Peer server(Placement::processes,
                    [&](const Line& line) { play(line, run_server, stress_seed() + 1); });
  play(server.line(), run_client, stress_seed());
}

// Each stop outlasts all of the QP's retries several times over.
TEST(Stress, APeerThatIsStoppedAndContinuedLosesNothing) {
  constexpr std::uint8_t quarter_millisecond = 6;
  const auto operations = plan(short_or_full(20'000, 500'000));
  const Peer server(Placement::processes, [&](const Line& line) {
    run_server(LinkedSide(line, stream_options(quarter_millisecond)), operations);
  });
  const LinkedSide side(server.line(), stream_options(quarter_millisecond));
  server.signal(SIGSTOP);
  const std::jthread stopper([&](const std::stop_token& finished) {
    for (std::mt19937 random(stress_seed()); !finished.stop_requested();) {
      server.signal(SIGSTOP);
      std::this_thread::sleep_for(10ms);
      server.signal(SIGCONT);
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 5000));
    }
  });
  run_client(side, operations);
}

}  // namespace
}  // namespace verbsmith::test
