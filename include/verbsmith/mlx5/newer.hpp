// The types and constants of libmlx5 that are newer than release 44, under names of our own. They are ABI,
// and so never change.
// Threads: any.
// Man: none.
#pragma once

#include <infiniband/mlx5dv.h>

#include <cstddef>
#include <cstdint>

#include "verbsmith/newer_verbs.hpp"

namespace verbsmith::newer {

/// The flag behind `mlx5::QpFeatures::out_of_order`.
inline constexpr std::uint32_t MLX5DV_QP_CREATE_OOO_DP = 1 << 7;
/// The bit of `mlx5::Capabilities::dc_reads_in_flight`.
inline constexpr std::uint64_t MLX5DV_CONTEXT_MASK_MAX_DC_RD_ATOM = 1 << 14;
/// The bit of `mlx5::Capabilities::register_c0`.
inline constexpr std::uint64_t MLX5DV_CONTEXT_MASK_REG_C0 = 1 << 15;
/// The bit of `mlx5::Capabilities::out_of_order_receives`.
inline constexpr std::uint64_t MLX5DV_CONTEXT_MASK_OOO_RECV_WRS = 1 << 16;
/// The flag behind `mlx5::UarType::uncached_dedicated`.
inline constexpr int UAR_ALLOC_TYPE_NC_DEDICATED = INT32_MIN;
/// The value of `mlx5::DeviceMemoryType::encapsulation`.
inline constexpr int DM_TYPE_ENCAP_SW_ICM = 4;
/// The flag behind `mlx5::DmabufFlags::data_direct`.
inline constexpr std::uint32_t REG_DMABUF_ACCESS_DATA_DIRECT = 1;

}  // namespace verbsmith::newer
