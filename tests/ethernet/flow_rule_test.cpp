#include "soft/wire/ethernet/flow_rule.hpp"

#include <endian.h>
#include <gtest/gtest.h>

#include "ethernet/frames.hpp"
#include "soft/refusal.hpp"

namespace verbsmith::soft {
namespace {

using namespace frames;

template <typename... Specs>
FlowRule rule(ibv_flow_attr attributes, Specs... specs) {
  attributes.num_of_specs = sizeof...(specs);
  Bytes packed;
  append(packed, std::as_bytes(std::span(&attributes, 1)));
  ((specs.size = specs.size != 0 ? specs.size : sizeof specs,
    append(packed, std::as_bytes(std::span(&specs, 1)))),
   ...);
  return parse_flow(*reinterpret_cast<const ibv_flow_attr*>(packed.data()));
}

template <typename... Specs>
int refusal(ibv_flow_attr attributes, Specs... specs) {
  try {
    rule(attributes, specs...);
  } catch (const Refusal& refused) {
    return refused.code;
  }
  return 0;
}

bool takes(const FlowRule& flow, const Shape& shape) { return matches(flow, parse_frame(frame(shape))); }

TEST(FlowRules, CompareOnlyTheBitsOfTheMask) {
  const FlowRule mac = rule({}, ibv_flow_spec_eth{.type = IBV_FLOW_SPEC_ETH,
                                                  .val = {.dst_mac = {2, 9, 9, 9, 9, 0x12}},
                                                  .mask = {.dst_mac = {0xff, 0, 0, 0, 0, 0x0f}}});
  EXPECT_TRUE(takes(mac, {.destination_mac = 0x020000000002}));
  EXPECT_FALSE(takes(mac, {.destination_mac = 0x020000000003}));

  const FlowRule subnet = rule({}, ibv_flow_spec_ipv4{.type = IBV_FLOW_SPEC_IPV4,
                                                      .val = {.dst_ip = htobe32(0xc0000200)},
                                                      .mask = {.dst_ip = htobe32(0xffffff00)}});
  EXPECT_TRUE(takes(subnet, {.vlans = {1, 2}, .destination_ip = 0xc00002ff}));
  EXPECT_FALSE(takes(subnet, {.destination_ip = 0xc0000301}));
}

TEST(FlowRules, ASpecificationNeedsItsLayerEvenWithAnEmptyMask) {
  EXPECT_FALSE(takes(rule({}, ibv_flow_spec_ipv4{.type = IBV_FLOW_SPEC_IPV4}), {.ipv6 = true}));
  EXPECT_FALSE(takes(rule({}, ibv_flow_spec_ipv6{.type = IBV_FLOW_SPEC_IPV6}), {}));
  EXPECT_FALSE(takes(rule({}, ibv_flow_spec_tcp_udp{.type = IBV_FLOW_SPEC_UDP}), {}));
  EXPECT_TRUE(takes(rule({}), {}));
}

TEST(FlowRules, AVlanRuleTakesOnlyTaggedFrames) {
  const FlowRule vlan =
      rule({}, ibv_flow_spec_eth{.type = IBV_FLOW_SPEC_ETH,
                                 .val = {.ether_type = htobe16(0x0800)},
                                 .mask = {.ether_type = 0xffff, .vlan_tag = htobe16(0x0fff)}});
  EXPECT_TRUE(takes(vlan, {.vlans = {0xa000}}));
  EXPECT_FALSE(takes(vlan, {.vlans = {1}}));
  EXPECT_FALSE(takes(vlan, {}));
}

TEST(FlowRules, EveryFieldOfTheIpHeadersCounts) {
  ibv_flow_spec_ipv4_ext ipv4{.type = IBV_FLOW_SPEC_IPV4_EXT,
                              .val = {htobe32(0xc0000201), htobe32(0xc0000202), tcp, 0x28, 64, 2},
                              .mask = {~0U, ~0U, 0xff, 0xff, 0xff, 7}};
  EXPECT_TRUE(takes(rule({}, ipv4), {}));
  ipv4.val.ttl = 63;
  EXPECT_FALSE(takes(rule({}, ipv4), {}));

  const ibv_flow_spec_ipv6 ipv6{.type = IBV_FLOW_SPEC_IPV6,
                                .val = {{0x20}, {0x20}, htobe32(0x12345), udp, 0x28, 64},
                                .mask = {{0xff}, {0xff}, ~0U, 0xff, 0xff, 0xff}};
  const ibv_flow_spec_tcp_udp port{
      .type = IBV_FLOW_SPEC_UDP, .val = {.dst_port = htobe16(53)}, .mask = {.dst_port = 0xffff}};
  EXPECT_TRUE(
      takes(rule({}, ipv6, port), {.ipv6 = true, .ip_options = 1, .protocol = udp, .destination_port = 53}));
  EXPECT_FALSE(takes(rule({}, ipv6, port), {.ipv6 = true, .protocol = udp, .source_port = 53}));
}

TEST(FlowRules, TheMulticastDefaultLeavesUnicast) {
  EXPECT_TRUE(takes(rule({.type = IBV_FLOW_ATTR_MC_DEFAULT}), {.destination_mac = 0x01005e000001}));
  EXPECT_FALSE(takes(rule({.type = IBV_FLOW_ATTR_MC_DEFAULT}), {}));
  EXPECT_TRUE(matches(rule({.type = IBV_FLOW_ATTR_SNIFFER}), parse_frame({})));
}

TEST(FlowRules, RefuseWhatIsWrongOrNotOffered) {
  EXPECT_EQ(refusal({}, ibv_flow_spec_gre{.type = IBV_FLOW_SPEC_GRE}), EOPNOTSUPP);
  EXPECT_EQ(refusal({.flags = IBV_FLOW_ATTR_FLAGS_EGRESS}), EOPNOTSUPP);
  EXPECT_EQ(refusal({}, ibv_flow_spec_eth{.type = IBV_FLOW_SPEC_ETH, .size = 8}), EINVAL);
  EXPECT_EQ(refusal({}, ibv_flow_spec_ipv4{.type = IBV_FLOW_SPEC_IPV4},
                    ibv_flow_spec_ipv6{.type = IBV_FLOW_SPEC_IPV6}),
            EINVAL);
  EXPECT_EQ(refusal({.comp_mask = 1}), EINVAL);
  EXPECT_EQ(refusal({.flags = 1}), EINVAL);
  EXPECT_EQ(refusal({.type = IBV_FLOW_ATTR_ALL_DEFAULT, .flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP}), EINVAL);
}

}  // namespace
}  // namespace verbsmith::soft
