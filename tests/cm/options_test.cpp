// Options may name just the members that differ, also under -Wextra.
#include "cm/peers.hpp"

#pragma GCC diagnostic error "-Wmissing-field-initializers"

namespace verbsmith::test {
namespace {

TEST(Options, WhatIsLeftOutHasItsDefault) {
  EXPECT_EQ(ConnectionParameters{.retry_count = 1}.rnr_retry_count, 7);
  EXPECT_FALSE(ConnectionOptions{.parameters = {.qp_num = 1}}.source);
  EXPECT_FALSE(ConnectionOptions{.source = own_address()}.pd);
  EXPECT_EQ(PeerOptions{.buffer_size = 4096}.max_message_size, 1U << 30);
  EXPECT_EQ(CmId::JoinOptions{.send_only = true}.user_context, nullptr);
  EXPECT_EQ(CmId::Transition{.mask = 1}.attributes.qp_state, IBV_QPS_RESET);
  EXPECT_EQ(ResolveOptions{.numeric = true}.family, AF_UNSPEC);
  EXPECT_EQ(AddressHints{.passive = true}.space, PortSpace::tcp);
  EXPECT_FALSE(AddressInfo{.passive = true}.destination);
  EXPECT_EQ(DatagramPeer{.qkey = 1}.qp_num, 0U);
  EXPECT_FALSE(CmEvent{.status = 1}.id);
}

}  // namespace
}  // namespace verbsmith::test
