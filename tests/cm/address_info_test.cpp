// The connection manager's name services.
#include "cm/peers.hpp"
#include "support/errors.hpp"

namespace verbsmith::test {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

/// With an older librdmacm or kernel, the call must say so.
bool resolves_on_ids() {
  return supported([] { CmId::create().resolve_addrinfo(own_host(), "1", {}, patience); });
}

TEST(AddressInfo, ComesAsAnEventAndIsTakenOnce) {
  REQUIRE_FEATURE(resolves_on_ids());
  const CmChannel channel = CmChannel::create();
  const CmId id = channel.create_id(PortSpace::udp);
  EXPECT_ERROR(id.query_addrinfo(), ENOENT, "none has been resolved");
  id.resolve_addrinfo(own_host(), "7471", {.space = PortSpace::udp});
  const CmEvent event = channel.wait(patience);
  EXPECT_EQ(to_string(event.type), "addrinfo_resolved");
  EXPECT_EQ(to_native(event.type), 16);
  EXPECT_EQ(event.id, id);
  EXPECT_ERROR(id.resolve_addrinfo(own_host(), "1"), EBUSY, "yet to be queried");
  EXPECT_THAT(id.query_addrinfo(),
              ElementsAre(FieldsAre(testing::_, own_address(7471), PortSpace::udp, false)));
  EXPECT_ERROR(id.query_addrinfo(), ENOENT);
}

TEST(AddressInfo, ASynchronousIdBindsToWhatItFound) {
  REQUIRE_FEATURE(resolves_on_ids());
  const CmId id = CmId::create();
  id.resolve_addrinfo(own_host(), "", {.passive = true}, patience);
  const AddressInfo found = id.query_addrinfo().at(0);
  EXPECT_THAT(found, FieldsAre(own_address(), SocketAddress(), PortSpace::tcp, true));
  id.bind(found.source);
  EXPECT_TRUE(id.has_device());
}

TEST(AddressInfo, AFailedLookUpLeavesNoEvent) {
  REQUIRE_FEATURE(resolves_on_ids());
  const CmChannel channel = CmChannel::create();
  const CmId id = channel.create_id();
  EXPECT_ERROR(id.resolve_addrinfo("no\033address", "1", {.numeric = true}), ENXIO, "'no\\x1baddress'");
  EXPECT_ERROR(id.resolve_addrinfo(own_host(), "65536"), EINVAL, "65535");
  EXPECT_ERROR(id.resolve_addrinfo(own_host(), "1", {.subnet_administrator = true}), EOPNOTSUPP, "no host");
  EXPECT_FALSE(channel.poll());
  id.resolve_addrinfo(own_host(), "1");
  EXPECT_EQ(channel.wait(patience).type, CmEventType::addrinfo_resolved);
}

TEST(AddressInfo, NeedsNoId) {
  EXPECT_EQ(get_addrinfo(own_host(), "7471").at(0).destination, own_address(7471));
  EXPECT_TRUE(get_addrinfo("", "7471", {.passive = true, .family = AF_INET}).at(0).source.is_wildcard());
  EXPECT_ERROR(get_addrinfo("name", "1", {.numeric = true}), ENXIO, "'name'");
  if (driver_name() != "soft") return;
  EXPECT_ERROR(get_addrinfo("", "storage", {.subnet_administrator = true}), EOPNOTSUPP,
               "subnet administrator");
}

}  // namespace
}  // namespace verbsmith::test
