// Completion counters, which the soft device lacks.
#include "soft/refusal.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft {
namespace {

int unsupported() noexcept { return record_failure(EOPNOTSUPP, "the soft device lacks completion counters"); }

}  // namespace

int verbs::query_comp_cntr_caps(ibv_context*, ibv_comp_cntr_caps*, std::size_t) { return unsupported(); }
ibv_comp_cntr* verbs::create_comp_cntr(ibv_context*, ibv_comp_cntr_init_attr*) {
  unsupported();
  return nullptr;
}
int verbs::destroy_comp_cntr(ibv_comp_cntr*) { return unsupported(); }
int verbs::set_comp_cntr(ibv_comp_cntr*, std::uint64_t) { return unsupported(); }
int verbs::set_err_comp_cntr(ibv_comp_cntr*, std::uint64_t) { return unsupported(); }
int verbs::inc_comp_cntr(ibv_comp_cntr*, std::uint64_t) { return unsupported(); }
int verbs::inc_err_comp_cntr(ibv_comp_cntr*, std::uint64_t) { return unsupported(); }
int verbs::read_comp_cntr(ibv_comp_cntr*, std::uint64_t*) { return unsupported(); }
int verbs::read_err_comp_cntr(ibv_comp_cntr*, std::uint64_t*) { return unsupported(); }
int verbs::qp_attach_comp_cntr(ibv_qp*, ibv_comp_cntr*, ibv_qp_attach_comp_cntr_attr*) {
  return unsupported();
}

}  // namespace verbsmith::soft
