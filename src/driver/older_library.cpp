// Stands in for functions that an old libibverbs lacks, with what that library and sysfs do offer.
#include <net/if.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <utility>

#include "driver/tables.hpp"
#include "support/format.hpp"

namespace verbsmith::driver {
namespace {

/// Empty if the kernel has no such attribute, as for an InfiniBand port.
std::string gid_attribute(const ibv_context* context, const char* name, std::uint32_t port,
                          std::uint32_t index) {
  std::ifstream file(support::format("{}/ports/{}/gid_attrs/{}/{}",
                                     std::string_view(context->device->ibdev_path), port, name, index));
  std::string line;
  std::getline(file, line);
  return line;
}

/// Old providers report a failure as -1, or as an errno of either sign.
int errno_of(int result) {
  if (result != -1) return std::abs(result);
  return errno != 0 ? errno : EINVAL;
}

int query_port(ibv_context* context, std::uint32_t port, ibv_port_attr& attributes) {
  if (port > UINT8_MAX) return EINVAL;
  return errno_of(
      get().verbs.query_port(context, port, reinterpret_cast<_compat_ibv_port_attr*>(&attributes)));
}

int read_slot(ibv_context* context, std::uint32_t port, const ibv_port_attr& attributes, std::uint32_t index,
              ibv_gid_entry& entry) {
  entry = {.gid_index = index, .port_num = port, .gid_type = IBV_GID_TYPE_IB};
  if (const int result = get().verbs.query_gid(context, port, static_cast<int>(index), &entry.gid))
    return errno_of(result);
  // An empty slot of an InfiniBand port keeps the subnet's prefix.
  const bool is_roce = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
  if (entry.gid.global.interface_id == 0 && (!is_roce || entry.gid.global.subnet_prefix == 0)) return ENODATA;
  if (is_roce && context->device->transport_type != IBV_TRANSPORT_IWARP) {
    const bool is_v2 = gid_attribute(context, "types", port, index) == "RoCE v2";
    entry.gid_type = is_v2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
  }
  if (is_roce) entry.ndev_ifindex = if_nametoindex(gid_attribute(context, "ndevs", port, index).c_str());
  return 0;
}

int query_gid_ex(ibv_context* context, std::uint32_t port, std::uint32_t index, ibv_gid_entry* entry,
                 std::uint32_t flags, std::size_t /*entry_size*/) {
  ibv_port_attr attributes{};
  if (const int code = query_port(context, port, attributes)) return code;
  if (flags != 0 || index >= static_cast<std::uint32_t>(attributes.gid_tbl_len)) return EINVAL;
  return read_slot(context, port, attributes, index, *entry);
}

ssize_t query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t capacity,
                        std::uint32_t flags, std::size_t /*entry_size*/) {
  if (flags != 0) return -EINVAL;
  ibv_device_attr device{};
  if (const int result = get().verbs.query_device(context, &device)) return -errno_of(result);
  std::size_t count = 0;
  for (std::uint32_t port = 1; port <= device.phys_port_cnt; ++port) {
    ibv_port_attr attributes{};
    if (const int code = query_port(context, port, attributes)) return -code;
    for (int index = 0; index < attributes.gid_tbl_len; ++index) {
      ibv_gid_entry entry{};
      const int code = read_slot(context, port, attributes, index, entry);
      if (code == ENODATA) continue;
      if (code != 0) return -code;
      if (count == capacity) return -EINVAL;
      entries[count++] = entry;
    }
  }
  return static_cast<ssize_t>(count);
}

int get_device_index(ibv_device* /*device*/) { return -1; }

decltype(Verbs::fork_init) library_fork_init = nullptr;
std::atomic<bool> fork_support_enabled = false;

int fork_init() {
  const int result = library_fork_init();
  if (result == 0) fork_support_enabled = true;
  return result;
}

// Such a library cannot tell whether the kernel copies pinned pages, so it never says "unneeded".
ibv_fork_status is_fork_initialized() {
  const bool by_setting =
      std::getenv("RDMAV_FORK_SAFE") != nullptr || std::getenv("IBV_FORK_SAFE") != nullptr;
  return by_setting || fork_support_enabled ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

}  // namespace

void complete_older_library(Verbs& verbs) {
  const Verbs missing = refusing_driver("").verbs;
  if (verbs.query_gid_ex == missing.query_gid_ex) verbs.query_gid_ex = query_gid_ex;
  if (verbs.query_gid_table == missing.query_gid_table) verbs.query_gid_table = query_gid_table;
  if (verbs.get_device_index == missing.get_device_index) verbs.get_device_index = get_device_index;
  if (verbs.is_fork_initialized == missing.is_fork_initialized) {
    library_fork_init = std::exchange(verbs.fork_init, fork_init);
    verbs.is_fork_initialized = is_fork_initialized;
  }
}

}  // namespace verbsmith::driver
