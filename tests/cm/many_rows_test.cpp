// Peer::write_many and read_many, and the memory that moves in place.
#include <sys/mman.h>

#include <numeric>

#include "cm/joined.hpp"
#include "support/errors.hpp"

namespace verbsmith::test {
namespace {

using namespace std::chrono_literals;

/// Notes the reads and writes that a connection posts, while it lives. Only one thread may post meanwhile.
class PostSpy {
 public:
  struct Seen {
    ibv_sge entry;
    bool signaled;
  };

  explicit PostSpy(const End& end) : qp_(end.qp()) {
    watched = qp_.native();
    seen.clear();
    real_post = std::exchange(qp_.native()->context->ops.post_send, post);
  }
  PostSpy(const PostSpy&) = delete;
  PostSpy& operator=(const PostSpy&) = delete;
  ~PostSpy() { qp_.native()->context->ops.post_send = real_post; }

  /// Whether there were any, and all named bytes of `memory` itself. It forgets them.
  static bool were_in(std::span<const std::byte> memory) {
    const std::vector<Seen> all = std::exchange(seen, {});
    return !all.empty() && std::ranges::all_of(all, [&](const Seen& one) {
      return one.entry.addr - reinterpret_cast<std::uintptr_t>(memory.data()) < memory.size();
    });
  }

  static inline std::vector<Seen> seen;

 private:
  static int post(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused) {
    for (const ibv_send_wr* request = first; qp == watched && request != nullptr; request = request->next) {
      if (request->opcode == IBV_WR_SEND || request->num_sge == 0) continue;
      seen.push_back({*request->sg_list, (request->send_flags & IBV_SEND_SIGNALED) != 0});
    }
    return real_post(qp, first, refused);
  }

  QueuePair qp_;
  static inline const ibv_qp* watched = nullptr;
  static inline decltype(ibv_context_ops::post_send) real_post = nullptr;
};

bool is_iwarp(const End& end) {
  return end.context().native()->device->transport_type == IBV_TRANSPORT_IWARP;
}

TEST(ManyRows, RowsOfAllLengthsMoveBothWaysFromRegionsAndPlainMemory) {
  const Joined ends({.buffer_size = 8192});
  std::minstd_rand random(1);
  std::vector<std::uint32_t> lengths(700);
  for (std::uint32_t& length : lengths) length = random() % 50 == 0 ? random() % 9000 : random() % 70;
  std::vector<std::int64_t> here(lengths.size());
  std::exclusive_scan(lengths.begin(), lengths.end(), here.begin(), std::int64_t{});
  const std::size_t total = here.back() + lengths.back();
  std::vector<std::size_t> there(lengths.size());
  const Message source = noise(total);
  Message expected(total);
  for (std::size_t row = 0; row < lengths.size(); ++row) {
    there[row] = total - here[row] - lengths[row];
    std::copy_n(source.begin() + here[row], lengths[row], expected.begin() + there[row]);
  }

  for (const bool registers : {false, true}) {
    Message local = source;
    Message exposed(total);
    const MemoryRegion region = registers ? ends.near.register_memory(local) : MemoryRegion();
    const RemoteSlice remote = ends.far.expose(exposed);
    ends.near.write_many(local, remote, here, there, lengths, "written", patience);
    EXPECT_EQ(ends.far.recv(patience).text(), "written");
    EXPECT_TRUE(exposed == expected);
    std::ranges::fill(local, std::byte{});
    ends.near.read_many(local, remote, here, there, lengths, "", patience);
    EXPECT_TRUE(local == source);
    EXPECT_TRUE(ends.far.recv(patience).empty());
    ends.far.withdraw(remote);
  }
}

TEST(ManyRows, NeighboursAreMergedAndFewRequestsAreSignaled) {
  const Joined ends;
  Message exposed(8000);
  const RemoteSlice remote = ends.far.expose(exposed);
  const MemoryRegion region = ends.near.pd().allocate(8000);
  std::vector<std::uint16_t> offsets(1000);
  std::ranges::generate(offsets, [next = 0]() mutable { return 8 * next++; });
  const PostSpy spy(ends.near);

  ends.near.write_many(region, remote, offsets, offsets, 8, {}, patience);
  ends.near.write_many({{{region, 0, 8}, remote}, {{region, 8, 8}, remote.slice(8)}}, {}, patience);
  ASSERT_EQ(PostSpy::seen.size(), 2U);
  EXPECT_EQ(PostSpy::seen[0].entry.length, 8000U);
  EXPECT_EQ(PostSpy::seen[1].entry.length, 16U);

  PostSpy::seen.clear();
  ends.near.write_many(region, remote, offsets, offsets, 7, {}, patience);
  EXPECT_EQ(PostSpy::seen.size(), 1000U);
  EXPECT_LE(std::ranges::count(PostSpy::seen, true, &PostSpy::Seen::signaled), 20);
}

TEST(ManyRows, PairsMixRegionsAndPlainMemory) {
  const Joined ends;
  std::string first = "....";
  Message second(200'000);
  const RemoteSlice short_remote = ends.far.expose(first);
  const RemoteSlice long_remote = ends.far.expose(second);
  const MemoryRegion region = ends.near.pd().allocate(2);
  std::ranges::fill(region.bytes(), std::byte{'r'});
  const Message weights = noise(second.size());
  ends.near.write_many(
      {{"ab", short_remote}, {weights, long_remote}, {"", {}}, {region, short_remote.slice(2)}}, {},
      patience);
  EXPECT_EQ(first, "abrr");
  EXPECT_TRUE(second == weights);

  Message copy(weights.size());
  ends.near.read_many({{region, short_remote}, {copy, long_remote}}, "read", patience);
  EXPECT_EQ(region.bytes()[1], std::byte{'b'});
  EXPECT_TRUE(copy == weights);
  EXPECT_EQ(ends.far.recv(patience).text(), "read");
}

TEST(ManyRows, ABadRowIsNamedAndNothingMoves) {
  const Joined ends({}, {.max_message_size = 4});
  std::string exposed = "........";
  const RemoteSlice remote = ends.far.expose(exposed);
  const auto write = [&](const Column& here, const Column& there, const Column& lengths,
                         const Notice& notice = "no") {
    ends.near.write_many("abcd", remote, here, there, lengths, notice, patience);
  };
  EXPECT_ERROR(write({0, 1, 4}, 0, 1), ERANGE, "row 2", "offset 4", "local memory has 4");
  EXPECT_ERROR(write(0, {0, 7}, 2), ERANGE, "row 1", "remote memory has 8");
  EXPECT_ERROR(write(1, 1, {1, UINT64_MAX}), ERANGE, "row 1");
  EXPECT_ERROR(write({0, UINT64_MAX}, 0, 2), ERANGE, "row 1");
  EXPECT_ERROR(write(0, std::vector<std::int8_t>({0, -1}), 1), ERANGE, "row 1", "remote offset is -1");
  EXPECT_ERROR(write({0, 1, 2}, 0, {1, 1}), EINVAL, "row 2", "local_offsets has 3", "lengths has 2");
  EXPECT_ERROR(write(0, 0, 1, "too long"), EMSGSIZE);
  EXPECT_ERROR(ends.near.write_many({{"a", remote}, {"abc", remote.slice(6)}}), ERANGE, "row 1");
  write({}, 0, 1, "none");
  EXPECT_EQ(ends.far.recv(patience).text(), "none");
  EXPECT_EQ(exposed, "........");
}

TEST(ManyRows, AColumnThatChangesLaterFailsTheCallAlone) {
  const Joined ends;
  std::string exposed = "..";
  std::vector<int> offsets(2000);
  Operation writing = ends.near.start_write_many("a", ends.far.expose(exposed), offsets, 0, 1, "wrong");
  offsets.back() = 1 << 30;
  EXPECT_ERROR(writing.wait(patience).check(), ERANGE, "row 1999");
  ends.near.send("right");
  EXPECT_EQ(ends.far.recv(patience).text(), "right");
}

TEST(ManyRows, TheNoticeOfNoRowsOvertakesNoOther) {
  const Joined ends;
  std::string exposed = ".";
  const RemoteSlice remote = ends.far.expose(exposed);
  const std::vector<char> offsets(1000);
  const Operation first = ends.near.start_write_many("a", remote, offsets, 0, 1, "first");
  ends.near.write_many("a", remote, {}, 0, 1, "second", patience);
  EXPECT_EQ(ends.far.recv(patience).text(), "first");
  EXPECT_EQ(ends.far.recv(patience).text(), "second");
}

TEST(ManyRows, AMessageDoesNotWaitForAllRows) {
  const Joined ends;
  std::string exposed = ".";
  const std::vector<char> offsets(1'000'000);
  Operation writing = ends.near.start_write_many("a", ends.far.expose(exposed), offsets, 0, 1);
  ends.near.send("urgent", patience);
  EXPECT_FALSE(writing.done());
  writing.cancel();
  ends.flush();
}

TEST(ManyRows, ACancelledCallKeepsItsRegionAndSendsNoNotice) {
  const Joined ends;
  std::string exposed = "..";
  const RemoteSlice remote = ends.far.expose(exposed);
  auto memory = std::make_shared<std::string>("ab");
  const std::weak_ptr<std::string> watch = memory;
  {
    const MemoryRegion region = ends.near.register_read_only(*memory, {memory});
    const Operation dropped =
        ends.near.start_write_many(std::string_view(*memory), remote, {0, 1}, {1, 0}, 1, "late");
    memory.reset();
    // Dropping it would look at the CQ, and might find that the device has finished.
    EXPECT_FALSE(watch.expired());
  }
  ends.flush();
  EXPECT_TRUE(watch.expired());
  EXPECT_EQ(exposed, "ba");
  ends.near.send("next");
  EXPECT_EQ(ends.far.recv(patience).text(), "next");
}

TEST(ManyRows, ARowThatThePeerRefusesTakesTheNoticeWithIt) {
  const Joined ends;
  std::string open = "..";
  const RemoteSlice remote = ends.far.expose(open);
  const RemoteSlice closed = ends.far.expose_read_only("..");
  EXPECT_THROW(ends.near.write_many({{"ab", remote}, {"cd", closed}}, "all there", patience), Error);
  EXPECT_ERROR(ends.far.recv(patience), ECONNRESET);
}

TEST(InPlace, AViewMovesInPlaceWhileItsRegionLives) {
  const Joined ends;
  Message exposed(mib);
  const RemoteSlice remote = ends.far.expose(exposed);
  Message memory = noise(mib);
  const std::span view = std::span(memory).subspan(100, 3000);
  const PostSpy spy(ends.near);
  {
    const MemoryRegion whole = ends.near.register_memory(memory);
    const MemoryRegion nearer = ends.near.register_read_only(std::span(memory).subspan(50, 60));
    ends.near.write(view, remote, patience);
    EXPECT_TRUE(PostSpy::were_in(view));
    EXPECT_TRUE(std::ranges::equal(view, std::span(exposed).first(view.size())));
    ends.near.read_into(view.first(10), remote.slice(1), patience);
    EXPECT_EQ(PostSpy::were_in(view), !is_iwarp(ends.near));
    EXPECT_EQ(view[0], exposed[1]);
    ends.near.write_many({{view, remote}}, {}, patience);
    EXPECT_TRUE(PostSpy::were_in(view));
  }
  ends.near.write(view, remote, patience);
  EXPECT_FALSE(PostSpy::were_in(view));

  const MemoryRegion part = ends.near.register_read_only(view);
  ends.near.write(std::span(memory).subspan(100, 3001), remote, patience);
  EXPECT_FALSE(PostSpy::were_in(memory));
  ends.near.read_into(view, remote, patience);
  EXPECT_FALSE(PostSpy::were_in(memory));
  EXPECT_ERROR(ends.near.add_region(ends.near.context().create_pd().allocate(8)), EINVAL, "PD");
}

TEST(InPlace, APoolsBuffersMoveInPlaceOnceItsRegionIsAdded) {
  const Joined ends;
  std::string exposed = "....";
  const BufferPool pool(ends.near.pd(), 2, 64);
  const OwnedSlice buffer = pool.take();
  ends.far.send("pool");
  EXPECT_EQ(ends.near.recv_into(buffer, patience), 4U);
  ends.near.add_region(pool.region());
  const PostSpy spy(ends.near);
  ends.near.write(buffer.slice(0, 4), ends.far.expose(exposed), patience);
  EXPECT_TRUE(PostSpy::were_in(buffer.bytes()));
  EXPECT_EQ(exposed, "pool");
}

TEST(InPlace, APoolsBufferIsNotHandedOutUnderATransfer) {
  const Joined ends;
  const RemoteSlice remote = ends.far.expose_read_only("late");
  const BufferPool pool(ends.near.pd(), 1, 4);
  ends.near.add_region(pool.region());
  Operation reading = ends.near.start_read_into(pool.take(), remote);
  EXPECT_EQ(pool.available(), 0U);
  reading.cancel();
  ends.flush();
  EXPECT_EQ(pool.available(), 1U);
}

TEST(InPlace, ALongMessageLeavesFromItsRegion) {
  const Joined ends;
  const Message message = noise(mib);
  const MemoryRegion region = ends.near.register_read_only(message);
  const PostSpy spy(ends.near);
  Operation sending = ends.near.start_send(message);
  Operation receiving = ends.far.start_recv();
  EXPECT_TRUE(drive(receiving, sending).take() == message);
  EXPECT_TRUE(PostSpy::were_in(message));
}

TEST(InPlace, ExposedMemoryIsWithdrawnEvenUnderATransfer) {
  const Joined ends;
  std::string target = ".";
  std::string source = "a";
  const RemoteSlice own = ends.near.expose(source);
  const std::vector<char> offsets(5000);
  Operation writing = ends.near.start_write_many(source, ends.far.expose(target), offsets, 0, 1);
  ends.near.withdraw(own);
  writing.wait(patience);
  EXPECT_EQ(target, "a");
  EXPECT_THROW(ends.far.write("b", own, patience), Error);
}

TEST(InPlace, AMemfdStandsInForADmaBuf) {
  if (!on_soft_engine()) GTEST_SKIP() << "the kernel takes only a real dma-buf";
  const Joined ends;
  const int descriptor = ::memfd_create("gpu", MFD_CLOEXEC);
  ASSERT_EQ(::ftruncate(descriptor, 8192), 0);
  ASSERT_EQ(::pwrite(descriptor, "cache", 5, 100), 5);
  const MemoryRegion region = ends.near.register_memory(DmaBuf{descriptor, 100, 5});
  const RemoteSlice remote = ends.far.expose(DmaBuf{descriptor, 4100});
  EXPECT_EQ(remote.size, 8192U - 4100);
  EXPECT_ERROR(ends.far.expose(DmaBuf{descriptor, 8000, 193}), ERANGE, "has 8192");
  EXPECT_ERROR(ends.far.expose(DmaBuf{descriptor, 8192}), ERANGE);
  ::close(descriptor);
  EXPECT_ERROR(ends.near.register_memory(DmaBuf{-1}), EBADF, "descriptor -1");

  ends.near.write_many(region, remote, {1, 0}, {0, 4}, {4, 1}, {}, patience);
  EXPECT_EQ(ends.near.read(remote.slice(0, 5), patience).text(), "achec");
  EXPECT_ERROR(ends.near.send(region), EINVAL, "CPU");
  EXPECT_ERROR(ends.near.recv_into(region), EINVAL, "CPU");
}

TEST(InPlace, AReadIntoAReadOnlyRegionIsRefusedAndMovesNothing) {
  const Joined ends;
  const std::string weights = "weights";
  const RemoteSlice remote = ends.far.expose_read_only(weights);
  std::string room = ".......";
  const std::string fixed = room;
  std::vector regions{ends.near.register_read_only(fixed)};
  if (on_soft_engine()) {
    const int descriptor = ::memfd_create("gpu", MFD_CLOEXEC);
    ASSERT_EQ(::ftruncate(descriptor, 7), 0);
    regions.push_back(ends.near.register_read_only(DmaBuf{descriptor}));
    ::close(descriptor);
  }
  for (const MemoryRegion& region : regions) {
    EXPECT_ERROR(ends.near.read_into(region, remote, patience), EINVAL, "read-only");
    EXPECT_ERROR(ends.near.read_many(region, remote, 0, 0, 7, {}, patience), EINVAL, "read-only");
    EXPECT_ERROR(ends.near.read_many({{room, remote}, {region, remote}}, "notice", patience), EINVAL,
                 "read-only");
  }
  EXPECT_EQ(room, fixed);
  ends.near.send("still up", patience);
  EXPECT_EQ(ends.far.recv(patience).text(), "still up");
}

}  // namespace
}  // namespace verbsmith::test
