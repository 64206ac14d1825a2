#include "soft/frontend/rdmacm/multicast.hpp"

#include <algorithm>
#include <cstring>

#include "soft/frontend/rdmacm/events.hpp"
#include "soft/frontend/rdmacm/verbs_failure.hpp"
#include "soft/frontend/rdmacm/verbs_table.hpp"

namespace verbsmith::soft::cm {
namespace {

constexpr std::uint32_t multicast_qp_num = 0xffffff;

// RoCE v2 uses the IP address as the GID. InfiniBand maps it as RFC 4391 says, and has a LID for each group.
Membership membership_of(const Id& id, const Address& group) {
  Membership membership{.group = group, .gid = group.gid()};
  if (id.local.is_ethernet()) return membership;
  std::uint8_t* gid = membership.gid.raw;
  if (group.is_ipv4()) {
    constexpr std::array<std::uint8_t, 12> prefix{0xff, 0x12, 0x40, 0x1b, 0xff, 0xff};
    std::ranges::copy(prefix, gid);
    gid[prefix.size()] &= 0x0f;
  }
  membership.lid = 0xc000 + (gid[14] << 8 | gid[15]) % 0x3fff;
  return membership;
}

auto find_membership(Id& id, const Address& group) {
  return std::ranges::find_if(id.memberships,
                              [&](const auto& joined) { return joined.group.same_host(group); });
}

void join(Id& id, const sockaddr* address, bool send_only, void* context) {
  const auto group = Address::from(address);
  id.require({State::bound, State::address_resolved}, "join a multicast group");
  std::ignore = id.device();
  if (!id.is_datagram()) refuse(EINVAL, "multicast needs a datagram port space, such as RDMA_PS_UDP");
  if (!group.is_multicast()) refuse(EINVAL, "{} is not a multicast address", group.host_text());
  if (find_membership(id, group) != id.memberships.end()) {
    refuse(EADDRINUSE, "the id has joined {} already", group.host_text());
  }
  Membership& membership = id.memberships.emplace_back(membership_of(id, group));
  membership.send_only = send_only;
  id.post(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud = {
      .private_data = context,
      .ah_attr = path_from(id.local, membership.gid, membership.lid, id.tos),
      .qp_num = multicast_qp_num,
      .qkey = RDMA_UDP_QKEY,
  };
}

}  // namespace

void attach_to_group(Id& id, const ibv_gid& gid) {
  for (Membership& membership : id.memberships) {
    if (std::memcmp(&membership.gid, &gid, sizeof gid) != 0) continue;
    if (id.qp == nullptr || membership.send_only || membership.attached) return;
    checked(libibverbs().attach_mcast(id.qp, &membership.gid, membership.lid));
    membership.attached = true;
  }
}

void detach_from_group(const rdma_cm_id& id, Membership& membership) {
  if (std::exchange(membership.attached, false) && id.qp != nullptr) {
    libibverbs().detach_mcast(id.qp, &membership.gid, membership.lid);
  }
}

int join_multicast(rdma_cm_id* handle, sockaddr* address, void* context) {
  return start_and_complete("rdma_join_multicast", handle,
                            [&](Id& id) { join(id, address, false, context); });
}

int join_multicast_ex(rdma_cm_id* handle, rdma_cm_join_mc_attr_ex* attributes, void* context) {
  return start_and_complete("rdma_join_multicast", handle, [&](Id& id) {
    if (attributes == nullptr) refuse(EINVAL, "the attributes are null");
    const std::uint32_t mask = attributes->comp_mask;
    if (mask >= RDMA_CM_JOIN_MC_ATTR_RESERVED) refuse(EOPNOTSUPP, "comp_mask {:#x} has unknown bits", mask);
    if ((mask & RDMA_CM_JOIN_MC_ATTR_ADDRESS) == 0 || (mask & RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) == 0) {
      refuse(EINVAL, "comp_mask must announce both the address and the join flags");
    }
    const std::uint32_t flags = attributes->join_flags;
    if (flags >= RDMA_MC_JOIN_FLAG_RESERVED) refuse(EINVAL, "join_flags {} is unknown", flags);
    join(id, attributes->addr, flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context);
  });
}

int leave_multicast(rdma_cm_id* handle, sockaddr* address) {
  return with_id("rdma_leave_multicast", handle, [&](Id& id) {
    const auto group = Address::from(address);
    const auto membership = find_membership(id, group);
    if (membership == id.memberships.end())
      refuse(EADDRNOTAVAIL, "the id has not joined {}", group.host_text());
    detach_from_group(id, *membership);
    id.memberships.erase(membership);
  });
}

}  // namespace verbsmith::soft::cm
