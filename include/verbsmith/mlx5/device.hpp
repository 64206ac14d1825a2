// Direct verbs of NVIDIA's mlx5 cards: opening a device, and asking what it can do.
// libmlx5 is loaded when it is first needed, and nothing else in the library needs it.
// Threads: any.
#pragma once

#include <infiniband/mlx5dv.h>

#include <cstdint>
#include <string_view>

#include "verbsmith/device.hpp"

namespace verbsmith::mlx5 {

// Argument-dependent look-up searches only the namespace of the flags themselves.
using verbsmith::operator|, verbsmith::operator&, verbsmith::operator~, verbsmith::operator|=,
    verbsmith::operator&=, verbsmith::operator<<, verbsmith::has, verbsmith::to_native, verbsmith::to_string;

#define VERBSMITH_MLX5_OPEN_FLAGS_MEMBERS(X) X(devx, MLX5DV_CONTEXT_FLAGS_DEVX)
/// The options of `open`. `devx` asks for a context that takes firmware commands.
/// Man: mlx5dv_open_device(3).
VERBSMITH_FLAGS(OpenFlags, std::uint32_t, VERBSMITH_MLX5_OPEN_FLAGS_MEMBERS)

#define VERBSMITH_MLX5_CAPABILITIES_MEMBERS(X)                \
  X(cqe_compression, MLX5DV_CONTEXT_MASK_CQE_COMPRESION)      \
  X(software_parsing, MLX5DV_CONTEXT_MASK_SWP)                \
  X(striding_rq, MLX5DV_CONTEXT_MASK_STRIDING_RQ)             \
  X(tunnel_offloads, MLX5DV_CONTEXT_MASK_TUNNEL_OFFLOADS)     \
  X(dynamic_bfregs, MLX5DV_CONTEXT_MASK_DYN_BFREGS)           \
  X(clock_info_update, MLX5DV_CONTEXT_MASK_CLOCK_INFO_UPDATE) \
  X(flow_actions, MLX5DV_CONTEXT_MASK_FLOW_ACTION_FLAGS)      \
  X(dc_odp, MLX5DV_CONTEXT_MASK_DC_ODP_CAPS)
/// The optional parts of an `mlx5dv_context`: the bits of its `comp_mask`.
/// Man: mlx5dv_query_device(3).
VERBSMITH_FLAGS(Capabilities, std::uint64_t, VERBSMITH_MLX5_CAPABILITIES_MEMBERS)

/// Every member of Capabilities.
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

}  // namespace verbsmith::mlx5
