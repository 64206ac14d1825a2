// Multicast joins and flow rules.
#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft {
namespace {

struct FlowHandle : ibv_flow {
  Owner owner;
  std::weak_ptr<Qp> qp;
};

ibv_flow* create_flow(ibv_qp* handle, ibv_flow_attr* attributes) {
  return pointer_result({"ibv_create_flow", handle}, [&]() -> ibv_flow* {
    const QpHandle& named = QpHandle::of(handle);
    const ControlGuard guard;
    auto flow = std::make_unique<FlowHandle>(FlowHandle{{.context = handle->context}, named.owner, named.qp});
    flow->handle = named.qp->add_flow(*attributes);
    return flow.release();
  });
}

int destroy_flow(ibv_flow* handle) {
  return errno_result(Call::teardown("ibv_destroy_flow", handle), [&] {
    const ControlGuard guard;
    const std::unique_ptr<FlowHandle> flow(static_cast<FlowHandle*>(handle));
    if (const auto qp = flow->qp.lock()) qp->remove_flow(flow->handle);
  });
}

}  // namespace

void offer_flows(verbs_context& table) {
  table.ibv_create_flow = create_flow;
  table.ibv_destroy_flow = destroy_flow;
}

int verbs::attach_mcast(ibv_qp* handle, const ibv_gid* group, std::uint16_t /*lid*/) {
  return errno_result({"ibv_attach_mcast", handle}, [&] {
    const ControlGuard guard;
    guard.runtime().follow_subscriptions();
    QpHandle::target_of(handle).join_group(*group);
  });
}

int verbs::detach_mcast(ibv_qp* handle, const ibv_gid* group, std::uint16_t /*lid*/) {
  return errno_result(Call::teardown("ibv_detach_mcast", handle), [&] {
    const ControlGuard guard;
    QpHandle::target_of(handle).leave_group(*group);
  });
}

}  // namespace verbsmith::soft
