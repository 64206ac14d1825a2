#include "rules/rules.hpp"

#include <gmock/gmock.h>

#include <utility>

namespace verbsmith::rules {
namespace {

template <typename... Words>
auto mentions(Words... words) {
  return testing::Optional(testing::AllOf(testing::HasSubstr(words)...));
}

constexpr auto allowed = std::nullopt;
constexpr int to_init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr int uc_to_rtr = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
constexpr int rc_to_rtr = uc_to_rtr | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int uc_to_rts = IBV_QP_STATE | IBV_QP_SQ_PSN;
constexpr int rc_to_rts =
    uc_to_rts | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

constexpr ibv_device_attr device{.max_qp_wr = 100,
                                 .max_sge = 4,
                                 .max_cqe = 1000,
                                 .max_qp_rd_atom = 16,
                                 .max_qp_init_rd_atom = 8,
                                 .max_srq_wr = 200,
                                 .max_srq_sge = 2,
                                 .phys_port_cnt = 1};
constexpr ibv_port_attr roce{
    .max_mtu = IBV_MTU_1024, .gid_tbl_len = 4, .pkey_tbl_len = 1, .link_layer = IBV_LINK_LAYER_ETHERNET};

TEST(Transitions, EachTypeNeedsExactlyTheAttributesOfItsManualPage) {
  const struct {
    ibv_qp_type type;
    int masks[3];
  } ways_up[] = {
      {IBV_QPT_RC, {to_init, rc_to_rtr, rc_to_rts}},
      {IBV_QPT_UC, {to_init, uc_to_rtr, uc_to_rts}},
      {IBV_QPT_UD, {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN}},
      {IBV_QPT_RAW_PACKET, {IBV_QP_PORT, 0, 0}},
      {IBV_QPT_XRC_SEND, {to_init, uc_to_rtr, rc_to_rts}},
      {IBV_QPT_XRC_RECV, {to_init, rc_to_rtr, uc_to_rts | IBV_QP_TIMEOUT}},
  };
  for (const auto& [type, masks] : ways_up) {
    for (int step = 0; step < 3; ++step) {
      SCOPED_TRACE(testing::Message() << qp_type_name(type) << ", step " << step);
      const auto from = static_cast<ibv_qp_state>(step);
      const auto to = static_cast<ibv_qp_state>(step + 1);
      EXPECT_EQ(qp_transition_problem(type, from, to, masks[step]), allowed);
      for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
        if ((masks[step] & bit) == 0) continue;
        EXPECT_THAT(qp_transition_problem(type, from, to, masks[step] & ~bit), mentions("also needs"));
      }
    }
  }
}

TEST(Transitions, XrcTakesTheMasksOfRc) {
  for (const ibv_qp_type type : {IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV}) {
    EXPECT_EQ(qp_transition_problem(type, IBV_QPS_INIT, IBV_QPS_RTR, rc_to_rtr), allowed);
    EXPECT_EQ(qp_transition_problem(type, IBV_QPS_RTR, IBV_QPS_RTS, rc_to_rts), allowed);
  }
}

TEST(Transitions, OnlyTheEdgesOfTheStateMachineExist) {
  const std::string next[] = {"RESET INIT",        "RESET INIT RTR ERR", "RESET RTS ERR", "RESET RTS SQD ERR",
                              "RESET RTS SQD ERR", "RESET RTS ERR",      "RESET ERR"};
  for (int from = IBV_QPS_RESET; from <= IBV_QPS_ERR; ++from) {
    std::string found;
    for (int to = IBV_QPS_RESET; to <= IBV_QPS_UNKNOWN; ++to) {
      const auto state = static_cast<ibv_qp_state>(to);
      const Problem problem =
          qp_transition_problem(IBV_QPT_UD, static_cast<ibv_qp_state>(from), state, IBV_QP_STATE);
      if (problem && problem->find("cannot move") != std::string::npos) continue;
      found += std::string(found.empty() ? "" : " ") + qp_state_name(state);
    }
    EXPECT_EQ(found, next[from]);
  }
}

TEST(Transitions, FaultsNameTheStatesAndTheAttributes) {
  EXPECT_EQ(qp_transition_problem(IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_RTS, IBV_QP_STATE),
            "a QP cannot move from RESET to RTS; from RESET it can move to INIT or RESET");
  EXPECT_EQ(qp_transition_problem(IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT,
                                  IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY),
            "to move this RC QP from RESET to INIT, the attribute mask also needs IBV_QP_ACCESS_FLAGS, and "
            "must not have IBV_QP_QKEY");
  EXPECT_THAT(qp_transition_problem(IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_ERR, IBV_QP_RATE_LIMIT | 1 << 30),
              mentions("IBV_QP_RATE_LIMIT", "unknown bit 0x40000000"));
}

TEST(Attributes, ValuesOutOfRangeAreNamedWithTheirLimit) {
  const ibv_qp_attr attributes{.path_mtu = IBV_MTU_4096,
                               .ah_attr = {.port_num = 1},
                               .pkey_index = 1,
                               .max_rd_atomic = 9,
                               .max_dest_rd_atomic = 17,
                               .port_num = 2,
                               .timeout = 32};
  const auto problem = [&](int mask) { return qp_attribute_problem(attributes, mask, device, roce); };
  EXPECT_EQ(problem(IBV_QP_STATE), allowed);
  EXPECT_THAT(problem(IBV_QP_PATH_MTU), mentions("path_mtu is 4096", "1024"));
  EXPECT_THAT(problem(IBV_QP_AV), mentions("ah_attr", "RoCE needs a global route"));
  EXPECT_THAT(problem(IBV_QP_ALT_PATH), mentions("alt_ah_attr", "port_num is 0"));
  EXPECT_THAT(problem(IBV_QP_PKEY_INDEX), mentions("pkey_index is 1", "index 0"));
  EXPECT_THAT(problem(IBV_QP_MAX_QP_RD_ATOMIC), mentions("max_rd_atomic is 9", "max_qp_init_rd_atom of 8"));
  EXPECT_THAT(problem(IBV_QP_MAX_DEST_RD_ATOMIC), mentions("is 17", "max_qp_rd_atom of 16"));
  EXPECT_THAT(problem(IBV_QP_STATE | IBV_QP_PORT), mentions("port_num is 2", "only port 1"));
  EXPECT_THAT(problem(IBV_QP_TIMEOUT), mentions("timeout is 32"));
  EXPECT_THAT(qp_attribute_problem({}, IBV_QP_PATH_MTU, device, roce), mentions("path_mtu is 0"));
}

TEST(Attributes, ValuesThatDriversCutToSizeAreAllowed) {
  const ibv_qp_attr attributes{
      .rq_psn = ~0U, .sq_psn = ~0U, .min_rnr_timer = 255, .retry_cnt = 255, .rnr_retry = 255};
  constexpr int mask =
      IBV_QP_RQ_PSN | IBV_QP_SQ_PSN | IBV_QP_MIN_RNR_TIMER | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
  EXPECT_EQ(qp_attribute_problem(attributes, mask, device, roce), allowed);
}

TEST(Addresses, OnlyInfinibandDoesWithoutAGlobalRoute) {
  ibv_port_attr infiniband{.link_layer = IBV_LINK_LAYER_INFINIBAND};
  EXPECT_EQ(address_problem({.dlid = 1, .port_num = 1}, device, infiniband), allowed);
  infiniband.flags = IBV_QPF_GRH_REQUIRED;
  EXPECT_THAT(address_problem({.dlid = 1, .port_num = 1}, device, infiniband), mentions("global route"));
  EXPECT_EQ(address_problem({.grh = {.sgid_index = 3}, .is_global = 1, .port_num = 1}, device, roce),
            allowed);
  EXPECT_THAT(address_problem({.grh = {.sgid_index = 4}, .is_global = 1, .port_num = 1}, device, roce),
              mentions("sgid_index is 4", "index 3"));
}

TEST(Access, RemoteChangesNeedLocalWrite) {
  EXPECT_EQ(mr_access_problem(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING | 1U << 29), allowed);
  EXPECT_EQ(mr_access_problem(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE), allowed);
  EXPECT_THAT(mr_access_problem(IBV_ACCESS_REMOTE_WRITE), mentions("REMOTE_WRITE", "LOCAL_WRITE"));
  EXPECT_THAT(mr_access_problem(IBV_ACCESS_REMOTE_ATOMIC), mentions("REMOTE_ATOMIC", "LOCAL_WRITE"));
  EXPECT_THAT(mr_access_problem(1U << 15), mentions("0x8000"));
}

TEST(Capacities, TheLimitIsAllowedAndOneMoreIsNot) {
  EXPECT_EQ(cq_size_problem(1000, device), allowed);
  EXPECT_THAT(cq_size_problem(1001, device), mentions("1001", "max_cqe of 1000"));
  EXPECT_THAT(cq_size_problem(0, device), mentions("at least 1"));
  EXPECT_EQ(qp_capacity_problem({100, 100, 4, 4}, true, device), allowed);
  EXPECT_THAT(qp_capacity_problem({~0U, 1, 1, 1}, true, device),
              mentions("max_send_wr is 4294967295", "100"));
  EXPECT_THAT(qp_capacity_problem({1, 101, 1, 1}, true, device), mentions("max_recv_wr"));
  EXPECT_THAT(qp_capacity_problem({1, 1, 5, 1}, true, device), mentions("max_send_sge"));
  EXPECT_THAT(qp_capacity_problem({1, 1, 1, 5}, true, device), mentions("max_recv_sge"));
  EXPECT_EQ(qp_capacity_problem({1, 101, 1, 5}, false, device), allowed);
  EXPECT_EQ(srq_capacity_problem({200, 2}, device), allowed);
  EXPECT_THAT(srq_capacity_problem({201, 2}, device), mentions("max_srq_wr"));
  EXPECT_THAT(srq_capacity_problem({200, 3}, device), mentions("max_srq_sge"));
}

TEST(Opcodes, FollowTheTableOfPostSend) {
  EXPECT_TRUE(supports_opcode(IBV_QPT_XRC_SEND, IBV_WR_RDMA_READ));
  EXPECT_TRUE(supports_opcode(IBV_QPT_UC, IBV_WR_RDMA_WRITE));
  EXPECT_TRUE(supports_opcode(IBV_QPT_RAW_PACKET, IBV_WR_TSO));
  EXPECT_FALSE(supports_opcode(IBV_QPT_UC, IBV_WR_RDMA_READ));
  EXPECT_FALSE(supports_opcode(IBV_QPT_UD, IBV_WR_RDMA_WRITE));
  EXPECT_FALSE(supports_opcode(IBV_QPT_RAW_PACKET, IBV_WR_SEND_WITH_IMM));
  EXPECT_FALSE(supports_opcode(IBV_QPT_XRC_RECV, IBV_WR_SEND));
  EXPECT_FALSE(supports_opcode(IBV_QPT_RC, IBV_WR_TSO));
}

TEST(Timers, CodesStandForTheWaitsOfTheSpecification) {
  const std::pair<std::uint8_t, std::int64_t> microseconds[] = {{0, 655'360},  {1, 10}, {2, 20},   {3, 30},
                                                                {4, 40},       {5, 60}, {12, 640}, {13, 960},
                                                                {31, 491'520}, {33, 10}};
  for (const auto& [code, wait] : microseconds) EXPECT_EQ(rnr_delay_ns(code), wait * 1000) << int{code};
  EXPECT_EQ(ack_timeout_ns(14), 67'108'864);
}

}  // namespace
}  // namespace verbsmith::rules
