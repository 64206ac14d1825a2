// Scalable reliable datagrams (SRD): one QP reaches any number of peers, loses nothing, and keeps no order.
// Threads: any.
#pragma once

#include <cstdint>
#include <optional>

#include "verbsmith/efa/device.hpp"
#include "verbsmith/protection_domain.hpp"
#include "verbsmith/request_builder.hpp"

namespace verbsmith::efa {

#define VERBSMITH_EFA_SRD_FLAGS_MEMBERS(X)                          \
  X(unsolicited_writes, abi::EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV) \
  X(inline_writes, abi::EFADV_QP_FLAGS_INLINE_WRITE)
/// The options of an SRD QP. With `unsolicited_writes` on both sides, a write with immediate data consumes no
/// receive. `inline_writes` lets a write carry its bytes.
/// Man: efadv_create_qp_ex(3).
VERBSMITH_FLAGS(SrdFlags, std::uint16_t, VERBSMITH_EFA_SRD_FLAGS_MEMBERS)

#define VERBSMITH_EFA_HINTS_MEMBERS(X) X(burst, abi::EFADV_WR_PROCESSING_HINT_BURST_PPS_SENSITIVE)
/// What a request tells the device about its neighbours. `burst` favours the rate of packets over latency.
/// Man: efadv_wr_set_processing_hints(3).
VERBSMITH_FLAGS(ProcessingHints, std::uint32_t, VERBSMITH_EFA_HINTS_MEMBERS)

/// For `create_srd_qp`.
/// Man: efadv_create_qp_ex(3).
struct SrdOptions {
  /// Gets the send queue's completions. If it is left empty, one is made that is large enough.
  CompletionQueue send_cq{};
  /// Gets the receives' completions. If it is left empty, one is made that is large enough.
  CompletionQueue recv_cq{};
  QpCapacity capacity{};  ///< the least that the device must grant
  /// By default sends, and the reads and writes that `Capabilities` has.
  std::optional<Operations> operations{};
  SrdFlags flags = SrdFlags::none;  ///< release 44 has none
  std::uint8_t service_level = 0;   ///< release 44 has only 0
  bool takes_hints = false;         ///< for `set_processing_hints`
  void* user_context = nullptr;     ///< stored in `qp_context`, which the library never reads
};

/// `efadv_qp_init_attr`.
/// Man: efadv_create_qp_ex(3).
struct QpInitAttr {
  std::uint64_t comp_mask;       ///< must be 0
  std::uint32_t driver_qp_type;  ///< must be 0, which is SRD
  SrdFlags flags;                ///< as in SrdOptions
  std::uint8_t sl;               ///< the service level
  std::uint8_t reserved;         ///< must be 0
  std::uint64_t wr_flags;        ///< EFADV_WR_EX_WITH_PROCESSING_HINTS, or 0
};

/// An SRD QP. As on a UD QP, `activate` brings it up, `post_send_to` sends at most the port's MTU, and each
/// request of a batch needs `.to(...)`. A receive needs at least one slice, and gets no GRH. Every request
/// has a completion, whatever its flags, and any two may complete in either order.
/// Man: efadv_create_qp_ex(3).
class SrdQp : public QueuePair {
 public:
  SrdQp() noexcept = default;

  /// Takes it from `reset` or `init` to `rts`. By default it retries for ever while a peer has no receive, if
  /// the device has `Capabilities::rnr_retry`.
  /// Throws: EINVAL in another state.
  /// Threads: one at a time.
  /// Man: ibv_modify_qp(3).
  void activate(ActivateOptions options = {}) const;

  /// Posts an RDMA write to the start of `remote`, which lies behind `destination`. The peer needs an address
  /// handle for this side. With immediate data it consumes one of the peer's receives.
  /// Throws: ERANGE if `remote` is too short. EINVAL for `SendFlags::inline_data`, which needs a batch, or if
  /// `destination` has no address handle. EOPNOTSUPP if the QP has no writes. ENOMEM for a full queue.
  /// Man: ibv_wr_post(3).
  void post_write_to(Slices local, const RemoteSlice& remote, const Destination& destination,
                     const SendOptions& options = {}) const;
  /// Posts an RDMA read that fills `local` from the start of `remote`, which lies behind `source`. The peer
  /// needs an address handle for this side.
  /// Throws: ERANGE if `remote` is too short. EINVAL if `source` has no address handle. EOPNOTSUPP if the QP
  /// has no reads. ENOMEM for a full queue.
  /// Man: ibv_wr_post(3).
  void post_read_from(Slices local, const RemoteSlice& remote, const Destination& source,
                      const PostOptions& options = {}) const;

 private:
  friend SrdQp create_srd_qp(const ProtectionDomain&, const SrdOptions&);
  explicit SrdQp(QueuePair qp) noexcept : QueuePair(std::move(qp)) {}
};

/// An SRD QP in `reset`.
/// Throws: EOPNOTSUPP for a device that is not EFA, or an option that it or the installed libefa lacks. EBADF
/// if `pd` is empty, or the driver's errno if it refuses.
/// Man: efadv_create_qp_ex(3).
[[nodiscard]] SrdQp create_srd_qp(const ProtectionDomain& pd, const SrdOptions& options = {});
/// The same from rdma-core's structs. `attributes.cap` gets what was granted, and `parents` must hold what it
/// points to. Unless `sq_sig_all` is set, the QP refuses a request that is not signaled.
/// Throws: as `create_srd_qp`, and EINVAL if the type is not IBV_QPT_DRIVER or an object is missing.
/// Man: efadv_create_qp_ex(3).
[[nodiscard]] QueuePair create_qp(const Context& context, ibv_qp_init_attr_ex& attributes,
                                  const QpInitAttr& own, Parents parents);

/// Gives the builder's latest request its hints.
/// Throws: EINVAL if there is no such request. EOPNOTSUPP unless the QP was created to take hints.
/// Threads: as the builder.
/// Man: efadv_wr_set_processing_hints(3).
void set_processing_hints(RequestBuilder& builder, ProcessingHints hints);

/// `efadv_sq_depth_attr`: the requests that a send queue is to hold.
/// Man: efadv_get_sq_max_depth(3).
struct SendShape {
  std::uint64_t comp_mask;        ///< must be 0
  std::uint32_t flags;            ///< EFADV_SQ_DEPTH_ATTR_INLINE_WRITE, or 0
  std::uint32_t max_send_sge;     ///< slices in a send
  std::uint32_t max_rdma_sge;     ///< slices in a read or a write
  std::uint32_t max_inline_data;  ///< bytes in an inline request
};

/// `efadv_rq_depth_attr`: the same for a receive queue.
/// Man: efadv_get_rq_max_depth(3).
struct ReceiveShape {
  std::uint64_t comp_mask;     ///< must be 0
  std::uint32_t max_recv_sge;  ///< slices in a receive
};

/// The largest `max_send_wr`, or `max_recv_wr`, of a QP for such requests.
/// Throws: EINVAL if the device takes no such request, and otherwise as `query_device`.
/// Man: efadv_get_sq_max_depth(3), efadv_get_rq_max_depth(3).
[[nodiscard]] std::uint32_t max_depth(const Context& context, SendShape shape);
[[nodiscard]] std::uint32_t max_depth(const Context& context, ReceiveShape shape);

/// `efadv_wq_attr`: a queue, for a program that writes its entries itself.
/// Man: efadv_query_qp_wqs(3).
struct WorkQueueLayout {
  std::uint64_t comp_mask;    ///< 0
  std::uint8_t* buffer;       ///< the ring, valid while the QP lives
  std::uint32_t entry_size;   ///< in bytes
  std::uint32_t num_entries;  ///< a power of two
  std::uint32_t* doorbell;    ///< takes the count of entries that have been written
  std::uint32_t max_batch;    ///< entries under one doorbell
  std::uint16_t caps;         ///< bit 0: request ids have 64 bits
};

/// What `query_queues` returns.
/// Man: efadv_query_qp_wqs(3).
struct QueueLayouts {
  WorkQueueLayout send;     ///< the send queue
  WorkQueueLayout receive;  ///< the receive queue
};

/// Where the queues of a UD or SRD QP lie.
/// Throws: as `query_device`.
/// Man: efadv_query_qp_wqs(3).
[[nodiscard]] QueueLayouts query_queues(const QueuePair& qp);

}  // namespace verbsmith::efa
