// The functions of libibverbs that are newer than release 44. Headers that have them declare them alike.
#pragma once

#include "verbsmith/newer_verbs.hpp"

// NOLINTBEGIN(readability-redundant-declaration, bugprone-reserved-identifier)
extern "C" {

ibv_dmah* ibv_alloc_dmah(ibv_context*, ibv_dmah_init_attr*);
int ibv_dealloc_dmah(ibv_dmah*);
ibv_mr* ibv_reg_mr_ex(ibv_pd*, ibv_mr_init_attr*);

int ibv_dm_export_dmabuf_fd(ibv_dm*);
int ibv_query_port_speed(ibv_context*, std::uint32_t port, std::uint64_t* speed);

void* ibv_alloc_buf(ibv_pd*, std::size_t size, ibv_buf**);
void ibv_free_buf(ibv_buf*);
ibv_mr* ibv_reg_buf_mr(ibv_pd*, ibv_buf*, void* address, std::size_t length, int access);
int ibv_export_buf_dmabuf_fd(ibv_buf*);

int _ibv_query_comp_cntr_caps(ibv_context*, ibv_comp_cntr_caps*, std::size_t size);
ibv_comp_cntr* ibv_create_comp_cntr(ibv_context*, ibv_comp_cntr_init_attr*);
int ibv_destroy_comp_cntr(ibv_comp_cntr*);
int ibv_set_comp_cntr(ibv_comp_cntr*, std::uint64_t value);
int ibv_set_err_comp_cntr(ibv_comp_cntr*, std::uint64_t value);
int ibv_inc_comp_cntr(ibv_comp_cntr*, std::uint64_t amount);
int ibv_inc_err_comp_cntr(ibv_comp_cntr*, std::uint64_t amount);
int ibv_read_comp_cntr(ibv_comp_cntr*, std::uint64_t* value);
int ibv_read_err_comp_cntr(ibv_comp_cntr*, std::uint64_t* value);
int ibv_qp_attach_comp_cntr(ibv_qp*, ibv_comp_cntr*, ibv_qp_attach_comp_cntr_attr*);
}
// NOLINTEND(readability-redundant-declaration, bugprone-reserved-identifier)
