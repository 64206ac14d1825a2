// Making, reading and attaching completion counters.
#include <cstring>

#include "rules/rules.hpp"
#include "soft/device/queue_pair.hpp"
#include "soft/fault/call.hpp"
#include "soft/soft.hpp"
#include "soft/verbs/operations.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint32_t max_counters = 1 << 16;

template <typename Access>
int with_counter(const char* call, ibv_comp_cntr* handle, Access access) noexcept {
  CompletionCounter& counter = CompletionCounter::of(handle);
  return errno_result(Call::local(call, &counter), [&] {
    const Turn turn;
    // A program that waits on a counter may never poll, and acknowledgements that nobody asked for come late.
    turn.node.catch_up();
    access(counter);
  });
}

}  // namespace

int verbs::query_comp_cntr_caps(ibv_context* context, ibv_comp_cntr_caps* capabilities, std::size_t size) {
  return errno_result({"ibv_query_comp_cntr_caps", context}, [&] {
    const newer::CompCntrCaps own{.max_value = UINT64_MAX,
                                  .max_counters = max_counters,
                                  .supported_qp_attach_ops = AttachedCounters::all_work};
    std::memset(capabilities, 0, size);
    std::memcpy(capabilities, &own, std::min(size, sizeof own));
  });
}

ibv_comp_cntr* verbs::create_comp_cntr(ibv_context* context, ibv_comp_cntr_init_attr* attributes) {
  return pointer_result({"ibv_create_comp_cntr", context}, [&] {
    const auto& wanted = newer::layout_of<newer::CompCntrInitAttr>(attributes);
    refuse_unknown(wanted.comp_mask, 0, "comp_mask");
    refuse_unknown(wanted.flags, 0, "flags");
    if (wanted.type > newer::IBV_COMP_CNTR_TYPE_BYTES) {
      refuse(EINVAL, "type is {}, which is neither IBV_COMP_CNTR_TYPE_WRS nor _BYTES", wanted.type);
    }
    const ControlTurn turn;
    Context& owner = Context::of(context);
    auto* counter =
        new CompletionCounter{{context, HandleTable::new_handle()},
                              owner.share(),
                              claim(owner.device.completion_counters, max_counters, "max_counters"),
                              wanted.type == newer::IBV_COMP_CNTR_TYPE_BYTES};
    return newer::native_of<newer::CompCntr>(*counter);
  });
}

int verbs::destroy_comp_cntr(ibv_comp_cntr* handle) {
  CompletionCounter& counter = CompletionCounter::of(handle);
  return errno_result(Call::teardown("ibv_destroy_comp_cntr", &counter), [&] {
    const ControlTurn turn;
    refuse_if_used(counter.users, "completion counter");
    delete &counter;
  });
}

int verbs::set_comp_cntr(ibv_comp_cntr* handle, std::uint64_t value) {
  return with_counter("ibv_set_comp_cntr", handle, [&](auto& counter) { counter.completed = value; });
}

int verbs::set_err_comp_cntr(ibv_comp_cntr* handle, std::uint64_t value) {
  return with_counter("ibv_set_err_comp_cntr", handle, [&](auto& counter) { counter.failed = value; });
}

int verbs::inc_comp_cntr(ibv_comp_cntr* handle, std::uint64_t amount) {
  return with_counter("ibv_inc_comp_cntr", handle, [&](auto& counter) { counter.completed += amount; });
}

int verbs::inc_err_comp_cntr(ibv_comp_cntr* handle, std::uint64_t amount) {
  return with_counter("ibv_inc_err_comp_cntr", handle, [&](auto& counter) { counter.failed += amount; });
}

int verbs::read_comp_cntr(ibv_comp_cntr* handle, std::uint64_t* value) {
  return with_counter("ibv_read_comp_cntr", handle, [&](const auto& counter) { *value = counter.completed; });
}

int verbs::read_err_comp_cntr(ibv_comp_cntr* handle, std::uint64_t* value) {
  return with_counter("ibv_read_err_comp_cntr", handle,
                      [&](const auto& counter) { *value = counter.failed; });
}

int verbs::qp_attach_comp_cntr(ibv_qp* handle, ibv_comp_cntr* counter,
                               ibv_qp_attach_comp_cntr_attr* attributes) {
  return errno_result({"ibv_qp_attach_comp_cntr", handle}, [&] {
    const auto& wanted = newer::layout_of<newer::QpAttachCompCntrAttr>(attributes);
    refuse_unknown(wanted.comp_mask, 0, "comp_mask");
    refuse_unknown(wanted.op_mask, AttachedCounters::all_work, "op_mask");
    if (wanted.op_mask == 0) refuse(EINVAL, "op_mask names no operation");
    const ControlTurn turn;
    Qp& qp = Qp::of(handle);
    qp.refuse_if_inert();
    qp.owner->check_owns(CompletionCounter::of(counter).context, "completion counter");
    if (qp.state() != IBV_QPS_RESET && qp.state() != IBV_QPS_INIT) {
      refuse(EINVAL, "the QP is in {}, and this needs RESET or INIT", rules::qp_state_name(qp.state()));
    }
    if (const std::uint32_t taken = qp.counters.attached() & wanted.op_mask) {
      refuse(EBUSY, "the QP has a counter for the operations {:#x} already", taken);
    }
    qp.counters.attach(CompletionCounter::of(counter), wanted.op_mask);
  });
}

}  // namespace verbsmith::soft
