// What a queue pair is created, connected and modified with.
#pragma once

#include <cstdint>
#include <optional>

#include "verbsmith/address.hpp"
#include "verbsmith/completion_queue.hpp"
#include "verbsmith/shared_receive_queue.hpp"

namespace verbsmith {

/// The sizes of a QP's queues.
/// Threads: any.
/// Man: ibv_create_qp(3).
struct QpCapacity {
  std::uint32_t max_send_wr = 64;     ///< requests that the send queue holds
  std::uint32_t max_recv_wr = 64;     ///< requests that the receive queue holds
  std::uint32_t max_send_sge = 1;     ///< slices in one request on the send queue
  std::uint32_t max_recv_sge = 1;     ///< slices in one receive
  std::uint32_t max_inline_data = 0;  ///< bytes in one inline request

  /// In rdma-core's form.
  [[nodiscard]] constexpr ibv_qp_cap native() const noexcept {
    return {max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data};
  }
};

/// For `ProtectionDomain::create_qp` and `CmId::create_qp`.
/// Man: ibv_create_qp_ex(3).
struct QpOptions {
  QpType type = QpType::rc;  ///< any but `xrc_recv`, which an XrcDomain makes
  /// Gets the send queue's completions. If it is left empty, one is made that is large enough.
  CompletionQueue send_cq{};
  /// Gets the receives' completions. If it is left empty, one is made that is large enough.
  CompletionQueue recv_cq{};
  SharedReceiveQueue srq{};  ///< if set, takes the place of the receive queue
  QpCapacity capacity{};     ///< the least that the device must grant
  /// Every send has a completion, whatever its flags.
  bool signal_all = false;
  /// Any makes it an extended QP, whose batches go straight into the send queue.
  Operations operations = Operations::none;
  QpFlags flags = QpFlags::none;     ///< mostly the offloads of a raw packet QP
  std::uint16_t max_tso_header = 0;  ///< the longest TSO header in bytes; 0 for no TSO
  std::uint32_t source_qp_num = 0;   ///< with `QpFlags::source_qp_num`
  void* user_context = nullptr;      ///< stored in `qp_context`, which the library never reads
};

/// For `QueuePair::connect`. Timers are in the codes of ibv_modify_qp(3).
struct ConnectOptions {
  Source source{};  ///< the same as was given to `QueuePair::address`
  /// What the peer may do, where a region allows it too. Atomics are left out on a device without them.
  Access access = Access::remote_write | Access::remote_read | Access::remote_atomic;
  std::optional<Mtu> mtu{};         ///< by default the smaller of the two ports'
  std::uint8_t timeout = 14;        ///< 67 ms for each attempt
  std::uint8_t retry_count = 7;     ///< retransmissions after a timeout, 0 to 7
  std::uint8_t rnr_retry = 7;       ///< retransmissions after an RNR NAK; 7 means for ever
  std::uint8_t min_rnr_timer = 12;  ///< the delay that this side's RNR NAKs ask for: 0.64 ms
  /// Reads and atomics in flight each way; by default 16, or the device's limit if that is less.
  std::optional<std::uint8_t> max_rd_atomic{};
  std::uint16_t pkey_index = 0;  ///< the slot of the port's P_Key table
  /// Of the packets that this side sends with a GRH, 0 to 255. On RoCE it is the IP header's DSCP times 4,
  /// plus its ECN bits.
  int traffic_class = 0;
  /// Of the packets that this side sends: 0 to 15, or on RoCE, where it is the VLAN priority, 0 to 7.
  int service_level = 0;
};

/// For `QueuePair::activate`.
struct ActivateOptions {
  std::uint8_t port = 1;              ///< counted from 1
  std::uint32_t qkey = default_qkey;  ///< a UD or SRD QP takes only datagrams with this Q_Key
  std::uint16_t pkey_index = 0;       ///< the slot of the port's P_Key table
  /// For an SRD QP: retransmissions to a peer that has no receive, of which 7 means for ever.
  std::optional<std::uint8_t> rnr_retry{};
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
/// Man: ibv_modify_qp(3).
struct QpAttributes {
#define VERBSMITH_OPTIONAL_FIELD(Type, name, field, bit) std::optional<Type> name{};
  VERBSMITH_QP_ATTRIBUTES(VERBSMITH_OPTIONAL_FIELD)
#undef VERBSMITH_OPTIONAL_FIELD
};

/// The ibv_qp_attr_mask that a change of state needs, IBV_QP_STATE included; 0 if there is no such change.
/// Threads: any.
/// Man: ibv_modify_qp(3).
[[nodiscard]] int required_attributes(QpType type, QpState from, QpState to) noexcept;

}  // namespace verbsmith
