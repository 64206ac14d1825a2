// The functions of libmlx5 that are newer than release 44. Headers that have them declare them alike.
#pragma once

#include <infiniband/mlx5dv.h>

#include <cstddef>
#include <cstdint>

// The newest headers send this name to `__mlx5dv_create_flow`, and then declare no function of it.
#undef mlx5dv_create_flow

struct mlx5dv_export_sizes;

// NOLINTBEGIN(readability-redundant-declaration, bugprone-reserved-identifier)
extern "C" {

ibv_flow* mlx5dv_create_flow(mlx5dv_flow_matcher*, mlx5dv_flow_match_parameters*, std::size_t count,
                             mlx5dv_flow_action_attr[]);
ibv_flow* __mlx5dv_create_flow(mlx5dv_flow_matcher*, mlx5dv_flow_match_parameters*, std::size_t count,
                               mlx5dv_flow_action_attr[], std::size_t action_size);

ibv_mr* mlx5dv_reg_dmabuf_mr(ibv_pd*, std::uint64_t offset, std::size_t length, std::uint64_t iova, int fd,
                             int access, int mlx5_access);
int mlx5dv_get_data_direct_sysfs_path(ibv_context*, char* path, std::size_t size);
int mlx5dv_devx_uar_export_dmabuf_fd(mlx5dv_devx_uar*);

void _mlx5dv_get_export_sizes(mlx5dv_export_sizes*, std::size_t size);
int mlx5dv_devx_obj_export(mlx5dv_devx_obj*, void* data);
mlx5dv_devx_obj* mlx5dv_devx_obj_import(ibv_context*, void* data);
void mlx5dv_devx_obj_unimport(mlx5dv_devx_obj*);
int mlx5dv_devx_umem_export(mlx5dv_devx_umem*, void* data);
mlx5dv_devx_umem* mlx5dv_devx_umem_import(ibv_context*, void* data);
void mlx5dv_devx_umem_unimport(mlx5dv_devx_umem*);
int mlx5dv_var_export(mlx5dv_var*, void* data);
mlx5dv_var* mlx5dv_var_import(ibv_context*, void* data);
void mlx5dv_var_unimport(mlx5dv_var*);
}
// NOLINTEND(readability-redundant-declaration, bugprone-reserved-identifier)
