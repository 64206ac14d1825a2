// The QP state machine of the InfiniBand specification, as Linux enforces it on user programs.
#include <array>
#include <bit>

#include "rules/rules.hpp"
#include "support/format.hpp"

namespace verbsmith::rules {
namespace {

using support::format;

/// The bits of `ibv_qp_attr_mask`, by position.
constexpr std::array<const char*, 26> attribute_names = {"STATE",
                                                         "CUR_STATE",
                                                         "EN_SQD_ASYNC_NOTIFY",
                                                         "ACCESS_FLAGS",
                                                         "PKEY_INDEX",
                                                         "PORT",
                                                         "QKEY",
                                                         "AV",
                                                         "PATH_MTU",
                                                         "TIMEOUT",
                                                         "RETRY_CNT",
                                                         "RNR_RETRY",
                                                         "RQ_PSN",
                                                         "MAX_QP_RD_ATOMIC",
                                                         "ALT_PATH",
                                                         "MIN_RNR_TIMER",
                                                         "SQ_PSN",
                                                         "MAX_DEST_RD_ATOMIC",
                                                         "PATH_MIG_STATE",
                                                         "CAP",
                                                         "DEST_QPN",
                                                         nullptr,
                                                         nullptr,
                                                         nullptr,
                                                         nullptr,
                                                         "RATE_LIMIT"};

constexpr unsigned path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
constexpr unsigned migration = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE;
constexpr unsigned reliable_requester = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr unsigned reliable_responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;

struct Attributes {
  unsigned required = 0;
  unsigned optional = 0;
};

/// One change of state. The XRC types are the two halves of RC, and use its column.
struct Transition {
  ibv_qp_state from;
  ibv_qp_state to;
  Attributes ud{};
  Attributes uc{};
  Attributes rc{};
  Attributes raw{};
};

constexpr unsigned datagram_setup = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
constexpr unsigned connected_setup = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr unsigned connected_receiving = IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX;
constexpr unsigned ud_sending = IBV_QP_CUR_STATE | IBV_QP_QKEY;
constexpr unsigned uc_sending = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | migration;
constexpr unsigned rc_sending = uc_sending | IBV_QP_MIN_RNR_TIMER;
constexpr unsigned uc_drained = IBV_QP_AV | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | migration;
constexpr unsigned rc_drained =
    uc_drained | IBV_QP_PORT | IBV_QP_TIMEOUT | reliable_requester | reliable_responder;
constexpr Attributes may_notify{0, IBV_QP_EN_SQD_ASYNC_NOTIFY};

/// Moves to RESET and to ERR take no attribute, and are not listed.
constexpr Transition transitions[] = {
    {.from = IBV_QPS_RESET,
     .to = IBV_QPS_INIT,
     .ud = {datagram_setup},
     .uc = {connected_setup},
     .rc = {connected_setup},
     .raw = {IBV_QP_PORT}},
    {.from = IBV_QPS_INIT,
     .to = IBV_QPS_INIT,
     .ud = {0, datagram_setup},
     .uc = {0, connected_setup},
     .rc = {0, connected_setup}},
    {.from = IBV_QPS_INIT,
     .to = IBV_QPS_RTR,
     .ud = {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
     .uc = {path, connected_receiving},
     .rc = {path | reliable_responder, connected_receiving}},
    {.from = IBV_QPS_RTR,
     .to = IBV_QPS_RTS,
     .ud = {IBV_QP_SQ_PSN, ud_sending},
     .uc = {IBV_QP_SQ_PSN, uc_sending},
     .rc = {IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | reliable_requester, rc_sending},
     .raw = {0, IBV_QP_RATE_LIMIT}},
    {.from = IBV_QPS_RTS,
     .to = IBV_QPS_RTS,
     .ud = {0, ud_sending},
     .uc = {0, uc_sending},
     .rc = {0, rc_sending},
     .raw = {0, IBV_QP_RATE_LIMIT}},
    {.from = IBV_QPS_RTS, .to = IBV_QPS_SQD, .ud = may_notify, .uc = may_notify, .rc = may_notify},
    {.from = IBV_QPS_SQD,
     .to = IBV_QPS_RTS,
     .ud = {0, ud_sending},
     .uc = {0, uc_sending},
     .rc = {0, rc_sending}},
    {.from = IBV_QPS_SQD,
     .to = IBV_QPS_SQD,
     .ud = {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
     .uc = {0, uc_drained},
     .rc = {0, rc_drained}},
    {.from = IBV_QPS_SQE,
     .to = IBV_QPS_RTS,
     .ud = {0, ud_sending},
     .uc = {0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS}},
};

/// Linux drops the attributes of the half that an XRC QP lacks, so one RC routine can connect both types.
unsigned ignored_attributes(ibv_qp_type type) {
  if (type == IBV_QPT_XRC_SEND) return reliable_responder;
  return type == IBV_QPT_XRC_RECV ? reliable_requester : 0;
}

/// Empty if there is no such change of state.
std::optional<Attributes> attributes_for(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return Attributes{};
  for (const Transition& transition : transitions) {
    if (transition.from != from || transition.to != to) continue;
    switch (type) {
      case IBV_QPT_UD: return transition.ud;
      case IBV_QPT_UC: return transition.uc;
      case IBV_QPT_RAW_PACKET: return transition.raw;
      default: return Attributes{transition.rc.required & ~ignored_attributes(type), transition.rc.optional};
    }
  }
  return std::nullopt;
}

std::string attribute_list(unsigned mask) {
  std::string list;
  for (; mask != 0; mask &= mask - 1) {
    const unsigned position = std::countr_zero(mask);
    const char* name = position < attribute_names.size() ? attribute_names[position] : nullptr;
    if (!list.empty()) list += ", ";
    list += name != nullptr ? format("IBV_QP_{}", name) : format("the unknown bit {:#x}", 1U << position);
  }
  return list;
}

std::string next_states(ibv_qp_type type, ibv_qp_state from) {
  std::string list;
  for (const ibv_qp_state to :
       {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_ERR, IBV_QPS_RESET}) {
    if (!attributes_for(type, from, to)) continue;
    if (!list.empty()) list += to == IBV_QPS_RESET ? " or " : ", ";
    list += qp_state_name(to);
  }
  return list;
}

}  // namespace

const char* qp_state_name(ibv_qp_state state) noexcept {
  constexpr std::array names = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  const auto index = static_cast<unsigned>(state);
  return index < names.size() ? names[index] : "unknown";
}

const char* qp_type_name(ibv_qp_type type) noexcept {
  switch (type) {
    case IBV_QPT_RC: return "RC";
    case IBV_QPT_UC: return "UC";
    case IBV_QPT_UD: return "UD";
    case IBV_QPT_RAW_PACKET: return "RAW_PACKET";
    case IBV_QPT_XRC_SEND: return "XRC_SEND";
    case IBV_QPT_XRC_RECV: return "XRC_RECV";
    case IBV_QPT_DRIVER: return "DRIVER";
  }
  return "unknown";
}

int required_attributes(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) noexcept {
  const std::optional<Attributes> attributes = attributes_for(type, from, to);
  return attributes ? static_cast<int>(attributes->required | IBV_QP_STATE) : 0;
}

Problem qp_transition_problem(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, int mask) {
  const std::optional<Attributes> attributes = attributes_for(type, from, to);
  if (!attributes) {
    return format("a QP cannot move from {} to {}; from {} it can move to {}", qp_state_name(from),
                  qp_state_name(to), qp_state_name(from), next_states(type, from));
  }
  if (type == IBV_QPT_DRIVER) return std::nullopt;  // Its attributes are the vendor's affair.

  const unsigned given = static_cast<unsigned>(mask) & ~(ignored_attributes(type) | IBV_QP_STATE);
  const unsigned missing = attributes->required & ~given;
  const unsigned forbidden = given & ~(attributes->required | attributes->optional);
  if (missing == 0 && forbidden == 0) return std::nullopt;

  std::string problem = format("to move this {} QP from {} to {}, the attribute mask", qp_type_name(type),
                               qp_state_name(from), qp_state_name(to));
  if (missing != 0) problem += " also needs " + attribute_list(missing);
  if (missing != 0 && forbidden != 0) problem += ", and";
  if (forbidden != 0) problem += " must not have " + attribute_list(forbidden);
  return problem;
}

}  // namespace verbsmith::rules
