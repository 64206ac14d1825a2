// The dynamically connected transport (DC): reliable, with reads, writes and atomics as on RC, but one
// initiator reaches any number of targets.
//
//     auto target = mlx5::create_dc_target(pd, {.key = 42});    // hand its `address()` to the initiator
//     auto initiator = mlx5::create_dc_initiator(pd);
//     const mlx5::DcRoute route(pd, address);
//     auto batch = initiator.batch();
//     batch.write(local, remote).to(route).signaled();
//     batch.submit();
//
// Man: mlx5dv_create_qp(3).
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "verbsmith/mlx5/queues.hpp"

namespace verbsmith::mlx5 {

/// All that an initiator needs to reach a target. Hand it over by any means.
/// Threads: any.
struct DcAddress {
  QpAddress qp{};         ///< the target's port and number; its `psn` is not used
  std::uint64_t key = 0;  ///< the target refuses requests with another

  /// A form that is the same on every architecture.
  using Bytes = std::array<std::byte, sizeof(QpAddress::Bytes) + 8>;
  /// Serializes it for a peer.
  [[nodiscard]] Bytes to_bytes() const noexcept;
  /// Reads what `to_bytes` wrote from the start of `bytes`.
  /// Throws: EINVAL if there are too few bytes, or they hold no valid MTU.
  [[nodiscard]] static DcAddress from_bytes(std::span<const std::byte> bytes);

  /// Compares every member.
  /// Throws: nothing.
  friend bool operator==(const DcAddress&, const DcAddress&) = default;
};

/// For `create_dc_target`. Timers are in the codes of ibv_modify_qp(3).
struct DcTargetOptions {
  std::uint64_t key = 0;  ///< what initiators must present
  /// Gives it its receives, and may serve many targets. If it is left empty, one of 64 is made.
  SharedReceiveQueue srq{};
  CompletionQueue cq{};  ///< gets the receives' completions; if it is left empty, one is made
  /// What initiators may do, where a region allows it too. Atomics are left out on a device without them.
  Access access = Access::remote_write | Access::remote_read | Access::remote_atomic;
  Source source{};                         ///< its port and GID
  std::optional<Mtu> mtu{};                ///< by default the port's; it must equal the initiators'
  std::uint8_t min_rnr_timer = 12;         ///< the delay that its RNR NAKs ask for: 0.64 ms
  std::uint16_t pkey_index = 0;            ///< the slot of the port's P_Key table
  QpFeatures features = QpFeatures::none;  ///< those about scattering, and `out_of_order`
  void* user_context = nullptr;            ///< stored in `qp_context`, which the library never reads
};

/// The passive side, which `create_dc_target` makes. Post its receives to `srq()`.
class DcTarget : public QueuePair {
 public:
  DcTarget() noexcept = default;

  /// What an initiator passes to DcRoute.
  /// Man: none.
  [[nodiscard]] DcAddress address() const {
    checked();
    return address_;
  }

 private:
  friend DcTarget create_dc_target(const ProtectionDomain&, const DcTargetOptions&);
  explicit DcTarget(QueuePair qp) noexcept : QueuePair(std::move(qp)) {}

  DcAddress address_{};
};

/// Creates a target that is ready for requests.
/// Throws: EOPNOTSUPP for a device that is not mlx5, EBADF if `pd` is empty, or the driver's errno if it
/// refuses.
/// Threads: any.
[[nodiscard]] DcTarget create_dc_target(const ProtectionDomain& pd, const DcTargetOptions& options = {});

/// For `create_dc_initiator`. Timers are in the codes of ibv_modify_qp(3).
struct DcInitiatorOptions {
  CompletionQueue cq{};   ///< gets its completions; if it is left empty, one is made that is large enough
  QpCapacity capacity{};  ///< the least that the device must grant; it has no receive queue
  /// What its batches may hold.
  Operations operations = Operations::send | Operations::send_with_immediate | Operations::write |
                          Operations::write_with_immediate | Operations::read;
  Requests requests = Requests::none;  ///< `copy`, `raw` or both
  bool signal_all = false;             ///< every request has a completion, whatever its flags
  /// How many streams run side by side: a power of two. With more than one, a request may name any stream,
  /// and if it fails, it takes only that stream with it.
  std::uint32_t streams = 1;
  std::uint32_t max_failed_streams = 1;    ///< a power of two: when so many have failed, the initiator does
  Source source{};                         ///< its port and GID
  std::optional<Mtu> mtu{};                ///< by default the port's; it must equal the targets'
  std::uint8_t timeout = 14;               ///< 67 ms for each attempt
  std::uint8_t retry_count = 7;            ///< retransmissions after a timeout, 0 to 7
  std::uint8_t rnr_retry = 7;              ///< retransmissions after an RNR NAK; 7 means for ever
  std::uint8_t max_rd_atomic = 1;          ///< reads and atomics in flight
  std::uint16_t pkey_index = 0;            ///< the slot of the port's P_Key table
  QpFeatures features = QpFeatures::none;  ///< such as `out_of_order`
  void* user_context = nullptr;            ///< stored in `qp_context`, which the library never reads
};

/// The active side, which `create_dc_initiator` makes. It takes requests only through `batch()`, where each
/// names its target with `.to(route)`.
class DcInitiator : public QueuePair {
 public:
  DcInitiator() noexcept = default;

  /// Makes it ready again after a failed request has moved it to `error`. Requests and completions that are
  /// outstanding are dropped.
  /// Threads: one at a time.
  /// Man: ibv_modify_qp(3).
  void restart() const;

 private:
  friend DcInitiator create_dc_initiator(const ProtectionDomain&, const DcInitiatorOptions&);
  explicit DcInitiator(QueuePair qp) noexcept : QueuePair(std::move(qp)) {}

  ibv_qp_attr settings_{};
};

/// Creates an initiator that is ready to send.
/// Throws: EOPNOTSUPP for a device that is not mlx5, EINVAL for a count of streams that is no power of two or
/// over the device's limit, EBADF if `pd` is empty, or the driver's errno if it refuses.
/// Threads: any.
[[nodiscard]] DcInitiator create_dc_initiator(const ProtectionDomain& pd,
                                              const DcInitiatorOptions& options = {});

/// Lets a stream whose request has failed take requests again. Poll its flushed completions first.
/// Throws: EINVAL unless `initiator` is a DC initiator with streams, or the driver's errno if it
/// refuses.
/// Threads: any.
/// Man: mlx5dv_dci_stream_id_reset(3).
void reset_stream(const QueuePair& initiator, std::uint16_t stream);

/// The ibv_qp_attr_mask that a DC QP needs to enter `state`, IBV_QP_STATE included; 0 if it has no such
/// state.
/// Threads: any.
[[nodiscard]] int required_dc_attributes(mlx5dv_dc_type type, QpState state) noexcept;

/// The way to one target, for any initiator of the PD.
/// Threads: any.
/// Man: mlx5dv_wr_post(3).
class DcRoute {
 public:
  DcRoute() noexcept = default;
  /// Makes an address handle for the target's port.
  /// Throws: what `ProtectionDomain::create_address_handle` throws.
  DcRoute(const ProtectionDomain& pd, const DcAddress& target, const Source& source = {})
      : DcRoute(pd.create_address_handle(target.qp, source), target) {}
  /// Uses an address handle that leads to the target's port, as all targets there can.
  DcRoute(AddressHandle port, const DcAddress& target) noexcept
      : port_(std::move(port)), key_(target.key), target_(target.qp.qp_num) {}

  /// The address handle.
  [[nodiscard]] const AddressHandle& port() const noexcept { return port_; }
  /// For `.to(...)`, on a stream of an initiator that has streams.
  [[nodiscard]] DcDestination stream(std::uint16_t stream) const& noexcept {
    return {port_.native(), key_, target_, stream};
  }
  void stream(std::uint16_t) const&& = delete;
  /// The same on stream 0, so that `.to(route)` works.
  operator DcDestination() const noexcept { return stream(0); }

 private:
  AddressHandle port_;
  std::uint64_t key_ = 0;
  std::uint32_t target_ = 0;
};

}  // namespace verbsmith::mlx5
