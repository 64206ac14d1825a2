// What the creation of QPs, memory keys and the two ways of building requests share.
#pragma once

#include <cstdint>

#include "mlx5/library.hpp"
#include "verbsmith/mlx5/memory_key.hpp"
#include "verbsmith/mlx5/queues.hpp"

namespace verbsmith::detail {

VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_mkey, "memory key", mlx5dv_destroy_mkey)

struct KeyState final : Resource {
  using Resource::Resource;

  std::uint16_t max_entries = UINT16_MAX;  ///< known only of a key that the library created
  std::uint64_t size = 0;
};

template <>
std::shared_ptr<Resource> wrap(mlx5dv_mkey* native, Ownership ownership, Parents parents);

/// Each makes room in the send queue for the entries that configure a key.
inline constexpr mlx5::Requests key_requests =
    mlx5::Requests::map_interleaved | mlx5::Requests::map_list | mlx5::Requests::configure_key;

/// A key's layout lies where a request's inline data and its length would.
constexpr std::uint32_t inline_bytes_for(std::uint32_t entries) {
  return entries * sizeof(mlx5_wqe_umr_klm_seg) - sizeof(mlx5_wqe_inl_data_seg);
}

/// Adds both to `own`. mlx5's requests need an extended QP, even one without other operations.
inline mlx5dv_qp_init_attr with_extras(mlx5dv_qp_init_attr own, mlx5::QpFeatures features,
                                       mlx5::Requests requests, ibv_qp_init_attr_ex& attributes) {
  own.create_flags = to_native(features);
  own.send_ops_flags = to_native(requests);
  if (own.create_flags != 0) own.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
  if (own.send_ops_flags != 0) {
    own.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS;
    attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  }
  return own;
}

}  // namespace verbsmith::detail
