#include "verbsmith/mlx5/expose.hpp"

#include "mlx5/library.hpp"
#include "verbs/creators.hpp"
#include "verbsmith/device_memory.hpp"

namespace verbsmith::mlx5 {

using namespace detail;

namespace {

/// `member` is the pair of `in` and `out` that goes with `type`.
template <typename Object, typename Member, typename Result>
Result expose_as(const Object& object, mlx5dv_obj_type type, Member mlx5dv_obj::* member, Result result) {
  auto* native = live(object);
  mlx5dv_obj request{};
  request.*member = {native, &result};
  check(VERBSMITH_MLX5(native->context, mlx5dv_init_obj)(&request, type), native->context,
        "expose an object to direct verbs");
  return result;
}

}  // namespace

mlx5dv_qp expose(const QueuePair& qp, std::uint64_t parts) {
  VERBSMITH_MLX5(live(qp)->context, mlx5dv_init_obj);
  const auto& state = Internals::state<QpResource>(qp);
  const bool is_rss = qp.type() == QpType::raw_packet && qp.native()->send_cq == nullptr;
  // libmlx5 would look for their BlueFlame register through a null pointer.
  if (state.is_dc_target || state.is_opened || is_rss)
    throw Error(EINVAL, format("cannot expose QP {}: it has no queues of its own", qp.number()));
  return expose_as(qp, MLX5DV_OBJ_QP, &mlx5dv_obj::qp, mlx5dv_qp{.comp_mask = parts & all_qp_parts});
}

mlx5dv_cq expose(const CompletionQueue& cq) {
  return expose_as(cq, MLX5DV_OBJ_CQ, &mlx5dv_obj::cq, mlx5dv_cq{});
}

mlx5dv_srq expose(const SharedReceiveQueue& srq, std::uint64_t parts) {
  return expose_as(srq, MLX5DV_OBJ_SRQ, &mlx5dv_obj::srq,
                   mlx5dv_srq{.comp_mask = parts & MLX5DV_SRQ_MASK_SRQN});
}

mlx5dv_rwq expose(const WorkQueue& queue) {
  return expose_as(queue, MLX5DV_OBJ_RWQ, &mlx5dv_obj::rwq, mlx5dv_rwq{});
}

mlx5dv_dm expose(const DeviceMemory& memory) {
  return expose_as(memory, MLX5DV_OBJ_DM, &mlx5dv_obj::dm, mlx5dv_dm{.comp_mask = MLX5DV_DM_MASK_REMOTE_VA});
}

mlx5dv_ah expose(const AddressHandle& route) {
  return expose_as(route, MLX5DV_OBJ_AH, &mlx5dv_obj::ah, mlx5dv_ah{});
}

mlx5dv_pd expose(const ProtectionDomain& pd) {
  return expose_as(pd, MLX5DV_OBJ_PD, &mlx5dv_obj::pd, mlx5dv_pd{});
}

}  // namespace verbsmith::mlx5
