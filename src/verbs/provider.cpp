#include "verbs/provider.hpp"

#include <dlfcn.h>

#include <array>
#include <cerrno>
#include <string_view>

#include "driver/provider_functions.hpp"
#include "support/environment.hpp"

namespace verbsmith::detail {
namespace {

struct Known {
  std::string_view library;
  Provider provider;
};

// As of rdma-core 65.
constexpr Known known_providers[] = {
    {"libmlx5",
     {.shares_cq_lock = true,
      .posts_take_cq_lock = true,
      .has_lockless_cqs = true,
      .keeps_last_entry = true,
      .counts_setters = true,
      .overflows_batches = true,
      .scatters_to_cq = true,
      .packs_wallclock = true,
      .cannot_free_opened_qps = true}},
    {"libmlx4", {.shares_cq_lock = true, .posts_take_cq_lock = true, .has_lockless_cqs = true}},
    {"libhns", {.shares_cq_lock = true, .posts_take_cq_lock = true}},
    {"libionic", {.shares_cq_lock = true, .posts_take_cq_lock = true}},
    {"libefa", {.shares_cq_lock = true, .has_srd = true}},
    {"libbnxt_re", {.shares_cq_lock = true}},
    {"librxe", {.shares_cq_lock = true, .needs_one_entry_per_batch = true, .has_endless_retries = true}},
};

/// Of irdma, siw, cxgb4, erdma and the rest, whose files are named as in "libsiw-rdmav34.so".
constexpr Provider other_provider{.shares_cq_lock = true, .has_bare_qps = true};

/// A function of the provider's. Tracers and emulated cards put their own in the place of the data path's.
const void* code_of(const ibv_context* context) {
  const verbs_context* extended = verbs_get_ctx_op(const_cast<ibv_context*>(context), query_device_ex);
  return extended != nullptr ? reinterpret_cast<const void*>(extended->query_device_ex)
                             : reinterpret_cast<const void*>(context->ops.post_send);
}

const char* path_of(const void* code) {
  Dl_info library{};
  return dladdr(code, &library) != 0 && library.dli_fname != nullptr ? library.dli_fname : "";
}

Provider provider_at(std::string_view path) {
  const std::string_view file = path.substr(path.rfind('/') + 1);
  for (const Known& known : known_providers) {
    if (file.starts_with(known.library)) return known.provider;
  }
  if (file.find("-rdmav") != std::string_view::npos) return other_provider;
  // The soft device has no such lock, but in strict mode it reports the calls that would wait for one.
  const bool is_strict = support::setting("VERBSMITH_STRICT") == "1";
  return {.shares_cq_lock = is_strict, .posts_take_cq_lock = is_strict};
}

/// Where a provider lacks it, as bnxt_re does in rdma-core 44, libibverbs stands in, and the QPs are bare
/// ones.
bool has_own_create_qp_ex(const ibv_context* context, std::string_view library) {
  const verbs_context* extended = verbs_get_ctx_op(const_cast<ibv_context*>(context), create_qp_ex);
  return extended != nullptr && path_of(reinterpret_cast<const void*>(extended->create_qp_ex)) == library;
}

}  // namespace

Provider provider_of(const ibv_context* context) noexcept {
  // dladdr searches a symbol table, which takes longer than making a QP. Providers are never unloaded.
  thread_local const void* latest_code = nullptr;
  thread_local Provider latest;
  if (const void* code = code_of(context); code != latest_code) {
    const std::string_view library = path_of(code);
    latest = provider_at(library);
    if (latest.shares_cq_lock && !has_own_create_qp_ex(context, library)) latest.has_bare_qps = true;
    latest_code = code;
  }
  return latest;
}

// No call reports it. But ibv_post_send looks for room before it looks at a request, so it is given one that
// it refuses with another code. Refusing resets the fence that follows a bind or an invalidation, so the QPs
// that have those get a bind, which sets it. That is a cost to the card, and so not one for every batch.
bool is_send_queue_full(ibv_qp* qp) noexcept {
  if (qp->state != IBV_QPS_RTS && qp->state != IBV_QPS_SQD && qp->state != IBV_QPS_ERR) return false;
  ibv_send_wr request{};
  ibv_mw window{};
  ibv_sge beyond_max_tso{.length = UINT32_MAX};
  std::array<ibv_ah, 16> route{};  // libmlx5 copies an address from behind the handle
  if (qp->qp_type == IBV_QPT_RAW_PACKET) {
    request.opcode = IBV_WR_TSO;  // with no header
  } else if (qp->qp_type == IBV_QPT_UD) {
    request = {.sg_list = &beyond_max_tso, .num_sge = 1, .opcode = IBV_WR_TSO};
    request.wr.ud.ah = route.data();
  } else {
    request.opcode = IBV_WR_BIND_MW;
    request.bind_mw = {.mw = &window, .bind_info = {.length = UINT64_MAX}};
  }
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(qp, &request, &refused) == ENOMEM;
}

ibv_qp* create_qp_without_scatter(ibv_context* context, ibv_qp_init_attr_ex& attributes) {
  return driver::create_qp_without_scatter(path_of(code_of(context)), context, attributes);
}

int close_opened_qp(ibv_qp* qp) noexcept {
  return driver::destroy_kernel_qp(path_of(code_of(qp->context)), qp);
}

}  // namespace verbsmith::detail
