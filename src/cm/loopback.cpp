#include "cm/loopback.hpp"

#include <endian.h>

#include <algorithm>

namespace verbsmith::detail {
namespace {

/// An IPv4 address has a second spelling.
std::string plain_host(const SocketAddress& address) {
  constexpr std::string_view mapped = "::ffff:";
  const std::string host = address.host();
  return host.starts_with(mapped) ? host.substr(mapped.size()) : host;
}

bool ends_at(const ibv_sa_path_rec& path, const Context& context) {
  return std::ranges::any_of(context.query_gid_table(), [&](const GidEntry& entry) {
    if (entry.gid != Gid::from_native(path.dgid)) return false;
    // Within an InfiniBand subnet it is the LID that decides where packets go.
    const ibv_port_attr port = context.query_port(entry.port);
    const int path_bits = port.lmc % 8;
    return port.link_layer == IBV_LINK_LAYER_ETHERNET ||
           be16toh(path.dlid) >> path_bits == port.lid >> path_bits;
  });
}

// On InfiniBand and RoCE a request's two IP addresses are only its sender's word. So is its path, but the
// acceptance and all later traffic follow that, so one which ends at this host gives another host nothing.
bool stays_on_this_host(const CmId& request) {
  const rdma_cm_id& native = *request.native();
  // iWARP's addresses are those of a TCP connection.
  if (native.verbs->device->transport_type == IBV_TRANSPORT_IWARP) return true;
  const std::vector<Context> contexts = cm_contexts();
  const std::span paths(native.route.path_rec, native.route.num_paths);
  return !paths.empty() && std::ranges::all_of(paths, [&](const ibv_sa_path_rec& path) {
    return std::ranges::any_of(contexts, [&](const Context& context) { return ends_at(path, context); });
  });
}

}  // namespace

bool is_meant_for(const SocketAddress& listening, const CmId& request) {
  if (!listening.is_loopback()) return true;
  return plain_host(request.local_address()) == plain_host(listening) && stays_on_this_host(request);
}

}  // namespace verbsmith::detail
