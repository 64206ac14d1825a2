// Making, reading and attaching completion counters.
#include <cstring>

#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft {
namespace {

struct CounterHandle : newer::CompCntr {
  static CounterHandle& of(ibv_comp_cntr* counter) noexcept {
    return static_cast<CounterHandle&>(newer::layout_of<newer::CompCntr>(counter));
  }

  Owner owner;
  CompletionCounter counter;
};

template <typename Access>
int with_counter(const char* call, ibv_comp_cntr* handle, Access access) noexcept {
  CounterHandle& named = CounterHandle::of(handle);
  return errno_result(Call::local(call, &named), [&] {
    const CallGuard guard;
    // A program that waits on a counter may never poll, and ACKs that nobody asked for come late.
    guard.runtime().fabric().catch_up();
    access(named.counter.values());
  });
}

}  // namespace

int verbs::query_comp_cntr_caps(ibv_context* context, ibv_comp_cntr_caps* capabilities, std::size_t size) {
  return errno_result({"ibv_query_comp_cntr_caps", context}, [&] {
    const newer::CompCntrCaps own{.max_value = UINT64_MAX,
                                  .max_counters = Device::max_completion_counters,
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
    const ControlGuard guard;
    ContextHandle& owner = ContextHandle::of(context);
    auto* named = new CounterHandle{{context, guard.engine().new_handle()},
                                    owner.share(),
                                    {owner.device, wanted.type == newer::IBV_COMP_CNTR_TYPE_BYTES}};
    return newer::native_of<newer::CompCntr>(*named);
  });
}

int verbs::destroy_comp_cntr(ibv_comp_cntr* handle) {
  CounterHandle& named = CounterHandle::of(handle);
  return errno_result(Call::teardown("ibv_destroy_comp_cntr", &named), [&] {
    const ControlGuard guard;
    named.counter.refuse_if_used("completion counter");
    delete &named;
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
    const ControlGuard guard;
    CounterHandle& named = CounterHandle::of(counter);
    QpHandle::of(handle).owner->check_owns(named.context, "completion counter");
    QpHandle::target_of(handle).attach_counter(named.counter, wanted.op_mask);
  });
}

}  // namespace verbsmith::soft
