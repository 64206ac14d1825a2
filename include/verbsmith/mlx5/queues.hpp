// QPs, CQs and work queues with mlx5's own attributes. Each is then a queue like any other.
// Threads: any.
#pragma once

#include <cstdint>
#include <optional>

#include "verbsmith/extended_completion_queue.hpp"
#include "verbsmith/mlx5/device.hpp"
#include "verbsmith/protection_domain.hpp"
#include "verbsmith/queue_pair.hpp"
#include "verbsmith/work_queue.hpp"

namespace verbsmith::mlx5 {

#define VERBSMITH_MLX5_QP_FEATURES_MEMBERS(X)                        \
  X(tunnel_offloads, MLX5DV_QP_CREATE_TUNNEL_OFFLOADS)               \
  X(unicast_loopback, MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_UC)   \
  X(multicast_loopback, MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_MC) \
  X(no_scatter_to_cq, MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE)       \
  X(scatter_to_cq, MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE)            \
  X(packet_credits, MLX5DV_QP_CREATE_PACKET_BASED_CREDIT_MODE)       \
  X(signature_pipelining, MLX5DV_QP_CREATE_SIG_PIPELINING)           \
  X(out_of_order, newer::MLX5DV_QP_CREATE_OOO_DP)
/// mlx5's options of a QP. Scattering puts a small message into its CQ entry, which saves the card a write.
/// Man: mlx5dv_create_qp(3).
VERBSMITH_FLAGS(QpFeatures, std::uint32_t, VERBSMITH_MLX5_QP_FEATURES_MEMBERS)

#define VERBSMITH_MLX5_REQUESTS_MEMBERS(X)             \
  X(map_interleaved, MLX5DV_QP_EX_WITH_MR_INTERLEAVED) \
  X(map_list, MLX5DV_QP_EX_WITH_MR_LIST)               \
  X(configure_key, MLX5DV_QP_EX_WITH_MKEY_CONFIGURE)   \
  X(raw, MLX5DV_QP_EX_WITH_RAW_WQE)                    \
  X(copy, MLX5DV_QP_EX_WITH_MEMCPY)
/// What an `mlx5::Batch` of the QP may hold besides its Operations. Any of the first three allows all three.
/// Man: mlx5dv_wr_post(3).
VERBSMITH_FLAGS(Requests, std::uint64_t, VERBSMITH_MLX5_REQUESTS_MEMBERS)

/// What mlx5 adds to QpOptions.
/// Man: mlx5dv_create_qp(3).
struct QpExtras {
  QpFeatures features = QpFeatures::none;  ///< mostly offloads
  Requests requests = Requests::none;      ///< any makes it an extended QP; all but `raw` need RC
  /// The pieces in one layout of a key, which lies within its request. It raises `max_inline_data` to fit.
  std::uint16_t max_key_entries = 3;
};

/// Creates a QP as `ProtectionDomain::create_qp` does. DC has its own calls, in dc.hpp.
/// Throws: EOPNOTSUPP for a device that is not mlx5, EBADF if `pd` is empty, or the driver's errno if it
/// refuses.
/// Man: mlx5dv_create_qp(3).
[[nodiscard]] QueuePair create_qp(const ProtectionDomain& pd, const QpOptions& options,
                                  const QpExtras& extras);
/// A QP from rdma-core's structs, of which `extras` may be null. `attributes.cap` gets what was granted, and
/// `parents` must hold what it points to.
/// Throws: EOPNOTSUPP for a device that is not mlx5, EINVAL if an object that the type needs is missing, or
/// the driver's errno if it refuses.
/// Man: mlx5dv_create_qp(3).
[[nodiscard]] QueuePair create_qp(const Context& context, ibv_qp_init_attr_ex& attributes,
                                  const mlx5dv_qp_init_attr* extras, Parents parents);

#define VERBSMITH_MLX5_COMPRESSION_MEMBERS(X) \
  X(hash, MLX5DV_CQE_RES_FORMAT_HASH)         \
  X(checksum, MLX5DV_CQE_RES_FORMAT_CSUM)     \
  X(stride_index, MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX)
/// What a compressed receive entry still carries.
/// Man: mlx5dv_create_cq(3).
VERBSMITH_ENUM(Compression, VERBSMITH_MLX5_COMPRESSION_MEMBERS)

/// What mlx5 adds to ExtendedCqOptions.
/// Man: mlx5dv_create_cq(3).
struct CqExtras {
  std::optional<std::uint16_t> entry_size{};  ///< 64 or 128 bytes; by default 64, or `MLX5_CQE_SIZE`
  bool padded = false;                        ///< the card writes all of a 128-byte entry
  /// libmlx5 cannot read compressed entries, so this is for a program that reads the ring itself.
  std::optional<Compression> compression{};
};

/// Creates a CQ as `Context::create_extended_cq` does.
/// Throws: EOPNOTSUPP for a device that is not mlx5, EBADF if `context` is empty, or the driver's errno if it
/// refuses.
/// Man: mlx5dv_create_cq(3).
[[nodiscard]] ExtendedCompletionQueue create_cq(const Context& context, const ExtendedCqOptions& options,
                                                const CqExtras& extras);
[[nodiscard]] ExtendedCompletionQueue create_cq(const Context& context, const ibv_cq_init_attr_ex& attributes,
                                                const mlx5dv_cq_init_attr* extras, Parents parents);

/// A striding receive queue packs many frames into each receive, at multiples of the stride.
/// Man: mlx5dv_query_device(3).
struct Striding {
  std::uint32_t log_stride_bytes = 6;  ///< within the device's `striding_rq_caps`
  std::uint32_t log_strides = 9;       ///< in one receive; within the same
  bool two_byte_shift = false;         ///< pads each frame in front, which aligns its IP header
};

/// What mlx5 adds to WorkQueueOptions.
/// Man: ibv_create_wq(3).
struct WorkQueueExtras {
  std::optional<Striding> striding{};  ///< for a program that fills and reads the rings itself
};

/// Creates a work queue as `ProtectionDomain::create_work_queue` does.
/// Throws: EOPNOTSUPP for a device that is not mlx5, EINVAL without a CQ, or the driver's errno if it
/// refuses.
/// Man: ibv_create_wq(3).
[[nodiscard]] WorkQueue create_work_queue(const ProtectionDomain& pd, const WorkQueueOptions& options,
                                          const WorkQueueExtras& extras);

/// The ports of a bond by which a QP sends, counted from 1.
/// Man: mlx5dv_query_qp_lag_port(3).
struct LagPort {
  std::uint8_t configured = 0;  ///< the one that was asked for
  std::uint8_t active = 0;      ///< another, while that one is down
};

/// Asks which port of a bond the QP sends by.
/// Throws: EOPNOTSUPP for a device that is not mlx5 or has no bond, or the driver's errno if it refuses.
/// Man: mlx5dv_query_qp_lag_port(3).
[[nodiscard]] LagPort query_lag_port(const QueuePair& qp);
/// Has a QP in `rts` send by that port of a bond.
/// Throws: EOPNOTSUPP for a device that is not mlx5 or has no bond, or the driver's errno if it refuses.
/// Man: mlx5dv_modify_qp_lag_port(3).
void set_lag_port(const QueuePair& qp, std::uint8_t port);
/// Sets the UDP source port of an RC or UC QP in `rts` on RoCE v2, and with it the path that switches pick.
/// Throws: EOPNOTSUPP for any other device, QP or state, or the driver's errno if it refuses.
/// Man: mlx5dv_modify_qp_udp_sport(3).
void set_udp_source_port(const QueuePair& qp, std::uint16_t port);
/// Has all that is sent by `route` share the congestion control of the QP `qp_num`.
/// Throws: EOPNOTSUPP for a device that is not mlx5 or lacks this, or the driver's errno if it refuses.
/// Man: mlx5dv_map_ah_to_qp(3).
void share_congestion_control(const AddressHandle& route, std::uint32_t qp_num);
/// Turns into no-ops the posted sends with that id, on a QP that a signature error has left in `sqd`. Returns
/// how many there were.
/// Throws: EINVAL unless `create_qp` made it an extended QP, or the driver's errno if it refuses.
/// Man: mlx5dv_qp_cancel_posted_send_wrs(3).
int cancel_sends(const QueuePair& qp, std::uint64_t id);

}  // namespace verbsmith::mlx5
