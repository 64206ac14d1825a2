// Direct verbs of NVIDIA's mlx5 cards: opening a device, and asking about it, its ports and its clock.
// libmlx5 is loaded when it is first needed, and nothing else in the library needs it.
// Threads: any.
#pragma once

#include <infiniband/mlx5dv.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "verbsmith/device.hpp"
#include "verbsmith/mlx5/newer.hpp"

namespace verbsmith::mlx5 {

// Argument-dependent look-up searches only the namespace of the flags themselves.
using verbsmith::operator|, verbsmith::operator&, verbsmith::operator~, verbsmith::operator|=,
    verbsmith::operator&=, verbsmith::operator<<, verbsmith::has, verbsmith::to_native, verbsmith::to_string;

#define VERBSMITH_MLX5_OPEN_FLAGS_MEMBERS(X) X(devx, MLX5DV_CONTEXT_FLAGS_DEVX)
/// The options of `open`. `devx` asks for a context that takes firmware commands.
/// Man: mlx5dv_open_device(3).
VERBSMITH_FLAGS(OpenFlags, std::uint32_t, VERBSMITH_MLX5_OPEN_FLAGS_MEMBERS)

#define VERBSMITH_MLX5_CAPABILITIES_MEMBERS(X)                     \
  X(cqe_compression, MLX5DV_CONTEXT_MASK_CQE_COMPRESION)           \
  X(software_parsing, MLX5DV_CONTEXT_MASK_SWP)                     \
  X(striding_rq, MLX5DV_CONTEXT_MASK_STRIDING_RQ)                  \
  X(tunnel_offloads, MLX5DV_CONTEXT_MASK_TUNNEL_OFFLOADS)          \
  X(dynamic_bfregs, MLX5DV_CONTEXT_MASK_DYN_BFREGS)                \
  X(clock_info_update, MLX5DV_CONTEXT_MASK_CLOCK_INFO_UPDATE)      \
  X(flow_actions, MLX5DV_CONTEXT_MASK_FLOW_ACTION_FLAGS)           \
  X(dc_odp, MLX5DV_CONTEXT_MASK_DC_ODP_CAPS)                       \
  X(core_clock, MLX5DV_CONTEXT_MASK_HCA_CORE_CLOCK)                \
  X(lag_ports, MLX5DV_CONTEXT_MASK_NUM_LAG_PORTS)                  \
  X(signatures, MLX5DV_CONTEXT_MASK_SIGNATURE_OFFLOAD)             \
  X(dc_streams, MLX5DV_CONTEXT_MASK_DCI_STREAMS)                   \
  X(copy_length, MLX5DV_CONTEXT_MASK_WR_MEMCPY_LENGTH)             \
  X(crypto, MLX5DV_CONTEXT_MASK_CRYPTO_OFFLOAD)                    \
  X(dc_reads_in_flight, newer::MLX5DV_CONTEXT_MASK_MAX_DC_RD_ATOM) \
  X(register_c0, newer::MLX5DV_CONTEXT_MASK_REG_C0)                \
  X(out_of_order_receives, newer::MLX5DV_CONTEXT_MASK_OOO_RECV_WRS)
/// The optional parts of an `mlx5dv_context`: the bits of its `comp_mask`.
/// Man: mlx5dv_query_device(3).
VERBSMITH_FLAGS(Capabilities, std::uint64_t, VERBSMITH_MLX5_CAPABILITIES_MEMBERS)

/// The parts that describe any mlx5 device, and that a profile records: the members up to `dc_odp`.
inline constexpr Capabilities all_capabilities{(MLX5DV_CONTEXT_MASK_DC_ODP_CAPS << 1U) - 1};

/// Whether the device has mlx5's direct verbs. False also if libmlx5 is not installed.
/// Throws: nothing.
/// Man: mlx5dv_is_supported(3).
[[nodiscard]] bool is_supported(const Device& device);

/// Opens the device through its provider. The result is a context like any other.
/// Throws: EOPNOTSUPP for a device that is not mlx5, or the driver's errno if it refuses.
/// Man: mlx5dv_open_device(3).
[[nodiscard]] Context open(const Device& device, mlx5dv_context_attr attributes);
[[nodiscard]] Context open(const Device& device, OpenFlags flags = OpenFlags::none);
/// The same with privileges, which are descriptors of files such as /dev/infiniband/mlx5_perm_ctrl_local.
/// They count if `comp_mask` has bit 0, which newer releases call MLX5DV_CONTEXT_ATTR_MASK_FD_ARRAY.
/// Throws: EOPNOTSUPP for a device that is not mlx5, or the driver's errno if it refuses.
/// Man: mlx5dv_open_device(3).
[[nodiscard]] Context open(const Device& device, mlx5dv_context_attr attributes,
                           std::span<const int> privileges);
/// Opens the device of that name, or for "" the mlx5 device that `Device::find` would prefer.
/// Throws: ENODEV if there is none, EOPNOTSUPP for a device that is not mlx5, or the driver's errno if it
/// refuses.
/// Man: mlx5dv_open_device(3).
[[nodiscard]] Context open(std::string_view device_name = {}, OpenFlags flags = OpenFlags::none);

/// Takes any context of an mlx5 device. The result's `comp_mask` says which of `wanted` were filled in;
/// the others are zero.
/// Throws: EOPNOTSUPP for a device that is not mlx5, EBADF if `context` is empty, or the driver's errno if it
/// refuses.
/// Man: mlx5dv_query_device(3).
[[nodiscard]] mlx5dv_context query_device(const Context& context, Capabilities wanted = all_capabilities);

/// The parts that follow `crypto_caps` in the `mlx5dv_context` of releases after 44.
/// Man: mlx5dv_query_device(3).
struct NewerCapabilities {
  std::uint64_t max_dc_rd_atom = 0;       ///< reads and atomics in flight at a DC target
  std::uint64_t max_dc_init_rd_atom = 0;  ///< the same at an initiator
  mlx5_ib_uapi_reg reg_c0{};              ///< what marks this port's traffic in the switch
  /// The most receives of a QP with `QpFeatures::out_of_order`, for RC, XRC, DC targets, UD and UC.
  std::array<std::uint32_t, 5> max_out_of_order_receives{};
};

/// Reads those parts, whichever headers the program is built with. What the device or libmlx5 lacks is zero.
/// Throws: as `query_device`.
/// Man: mlx5dv_query_device(3).
[[nodiscard]] NewerCapabilities query_newer_capabilities(const Context& context);

/// Where a port lies in the card's switch. The result's `flags` say which members were filled in.
/// Throws: EOPNOTSUPP for a device that is not mlx5, EBADF if `context` is empty, or the driver's errno if it
/// refuses.
/// Man: mlx5dv_query_port(3).
[[nodiscard]] mlx5dv_port query_port(const Context& context, std::uint32_t port = 1);

/// The sysfs path of the PCI function by which the card reaches a GPU's memory directly.
/// Throws: EOPNOTSUPP for a device that is not mlx5 or if libmlx5 is too old, or the driver's errno,
/// such as ENODEV for a card without that function.
/// Man: mlx5dv_get_data_direct_sysfs_path(3).
[[nodiscard]] std::string data_direct_path(const Context& context, std::size_t max_length = 512);

/// Turns the timestamps of completions into the time of day. It is a snapshot: read a new one within the
/// device's `max_clock_info_update_nsec`.
/// Man: mlx5dv_ts_to_ns(3).
class Clock {
 public:
  /// Reads the card's clock page.
  /// Throws: EOPNOTSUPP for a device that is not mlx5, EBADF if `context` is empty, or the driver's errno if
  /// it has no such page.
  /// Man: mlx5dv_get_clock_info(3).
  explicit Clock(const Context& context);

  /// The time since 1970 at which the card's counter had that value.
  [[nodiscard]] std::chrono::nanoseconds to_time(std::uint64_t timestamp) const noexcept {
    mlx5dv_clock_info copy = info_;
    return std::chrono::nanoseconds(mlx5dv_ts_to_ns(&copy, timestamp));
  }
  /// In rdma-core's form.
  [[nodiscard]] const mlx5dv_clock_info& native() const noexcept { return info_; }

 private:
  mlx5dv_clock_info info_{};
};

/// Takes a QP number that no QP of the device has, as the connection manager needs for each DC connection.
/// It is held until `release_qp_number`, or until the context is closed.
/// Throws: EOPNOTSUPP for a device that is not mlx5 or lacks this, or the driver's errno if it refuses.
/// Man: mlx5dv_reserved_qpn_alloc(3).
[[nodiscard]] std::uint32_t reserve_qp_number(const Context& context);
/// Gives it back.
/// Throws: EOPNOTSUPP for a device that is not mlx5. EINVAL if this context has not reserved it.
/// Man: mlx5dv_reserved_qpn_dealloc(3).
void release_qp_number(const Context& context, std::uint32_t number);

}  // namespace verbsmith::mlx5
