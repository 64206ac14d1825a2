// What a queue pair is created, connected and modified with.
#pragma once

#include <cstdint>
#include <optional>

#include "verbsmith/address.hpp"
#include "verbsmith/completion_queue.hpp"
#include "verbsmith/shared_receive_queue.hpp"

namespace verbsmith {

struct QpCapacity {
  std::uint32_t max_send_wr = 64;
  std::uint32_t max_recv_wr = 64;
  std::uint32_t max_send_sge = 1;
  std::uint32_t max_recv_sge = 1;
  std::uint32_t max_inline_data = 0;

  [[nodiscard]] constexpr ibv_qp_cap native() const noexcept {
    return {max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data};
  }
};

struct QpOptions {
  QpType type = QpType::rc;
  /// Each CQ that is left empty is made for this QP, large enough for its queue.
  CompletionQueue send_cq{};
  CompletionQueue recv_cq{};
  SharedReceiveQueue srq{};
  QpCapacity capacity{};
  /// Every send has a completion, whatever its flags.
  bool signal_all = false;
  /// Any makes it an extended QP, which has `batch()`.
  Operations operations = Operations::none;
  QpFlags flags = QpFlags::none;
  std::uint16_t max_tso_header = 0;
  std::uint32_t source_qp_num = 0;  ///< with `QpFlags::source_qp_num`
  void* user_context = nullptr;
};

/// For `QueuePair::connect`. Timers are in the codes of ibv_modify_qp(3).
struct ConnectOptions {
  Source source{};
  /// What the peer may do, where a region allows it too. Atomics are left out on a device without them.
  Access access = Access::remote_write | Access::remote_read | Access::remote_atomic;
  std::optional<Mtu> mtu{};   ///< by default the smaller of the two ports'
  std::uint8_t timeout = 14;  ///< 67 ms for each attempt
  std::uint8_t retry_count = 7;
  std::uint8_t rnr_retry = 7;       ///< 7 means for ever
  std::uint8_t min_rnr_timer = 12;  ///< 0.64 ms
  /// Reads and atomics in flight each way; by default 16, or the device's limit if that is less.
  std::optional<std::uint8_t> max_rd_atomic{};
  std::uint16_t pkey_index = 0;
};

/// For `QueuePair::activate`.
struct ActivateOptions {
  std::uint8_t port = 1;
  std::uint32_t qkey = default_qkey;
  std::uint16_t pkey_index = 0;
};

/// X(type, name, field of ibv_qp_attr, bit of the mask)
#define VERBSMITH_QP_ATTRIBUTES(X)                                                   \
  X(QpState, state, qp_state, IBV_QP_STATE)                                          \
  X(QpState, current_state, cur_qp_state, IBV_QP_CUR_STATE)                          \
  X(std::uint8_t, port, port_num, IBV_QP_PORT)                                       \
  X(std::uint16_t, pkey_index, pkey_index, IBV_QP_PKEY_INDEX)                        \
  X(Access, access, qp_access_flags, IBV_QP_ACCESS_FLAGS)                            \
  X(std::uint32_t, qkey, qkey, IBV_QP_QKEY)                                          \
  X(ibv_ah_attr, route, ah_attr, IBV_QP_AV)                                          \
  X(Mtu, mtu, path_mtu, IBV_QP_PATH_MTU)                                             \
  X(std::uint32_t, dest_qp_num, dest_qp_num, IBV_QP_DEST_QPN)                        \
  X(std::uint32_t, rq_psn, rq_psn, IBV_QP_RQ_PSN)                                    \
  X(std::uint8_t, max_dest_rd_atomic, max_dest_rd_atomic, IBV_QP_MAX_DEST_RD_ATOMIC) \
  X(std::uint8_t, min_rnr_timer, min_rnr_timer, IBV_QP_MIN_RNR_TIMER)                \
  X(std::uint32_t, sq_psn, sq_psn, IBV_QP_SQ_PSN)                                    \
  X(std::uint8_t, timeout, timeout, IBV_QP_TIMEOUT)                                  \
  X(std::uint8_t, retry_count, retry_cnt, IBV_QP_RETRY_CNT)                          \
  X(std::uint8_t, rnr_retry, rnr_retry, IBV_QP_RNR_RETRY)                            \
  X(std::uint8_t, max_rd_atomic, max_rd_atomic, IBV_QP_MAX_QP_RD_ATOMIC)             \
  X(bool, notify_when_drained, en_sqd_async_notify, IBV_QP_EN_SQD_ASYNC_NOTIFY)      \
  X(MigrationState, migration_state, path_mig_state, IBV_QP_PATH_MIG_STATE)          \
  X(std::uint32_t, rate_limit, rate_limit, IBV_QP_RATE_LIMIT)

/// For `QueuePair::modify`: the attributes that are given make the mask.
struct QpAttributes {
#define VERBSMITH_OPTIONAL_FIELD(Type, name, field, bit) std::optional<Type> name{};
  VERBSMITH_QP_ATTRIBUTES(VERBSMITH_OPTIONAL_FIELD)
#undef VERBSMITH_OPTIONAL_FIELD
};

/// The ibv_qp_attr_mask that a change of state needs, IBV_QP_STATE included; 0 if there is no such change.
[[nodiscard]] int required_attributes(QpType type, QpState from, QpState to) noexcept;

}  // namespace verbsmith
