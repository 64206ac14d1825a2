#include "soft/engine/gid_table.hpp"

#include <algorithm>

namespace verbsmith::soft {
namespace {

/// A host with fewer addresses of a kind than the profile has repeats its best, so that every slot works.
ibv_gid_entry address_for(const GidSlot& slot, std::span<const ibv_gid_entry> candidates) {
  std::vector<ibv_gid_entry> of_kind;
  for (const ibv_gid_entry& entry : candidates) {
    if (kind_of(entry.gid) == slot.kind) of_kind.push_back(entry);
  }
  if (of_kind.empty()) return {};
  return of_kind[slot.address < of_kind.size() ? slot.address : 0];
}

}  // namespace

std::vector<ibv_gid_entry> fill_gid_table(const ibv_port_attr& port, const std::optional<GidShape>& shape,
                                          const ibv_gid& link_local,
                                          std::span<const ibv_gid_entry> addresses) {
  if (port.link_layer != IBV_LINK_LAYER_ETHERNET) return {{.gid = link_local, .gid_type = IBV_GID_TYPE_IB}};
  std::vector<ibv_gid_entry> own{
      {.gid = link_local, .ndev_ifindex = addresses.empty() ? 0 : addresses.front().ndev_ifindex}};
  own.insert(own.end(), addresses.begin(), addresses.end());
  if (!shape) {
    own.resize(std::min<std::size_t>(own.size(), port.gid_tbl_len));
    for (ibv_gid_entry& entry : own) entry.gid_type = IBV_GID_TYPE_ROCE_V2;
    return own;
  }
  std::vector<ibv_gid_entry> table(1);
  for (const GidSlot& slot : *shape) {
    table.resize(std::max<std::size_t>(table.size(), slot.index + 1));
    table[slot.index] = address_for(slot, own);
    table[slot.index].gid_type = slot.type;
  }
  return table;
}

}  // namespace verbsmith::soft
