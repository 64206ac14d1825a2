// Multicast joins and flow rules: the ways in which a QP asks for traffic that does not name it.
#include "soft/device/gid.hpp"
#include "soft/device/queue_pair.hpp"
#include "soft/fault/call.hpp"
#include "soft/soft.hpp"
#include "soft/verbs/operations.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::size_t max_subscriptions = 1 << 13;

struct Flow : ibv_flow {
  std::shared_ptr<Context> owner;
  std::uint32_t qp_number;
  unsigned epoch;
};

std::uint32_t subscribe(Node& node, Qp& qp, const Subscription& subscription) {
  qp.refuse_if_inert();
  const auto is_own = [](const Directory::Entry& entry) { return entry.origin == nullptr; };
  if (std::ranges::count_if(node.directory().entries(), is_own) >= std::ptrdiff_t{max_subscriptions}) {
    refuse(ENOMEM, "this process has its limit of {} flow rules and multicast joins", max_subscriptions);
  }
  qp.subscriptions.reserve(qp.subscriptions.size() + 1);
  return qp.subscriptions.emplace_back(node.subscribe(subscription));
}

void unsubscribe(Node& node, Qp& qp, std::uint32_t id) {
  // What has arrived was sent while the subscription held.
  node.catch_up();
  std::erase(qp.subscriptions, id);
  node.unsubscribe(id);
}

/// This process's own subscriptions of one kind.
std::vector<Directory::Entry> own(const Node& node, Subscription::Kind kind) {
  std::vector<Directory::Entry> entries;
  for (const auto& entry : node.directory().entries()) {
    if (entry.origin == nullptr && entry.subscription.kind == kind) entries.push_back(entry);
  }
  return entries;
}

std::optional<std::uint32_t> find_join(const Node& node, const Qp& qp, const ibv_gid& group) {
  for (const auto& [join, origin, id] : own(node, Subscription::Kind::group)) {
    if (join.qp_number == qp.number() && same_gid(join.group, group)) return id;
  }
  return std::nullopt;
}

void check_group_limits(const Node& node, const ibv_device_attr& limits, const ibv_gid& group) {
  std::vector<std::pair<__be64, __be64>> groups;
  int members = 0;
  for (const auto& entry : own(node, Subscription::Kind::group)) {
    const ibv_gid& joined = entry.subscription.group;
    groups.emplace_back(joined.global.subnet_prefix, joined.global.interface_id);
    members += same_gid(joined, group) ? 1 : 0;
  }
  if (members >= limits.max_mcast_qp_attach || std::ssize(groups) >= limits.max_total_mcast_qp_attach) {
    refuse(ENOMEM, "the device's max_mcast_qp_attach of {} or max_total_mcast_qp_attach of {} is reached",
           limits.max_mcast_qp_attach, limits.max_total_mcast_qp_attach);
  }
  std::ranges::sort(groups);
  if (members == 0 && std::ranges::unique(groups).begin() - groups.begin() >= limits.max_mcast_grp) {
    refuse(ENOMEM, "the device's max_mcast_grp of {} is reached", limits.max_mcast_grp);
  }
}

ibv_flow* create_flow(ibv_qp* handle, ibv_flow_attr* attributes) {
  return pointer_result({"ibv_create_flow", handle}, [&]() -> ibv_flow* {
    Qp& qp = Qp::of(handle);
    Device& device = qp.owner->device;
    device.require(device.has(IBV_DEVICE_MANAGED_FLOW_STEERING), "flow steering");
    device.require(qp.type() == IBV_QPT_RAW_PACKET, "flow rules on any QP but a raw packet QP");
    device.port(attributes->port);
    const Subscription subscription{Subscription::Kind::flow, qp.number(), {}, parse_flow(*attributes)};
    const ControlTurn turn;
    auto flow =
        std::make_unique<Flow>(Flow{{.context = handle->context}, qp.owner, qp.number(), fork_epoch()});
    flow->handle = subscribe(turn.node, qp, subscription);
    return flow.release();
  });
}

int destroy_flow(ibv_flow* handle) {
  return errno_result(Call::teardown("ibv_destroy_flow", handle), [&] {
    const ControlTurn turn;
    const std::unique_ptr<Flow> flow(static_cast<Flow*>(handle));
    auto* qp = static_cast<Qp*>(turn.node.endpoints().find(flow->qp_number));
    if (qp != nullptr && flow->epoch == fork_epoch()) unsubscribe(turn.node, *qp, flow->handle);
  });
}

}  // namespace

void offer_flows(verbs_context& table) {
  table.ibv_create_flow = create_flow;
  table.ibv_destroy_flow = destroy_flow;
}

int verbs::attach_mcast(ibv_qp* handle, const ibv_gid* group, std::uint16_t /*lid*/) {
  return errno_result({"ibv_attach_mcast", handle}, [&] {
    Qp& qp = Qp::of(handle);
    const Device& device = qp.owner->device;
    device.require(device.limits().max_mcast_grp != 0, "multicast");
    if (qp.type() != IBV_QPT_UD) refuse(EINVAL, "only a UD QP can join a multicast group");
    if (!is_multicast(*group)) refuse(EINVAL, "{} is not a multicast GID", gid_text(*group));
    const ControlTurn turn;
    turn.node.join_directory();
    if (find_join(turn.node, qp, *group)) return;
    check_group_limits(turn.node, device.limits(), *group);
    subscribe(turn.node, qp, {Subscription::Kind::group, qp.number(), *group});
  });
}

int verbs::detach_mcast(ibv_qp* handle, const ibv_gid* group, std::uint16_t /*lid*/) {
  return errno_result(Call::teardown("ibv_detach_mcast", handle), [&] {
    const ControlTurn turn;
    Qp& qp = Qp::of(handle);
    if (qp.is_inert()) return;
    const auto id = find_join(turn.node, qp, *group);
    if (!id) refuse(EINVAL, "the QP has not joined {}", gid_text(*group));
    unsubscribe(turn.node, qp, *id);
  });
}

}  // namespace verbsmith::soft
