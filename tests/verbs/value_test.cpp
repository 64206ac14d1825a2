// The library's value types, and the mistakes that its types keep from compiling.
#include <sstream>

#include "support/fixture.hpp"

namespace verbsmith::test {
namespace {

// Each misuse stands beside the right use, so that neither check can pass by a slip of the pen.
template <typename Left, typename Right>
constexpr bool combine = requires(Left left, Right right) { left | right; };
static_assert(combine<Access, Access> && !combine<Access, SendFlags> && !combine<Access, int>);
static_assert(!combine<QpState, QpState>);

template <typename Flags>
constexpr bool allocates_with = requires(ProtectionDomain pd, Flags flags) { pd.allocate(8, flags); };
static_assert(allocates_with<Access> && !allocates_with<int> && !allocates_with<SendFlags>);

template <typename Region>
constexpr bool slices = requires { std::declval<Region>().slice(0, 8); };
static_assert(slices<MemoryRegion&> && !slices<MemoryRegion>, "a temporary region would be gone");

template <typename Route>
constexpr bool addresses = requires { std::declval<Route>().to(1); };
static_assert(addresses<AddressHandle&> && !addresses<AddressHandle>);

template <typename Local, typename Remote>
constexpr bool writes = requires(QueuePair qp, Local local, Remote remote) { qp.post_write(local, remote); };
static_assert(writes<Slice, RemoteSlice> && !writes<RemoteSlice, Slice> && !writes<Slice, Slice>);
static_assert(writes<std::span<std::byte>, RemoteSlice>, "inline");

template <typename Local>
constexpr bool reads_into = requires(QueuePair qp, Local local) { qp.post_read(local, RemoteSlice()); };
static_assert(reads_into<Slice> && !reads_into<std::span<std::byte>>, "memory must be registered");

template <typename Options>
constexpr bool reads_with = requires(QueuePair qp, Options options) { qp.post_read(Slice(), {}, options); };
static_assert(reads_with<PostOptions> && !reads_with<SendOptions>, "a read has no immediate data");

template <typename Token>
constexpr bool cancels = requires { Wait().cancelled_by(std::declval<Token>()); };
static_assert(cancels<Cancellation&> && !cancels<Cancellation>);

static_assert(std::convertible_to<std::chrono::seconds, Wait> && !std::convertible_to<int, Wait>);
static_assert(!std::convertible_to<Status, int>, "a status is not an errno");
static_assert(!std::movable<Batch> && !std::movable<CompletionRange>, "each holds a device's lock");
static_assert(std::convertible_to<ExtendedCompletionQueue, CompletionQueue> &&
              !std::convertible_to<CompletionQueue, ExtendedCompletionQueue>);
static_assert(!std::convertible_to<ibv_qp*, QueuePair>, "a raw pointer is borrowed or adopted");
static_assert(std::ranges::input_range<CompletionRange>);
static_assert(std::is_nothrow_copy_constructible_v<CompletionError>);

TEST(Slice, IsCheckedWithoutOverflow) {
  const MemoryRegion region = Context::open().create_pd().allocate(100);
  EXPECT_EQ(region.slice().size(), 100U);
  EXPECT_EQ(region.slice(100).size(), 0U);
  EXPECT_EQ(region.slice(10, 20).slice(5).address(), region.iova() + 15);
  EXPECT_EQ(region.remote().slice(10).slice(5, 5), (RemoteSlice{region.iova() + 15, 5, region.rkey()}));

  EXPECT_ERROR(region.slice(90, 11), ERANGE, "11 bytes", "offset 90", "100");
  EXPECT_ERROR(region.slice(101), ERANGE, "offset 101");
  EXPECT_ERROR(region.slice(2, SIZE_MAX), ERANGE);
  EXPECT_ERROR(region.slice(SIZE_MAX, 2), ERANGE);
  EXPECT_ERROR(region.slice(0, (1ULL << 32) + 1), ERANGE);
  EXPECT_ERROR(region.slice(10, 20).slice(1, 20), ERANGE);
  EXPECT_ERROR(region.remote().slice(1, UINT64_MAX), ERANGE);
}

TEST(Slice, OfAHugeRegionIsNeverCutShort) {
  ibv_mr huge{.addr = &huge, .length = 5ULL << 30};
  const MemoryRegion region = MemoryRegion::borrow(&huge);
  EXPECT_ERROR(region.slice(), ERANGE, "4 GiB");
  EXPECT_EQ(region.slice(4ULL << 30).size(), 1U << 30);
}

TEST(Bytes, ARemoteSliceIsBigEndianAndMayBePadded) {
  const RemoteSlice slice{0x0102030405060708, 9, 0x0a0b0c0d};
  const std::uint8_t expected[24] = {1, 2, 3, 4, 5, 6, 7, 8, 0, 0, 0, 0, 0, 0, 0, 9, 10, 11, 12, 13};
  const auto padded = std::as_bytes(std::span(expected));
  EXPECT_TRUE(std::ranges::equal(slice.to_bytes(), padded.first(20)));
  EXPECT_EQ(RemoteSlice::from_bytes(padded), slice);
  EXPECT_ERROR(RemoteSlice::from_bytes(padded.first(19)), EINVAL, "20", "19");
}

TEST(Bytes, AQpAddressComesBackAndGarbageIsRefused) {
  const QpAddress address{Gid::parse("2001:db8::7"), 0x123456, 0xabcdef, 0x1234, Mtu::bytes_4096};
  EXPECT_EQ(QpAddress::from_bytes(address.to_bytes()), address);
  EXPECT_ERROR(QpAddress::from_bytes(QpAddress::Bytes{}), EINVAL, "MTU");
  EXPECT_ERROR(QpAddress::from_bytes({}), EINVAL, "27");
}

TEST(Gid, ReadsAndWritesBothNotations) {
  EXPECT_EQ(to_string(Gid::parse("192.0.2.1")), "::ffff:192.0.2.1");
  EXPECT_EQ(to_string(Gid::parse("fe80:0000:0000:0000:0000:0000:0000:0001")), "fe80::1");
  EXPECT_TRUE(Gid::parse("fe80::1").is_link_local());
  EXPECT_TRUE(Gid::parse("239.1.2.3").is_multicast() && Gid::parse("ff0e::1").is_multicast());
  EXPECT_FALSE(Gid::parse("::1").is_ipv4() || Gid::parse("192.0.2.1").is_multicast());
  EXPECT_ERROR(Gid::parse("eth0"), EINVAL, "'eth0'");
}

TEST(Names, DeriveFromTheListOfMembers) {
  EXPECT_EQ(to_string(QpState::rts), "rts");
  EXPECT_EQ(to_string(QpState{42}), "42");
  EXPECT_EQ(to_string(Access::none), "none");
  EXPECT_EQ(to_string(Access::remote_read | Access::local_write | Access{0x8000}),
            "local_write | remote_read | 0x8000");
  EXPECT_EQ((std::ostringstream() << Status::flushed).str(), "flushed");
  EXPECT_EQ(members(Access{}).front().c_name, "IBV_ACCESS_LOCAL_WRITE");
}

TEST(Names, EveryFailedStatusHasAMeaningAndCauses) {
  for (const EnumMember& member : members(Status{}).subspan(1)) {
    const auto status = static_cast<Status>(member.value);
    EXPECT_NE(meaning(status), meaning(Status{1000})) << member.name;
    EXPECT_FALSE(likely_causes(status).empty()) << member.name;
  }
}

TEST(FlowSpec, IsInNetworkOrderWithTheValueUnderItsMask) {
  const ibv_flow_spec ipv4 = FlowSpec(Ipv4Spec{.src = {0xc0000207, 0xffffff00}}).native();
  EXPECT_EQ(ipv4.hdr.type, IBV_FLOW_SPEC_IPV4);
  EXPECT_EQ(ipv4.hdr.size, sizeof(ibv_flow_spec_ipv4));
  EXPECT_EQ(ipv4.ipv4.val.src_ip, htobe32(0xc0000200));
  EXPECT_EQ(ipv4.ipv4.mask.src_ip, htobe32(0xffffff00));
  EXPECT_EQ(ipv4.ipv4.mask.dst_ip, 0U);
  EXPECT_EQ(FlowSpec(Ipv4Spec{.ttl = 3}).native().hdr.type, IBV_FLOW_SPEC_IPV4_EXT);

  const ibv_flow_spec tcp = FlowSpec(TcpSpec{.dst_port = 80}).inner().native();
  EXPECT_EQ(static_cast<int>(tcp.hdr.type), IBV_FLOW_SPEC_TCP | IBV_FLOW_SPEC_INNER);
  EXPECT_EQ(tcp.tcp_udp.val.dst_port, htobe16(80));
  EXPECT_EQ(tcp.tcp_udp.mask.dst_port, 0xffff);
}

}  // namespace
}  // namespace verbsmith::test
