// Multicast joins and flow rules: the ways in which a QP asks for traffic that does not name it.
#include "soft/engine/queue_pair.hpp"
#include "soft/wire/gid.hpp"

namespace verbsmith::soft {
namespace {

bool is_own_join(const Subscriptions::Entry& entry) {
  return entry.is_own() && entry.subscription.kind == Subscription::Kind::group;
}

std::optional<std::uint32_t> find_join(const Qp& qp, const ibv_gid& group) {
  for (const auto& entry : qp.engine().subscriptions().entries()) {
    const Subscription& join = entry.subscription;
    if (is_own_join(entry) && join.qp_number == qp.number() && same_gid(join.group, group)) return entry.id;
  }
  return std::nullopt;
}

void check_group_limits(const Device& device, const ibv_gid& group) {
  const ibv_device_attr& limits = device.limits();
  std::vector<std::pair<__be64, __be64>> groups;
  int members = 0;
  for (const auto& entry : device.engine().subscriptions().entries()) {
    const Qp* member =
        is_own_join(entry) ? device.engine().qps().find(entry.subscription.qp_number) : nullptr;
    if (member == nullptr || &member->device() != &device) continue;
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

}  // namespace

std::uint32_t Qp::subscribe(const Subscription& subscription) {
  refuse_if_orphaned();
  subscriptions_.reserve(subscriptions_.size() + 1);
  return subscriptions_.emplace_back(engine_.subscribe(subscription));
}

void Qp::join_group(const ibv_gid& group) {
  device().require(device().limits().max_mcast_grp != 0, "multicast");
  if (type_ != IBV_QPT_UD) refuse(EINVAL, "only a UD QP can join a multicast group");
  if (!is_multicast(group)) refuse(EINVAL, "{} is not a multicast GID", gid_text(group));
  if (find_join(*this, group)) return;
  check_group_limits(device(), group);
  subscribe({Subscription::Kind::group, number_, group});
}

void Qp::leave_group(const ibv_gid& group) {
  if (is_orphaned()) return;
  const auto id = find_join(*this, group);
  if (!id) refuse(EINVAL, "the QP has not joined {}", gid_text(group));
  remove_flow(*id);
}

std::uint32_t Qp::add_flow(const ibv_flow_attr& attributes) {
  device().require(device().has(IBV_DEVICE_MANAGED_FLOW_STEERING), "flow steering");
  device().require(type_ == IBV_QPT_RAW_PACKET, "flow rules on any QP but a raw packet QP");
  device().port(attributes.port);
  return subscribe({Subscription::Kind::flow, number_, {}, parse_flow(attributes)});
}

void Qp::remove_flow(std::uint32_t id) noexcept {
  if (is_orphaned()) return;
  // What has arrived was sent while the subscription held.
  engine_.fabric().catch_up();
  std::erase(subscriptions_, id);
  engine_.unsubscribe(id);
}

void Qp::check_can_be_destroyed() const {
  if (!is_orphaned() && !subscriptions_.empty()) {
    refuse(EBUSY, "the QP still has {} multicast group(s) or flow rule(s)", subscriptions_.size());
  }
}

}  // namespace verbsmith::soft
