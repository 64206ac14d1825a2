// The data path allocates nothing. This file replaces the test program's operator new to show it.
#include <new>

#include "support/fixture.hpp"

namespace {
thread_local std::size_t allocations = 0;
}

void* operator new(std::size_t size) {
  ++allocations;
  if (void* memory = std::malloc(std::max<std::size_t>(size, 1))) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t size, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(std::max<std::size_t>(size, 1));
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace verbsmith::test {
namespace {

TEST(DataPath, AllocatesNothing) {
  const Context context = Context::open();
  const ExtendedCompletionQueue received = context.create_extended_cq();
  const CompletionQueue sent = context.create_cq();
  const std::size_t before_setup = allocations;
  const Side side({.qp = {.send_cq = sent, .recv_cq = received, .operations = Operations::send}}, context);
  side.qp.connect(side.qp.address());
  ASSERT_GT(allocations, before_setup);

  const Wait wait = Wait(patience).started();
  const auto round = [&] {
    const Slice message = side.memory.slice(0, 64);
    side.qp.post_recv(side.memory.slice(64, 64));
    side.qp.post_recv(side.memory.slice(64, 64));
    side.qp.post_send(message);
    side.qp.post_write(message, side.memory.remote().slice(128));
    side.qp.post_read(side.memory.slice(512, 64), side.memory.remote().slice(128));
    side.qp.post_fetch_add(side.memory.slice(576, 8), side.memory.remote().slice(256), 1);
    auto batch = side.qp.batch();
    batch.send(message).signaled();
    batch.submit();
    int outstanding = 7;
    while (outstanding > 0 && !wait.expired()) {
      for (const auto completion : sent.poll()) outstanding -= completion.ok() ? 1 : 0;
      for (const auto completion : received.poll()) outstanding -= completion.ok() ? 1 : 0;
    }
  };
  round();  // a device may set its path up at first use
  const std::size_t before = allocations;
  for (int count = 0; count < 200; ++count) round();
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(word_at(side.memory, 256), 201U);
}

}  // namespace
}  // namespace verbsmith::test
