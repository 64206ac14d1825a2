// The functions of libibverbs that need no device: names and rates.

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <span>

#include "preload/export.hpp"

namespace {

// Programs print these texts and scripts match them, so they are the real libraries' to the letter.

constexpr std::array node_types{"unknown",           "InfiniBand channel adapter",
                                "InfiniBand switch", "InfiniBand router",
                                "iWARP NIC",         "usNIC",
                                "usNIC UDP",         "unspecified"};

constexpr std::array port_states{"no state change (NOP)", "down", "init", "armed", "active", "active defer"};

constexpr std::array async_events{"CQ error",
                                  "local work queue catastrophic error",
                                  "invalid request local work queue error",
                                  "local access violation work queue error",
                                  "communication established",
                                  "send queue drained",
                                  "path migrated",
                                  "path migration request error",
                                  "local catastrophic error",
                                  "port active",
                                  "port error",
                                  "LID change",
                                  "P_Key change",
                                  "SM change",
                                  "SRQ catastrophic error",
                                  "SRQ limit reached",
                                  "last WQE reached",
                                  "client reregistration",
                                  "GID table change",
                                  "WQ fatal",
                                  "Device link speed change"};

constexpr std::array completion_statuses{"success",
                                         "local length error",
                                         "local QP operation error",
                                         "local EE context operation error",
                                         "local protection error",
                                         "Work Request Flushed Error",
                                         "memory management operation error",
                                         "bad response error",
                                         "local access error",
                                         "remote invalid request error",
                                         "remote access error",
                                         "remote operation error",
                                         "transport retry counter exceeded",
                                         "RNR retry counter exceeded",
                                         "local RDD violation error",
                                         "remote invalid RD request",
                                         "aborted error",
                                         "invalid EE context number",
                                         "invalid EE context state",
                                         "fatal error",
                                         "response timeout error",
                                         "general error",
                                         "TM error",
                                         "TM software rendezvous"};

const char* name_of(std::span<const char* const> names, unsigned value) {
  return value < names.size() ? names[value] : "unknown";
}

constexpr int none = -1;

struct Rate {
  int code;
  int multiple;  ///< of 2.5 Gb/s
  int mbps;      ///< the signalling rate
};

constexpr std::array<Rate, 23> rates{{
    {IBV_RATE_2_5_GBPS, 1, 2500},      {IBV_RATE_5_GBPS, 2, 5000},         {IBV_RATE_10_GBPS, 4, 10000},
    {IBV_RATE_14_GBPS, none, 14062},   {IBV_RATE_20_GBPS, 8, 20000},       {IBV_RATE_25_GBPS, none, 25781},
    {IBV_RATE_28_GBPS, 11, 28125},     {IBV_RATE_30_GBPS, 12, 30000},      {IBV_RATE_40_GBPS, 16, 40000},
    {IBV_RATE_50_GBPS, 20, 53125},     {IBV_RATE_56_GBPS, none, 56250},    {IBV_RATE_60_GBPS, 24, 60000},
    {IBV_RATE_80_GBPS, 32, 80000},     {IBV_RATE_100_GBPS, none, 103125},  {IBV_RATE_112_GBPS, none, 112500},
    {IBV_RATE_120_GBPS, 48, 120000},   {IBV_RATE_168_GBPS, none, 168750},  {IBV_RATE_200_GBPS, none, 206250},
    {IBV_RATE_300_GBPS, none, 309375}, {IBV_RATE_400_GBPS, 160, 425000},   {IBV_RATE_600_GBPS, 240, 637500},
    {IBV_RATE_800_GBPS, 320, 850000},  {IBV_RATE_1200_GBPS, 480, 1275000},
}};

Rate find_rate(int Rate::* field, int value) {
  const auto* rate = std::ranges::find(rates, value, field);
  return value != none && rate != rates.end() ? *rate : Rate{IBV_RATE_MAX, none, none};
}

}  // namespace

const char* ibv_node_type_str(ibv_node_type type) { return name_of(node_types, type); }
const char* ibv_port_state_str(ibv_port_state state) { return name_of(port_states, state); }
const char* ibv_event_type_str(ibv_event_type event) { return name_of(async_events, event); }
const char* ibv_wc_status_str(ibv_wc_status status) { return name_of(completion_statuses, status); }

int ibv_rate_to_mult(ibv_rate rate) { return find_rate(&Rate::code, rate).multiple; }
int ibv_rate_to_mbps(ibv_rate rate) { return find_rate(&Rate::code, rate).mbps; }
ibv_rate mult_to_ibv_rate(int multiple) { return ibv_rate(find_rate(&Rate::multiple, multiple).code); }
ibv_rate mbps_to_ibv_rate(int mbps) { return ibv_rate(find_rate(&Rate::mbps, mbps).code); }

VERBSMITH_VERSION(ibv_node_type_str, "IBVERBS_1.1")
VERBSMITH_VERSION(ibv_port_state_str, "IBVERBS_1.1")
VERBSMITH_VERSION(ibv_event_type_str, "IBVERBS_1.1")
VERBSMITH_VERSION(ibv_wc_status_str, "IBVERBS_1.1")
VERBSMITH_VERSION(ibv_rate_to_mult, "IBVERBS_1.0")
VERBSMITH_VERSION(ibv_rate_to_mbps, "IBVERBS_1.1")
VERBSMITH_VERSION(mult_to_ibv_rate, "IBVERBS_1.0")
VERBSMITH_VERSION(mbps_to_ibv_rate, "IBVERBS_1.1")
