#include "soft/fabric/host.hpp"

#include <arpa/inet.h>
#include <endian.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <memory>

#include "soft/fabric/names/names.hpp"
#include "soft/refusal.hpp"
#include "soft/wire/gid.hpp"
#include "support/environment.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint32_t loopback_interface = 1;
constexpr std::uint32_t unicast_lids = 0xbfff;
constexpr std::uint32_t lids_a_host = 16;

ibv_gid ipv6_gid(const in6_addr& address) {
  ibv_gid gid{};
  std::memcpy(gid.raw, &address, sizeof gid.raw);
  return gid;
}

}  // namespace

HostId host_named(const ibv_gid& address) noexcept {
  // The inodes of namespaces have the top bit set, so the two kinds of id never meet.
  const std::uint64_t hash = name_hash({reinterpret_cast<const char*>(address.raw), sizeof address.raw});
  return static_cast<HostId>(hash >> 33) | 1;
}

std::vector<ibv_gid_entry> interface_gids() {
  const in_addr loopback{htonl(INADDR_LOOPBACK)};
  std::vector<ibv_gid_entry> entries{{.gid = ipv4_gid(&loopback), .ndev_ifindex = loopback_interface},
                                     {.gid = ipv6_gid(in6addr_loopback), .ndev_ifindex = loopback_interface}};
  ifaddrs* list = nullptr;
  // A sandbox may forbid the query; loopback is enough to work with.
  if (::getifaddrs(&list) != 0) return entries;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);
  for (const ifaddrs* item = list; item != nullptr; item = item->ifa_next) {
    const sockaddr* address = item->ifa_addr;
    if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) continue;
    const auto gid = address->sa_family == AF_INET
                         ? ipv4_gid(&reinterpret_cast<const sockaddr_in*>(address)->sin_addr)
                         : ipv6_gid(reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
    if (!lists_gid(entries, gid))
      entries.push_back({.gid = gid, .ndev_ifindex = ::if_nametoindex(item->ifa_name)});
  }
  return entries;
}

const ThisHost& ThisHost::get() {
  // Never destroyed, since the helper may outlive static destructors.
  static const ThisHost& host = *new ThisHost;
  return host;
}

ThisHost::ThisHost() {
  // First, so that a bad folder is refused with or without an address.
  const bool has_folder = !support::setting("VERBSMITH_FABRIC_DIR").empty() && has_fabric_folder();
  if (const std::string_view text = support::setting("VERBSMITH_ADDRESS"); !text.empty()) {
    address_ = parse_host_address(text, "VERBSMITH_ADDRESS");
    id_ = host_named(*address_);
  } else if (has_folder) {
    struct stat status{};
    if (::stat("/proc/self/ns/net", &status) != 0)
      refuse_errno("read /proc/self/ns/net, which names its host");
    id_ = static_cast<HostId>(status.st_ino);
  }
  for (const ibv_gid_entry& entry : gids()) {
    if (!is_loopback(entry.gid) && !is_link_local(entry.gid)) addresses_.push_back(entry.gid);
  }
  if (is_default()) return;
  // By the address if there is one, so that they are the same in each run. LIDs are too few for a hash: they
  // count up within a subnet, from a start that is a hash of that.
  std::uint64_t number = id_;
  if (!addresses_.empty()) {
    const auto& bytes = addresses_[0].raw;
    number = (name_hash({reinterpret_cast<const char*>(bytes), sizeof bytes - 2}) >> 1) +
             (bytes[14] << 8 | bytes[15]);
  }
  lid_offset_ = (1 + number % (unicast_lids / lids_a_host - 1)) * lids_a_host;
  // In the three bytes that devices and ports have in common, and beside the LID's offset.
  guid_offset_ = (number >> 12) << 40 | lid_offset_;
}

std::vector<ibv_gid_entry> ThisHost::gids() const {
  std::vector<ibv_gid_entry> entries = interface_gids();
  if (address_) {
    std::erase_if(entries, [](const auto& entry) { return !is_loopback(entry.gid); });
    entries.push_back({.gid = *address_, .ndev_ifindex = loopback_interface});
  }
  const auto rank = [](const ibv_gid_entry& entry) {
    return is_link_local(entry.gid) ? 3 : is_loopback(entry.gid) ? 2 : is_ipv4(entry.gid) ? 0 : 1;
  };
  if (is_default()) return entries;
  // Not `stable_sort`, at which Clang warns about GCC 12's library.
  std::multimap<int, ibv_gid_entry> ranked;
  for (const ibv_gid_entry& entry : entries) ranked.emplace(rank(entry), entry);
  std::ranges::transform(ranked, entries.begin(), [](const auto& each) { return each.second; });
  return entries;
}

bool ThisHost::has(const ibv_gid& address) const {
  if (is_loopback(address)) return true;
  return address_ ? same_gid(*address_, address) : lists_gid(interface_gids(), address);
}

__be64 ThisHost::own_guid(__be64 guid) const noexcept { return htobe64(be64toh(guid) + guid_offset_); }

std::uint16_t ThisHost::own_lid(std::uint16_t lid) const noexcept {
  return lid == 0 || lid > unicast_lids ? lid : 1 + (lid - 1 + lid_offset_) % unicast_lids;
}

void ThisHost::personalise(DeviceProfile& profile) const noexcept {
  ibv_device_attr& attributes = profile.attributes.orig_attr;
  attributes.node_guid = own_guid(attributes.node_guid);
  attributes.sys_image_guid = own_guid(attributes.sys_image_guid);
  for (ibv_port_attr& port : profile.ports) port.lid = own_lid(port.lid);
}

ibv_gid ThisHost::personalised(const ibv_gid& address) const noexcept {
  if (const auto lid = lid_of(address)) return lid_address(own_lid(*lid));
  ibv_gid own = address;
  own.global.interface_id = own_guid(address.global.interface_id);
  return own;
}

}  // namespace verbsmith::soft
