// A context's queries. Each `create_` call is defined beside the class that it creates.
#include "verbsmith/context.hpp"

#include <endian.h>

#include <algorithm>
#include <tuple>

#include "verbs/explain.hpp"
#include "verbs/resource.hpp"

namespace verbsmith {

using namespace detail;

namespace {

GidEntry from_native(const ibv_gid_entry& entry) {
  return {Gid::from_native(entry.gid), entry.gid_index, entry.port_num, static_cast<GidType>(entry.gid_type),
          entry.ndev_ifindex};
}

}  // namespace

ibv_device_attr Context::query_device() const {
  ibv_device_attr attributes{};
  check(verbs().query_device(live(*this), &attributes), native(), "query the device");
  return attributes;
}

ibv_device_attr_ex Context::query_device_ex(const ibv_query_device_ex_input& input) const {
  ibv_context* context = live(*this);
  if (input.comp_mask != 0) {
    throw Error(EINVAL,
                format("cannot query {}: comp_mask is {:#x}, but must be 0", name(), input.comp_mask));
  }
  ibv_device_attr_ex attributes{};
  const verbs_context* extended = verbs_get_ctx_op(context, query_device_ex);
  const int result = extended != nullptr
                         ? extended->query_device_ex(context, &input, &attributes, sizeof(attributes))
                         : EOPNOTSUPP;
  if (result == EOPNOTSUPP || result == ENOSYS) return {.orig_attr = query_device()};
  check(result, context, "query the device");
  return attributes;
}

DeviceFeatures Context::features() const {
  const ibv_device_attr_ex attributes = query_device_ex();
  return DeviceFeatures{attributes.device_cap_flags_ex | attributes.orig_attr.device_cap_flags};
}

ibv_port_attr Context::query_port(std::uint8_t port) const {
  ibv_context* context = live(*this);
  ibv_port_attr attributes{};
  const verbs_context* extended = verbs_get_ctx_op(context, query_port);
  const int result =
      extended != nullptr
          ? extended->query_port(context, port, &attributes, sizeof(attributes))
          : verbs().query_port(context, port, reinterpret_cast<_compat_ibv_port_attr*>(&attributes));
  if (result != 0)
    throw Failure(result).explained(context, "query a port", [&] { return port_problem(*this, port); });
  return attributes;
}

std::uint64_t Context::query_port_speed(std::uint32_t port) const {
  std::uint64_t speed = 0;
  if (const int result = verbs().query_port_speed(live(*this), port, &speed); result != 0) {
    const Failure failure(result);
    throw failure.explained(native(), "query a port's speed", [&] {
      return failure.code() == EOPNOTSUPP ? Problem() : port_problem(*this, port);
    });
  }
  return speed;
}

Gid Context::query_gid(std::uint8_t port, int index) const {
  ibv_gid gid{};
  if (const int result = verbs().query_gid(live(*this), port, index, &gid); result != 0) {
    throw Failure(result).explained(native(), "query a GID", [&] { return gid_problem(*this, port, index); });
  }
  return Gid::from_native(gid);
}

GidEntry Context::query_gid_entry(std::uint32_t port, std::uint32_t index, std::uint32_t flags) const {
  ibv_gid_entry entry{};
  if (const int result = verbs().query_gid_ex(live(*this), port, index, &entry, flags, sizeof(entry));
      result != 0) {
    throw Failure(result).explained(native(), "query a GID", [&] { return gid_problem(*this, port, index); });
  }
  return from_native(entry);
}

std::span<ibv_gid_entry> Context::query_gid_table(std::span<ibv_gid_entry> entries,
                                                  std::uint32_t flags) const {
  const ssize_t count =
      verbs().query_gid_table(live(*this), entries.data(), entries.size(), flags, sizeof(ibv_gid_entry));
  if (count < 0) {
    const Failure failure(static_cast<int>(count));
    throw failure.error(native(), format("read the GID table into {} entries", entries.size()));
  }
  return entries.first(count);
}

std::vector<GidEntry> Context::query_gid_table() const {
  std::size_t slots = 0;
  for (int port = query_device().phys_port_cnt; port > 0; --port) slots += query_port(port).gid_tbl_len;
  // The kernel takes at most 64 KiB of entries in one call.
  std::vector<ibv_gid_entry> buffer(std::min(slots, UINT16_MAX / sizeof(ibv_gid_entry)));
  std::vector<GidEntry> entries;
  for (const ibv_gid_entry& entry : query_gid_table(buffer)) entries.push_back(from_native(entry));
  return entries;
}

GidEntry Context::pick_gid(std::uint8_t port, const std::optional<Gid>& peer) const {
  std::vector<GidEntry> entries = query_gid_table();
  std::erase_if(entries, [&](const GidEntry& entry) { return entry.port != port; });
  if (entries.empty()) {
    const Problem cause = port_problem(*this, port);
    throw Error(ENODATA, format("port {} of {} has no GID: {}", port, name(),
                                cause.value_or("bring its network interface up, with an address")));
  }
  const auto merit = [&](const GidEntry& entry) {
    const Gid& gid = entry.gid;
    const bool like_peer =
        peer && gid.is_ipv4() == peer->is_ipv4() && gid.is_link_local() == peer->is_link_local();
    return std::tuple(entry.type == GidType::roce_v2, gid == peer, like_peer, gid.is_ipv4(),
                      !gid.is_link_local());
  };
  return *std::ranges::max_element(entries, {}, merit);
}

std::uint16_t Context::query_pkey(std::uint8_t port, int index) const {
  __be16 pkey = 0;
  if (const int result = verbs().query_pkey(live(*this), port, index, &pkey); result != 0) {
    throw Failure(result).explained(native(), "query a P_Key", [&]() -> Problem {
      if (Problem problem = port_problem(*this, port)) return problem;
      const int length = query_port(port).pkey_tbl_len;
      if (index >= 0 && index < length) return std::nullopt;
      return format("the index is {}, but the table has {} slots", index, length);
    });
  }
  return be16toh(pkey);
}

int Context::pkey_index(std::uint8_t port, std::uint16_t pkey) const {
  const int index = verbs().get_pkey_index(live(*this), port, htobe16(pkey));
  if (index >= 0) return index;
  const Failure failure(see_errno);
  throw failure.error(native(), format("find the P_Key {:#x} in the table of port {}", pkey, port));
}

ibv_values_ex Context::query_clock(std::uint32_t mask) const {
  ibv_values_ex values{.comp_mask = mask};
  check(ibv_query_rt_values_ex(live(*this), &values), native(), "read the device's clock");
  return values;
}

}  // namespace verbsmith
