#include "verbs/explain.hpp"

#include <sys/resource.h>

#include <cinttypes>
#include <cstdio>
#include <memory>

namespace verbsmith::detail {
namespace {

/// Walks this process's mappings, which the kernel lists in order of address.
Problem mapping_problem(std::uintptr_t start, std::size_t size, bool needs_write) {
  const std::unique_ptr<FILE, int (*)(FILE*)> maps(std::fopen("/proc/self/maps", "re"), std::fclose);
  if (!maps) return std::nullopt;
  std::uintptr_t next = start;
  std::uintptr_t low = 0;
  std::uintptr_t high = 0;
  char rights[5];
  while (next - start < size &&
         std::fscanf(maps.get(), "%" SCNxPTR "-%" SCNxPTR " %4s%*[^\n]", &low, &high, rights) == 3 &&
         low <= next) {
    if (high <= next) continue;
    if (rights[0] != 'r') return format("the memory at {:#x} is not readable", next);
    if (needs_write && rights[1] != 'w') {
      return format("the memory at {:#x} is read-only, but the access flags let the device write", next);
    }
    next = high;
  }
  if (next - start >= size) return std::nullopt;
  return format("the memory at {:#x} is not mapped", next);
}

/// A RoCE port may list each address twice, and only this tells the two slots apart.
const char* protocol_of(GidType type) {
  if (type == GidType::infiniband) return "InfiniBand";
  return type == GidType::roce_v1 ? "RoCE v1" : "RoCE v2";
}

Problem memlock_problem() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  return format(
      "the memlock limit of {} bytes counts all registered memory; raise it with `ulimit -l`, in "
      "/etc/security/limits.conf, or with a container's --ulimit memlock=-1",
      limit.rlim_cur);
}

}  // namespace

Problem port_problem(const Context& context, std::uint32_t port) {
  const unsigned count = context.query_device().phys_port_cnt;
  if (port >= 1 && port <= count) return std::nullopt;
  return format("there is no port {}; ports count from 1, and the device has {}", port, count);
}

Problem gid_problem(const Context& context, std::uint32_t port, std::int64_t index) {
  if (Problem problem = port_problem(context, port)) return problem;
  std::string filled;
  for (const GidEntry& entry : context.query_gid_table()) {
    if (entry.port != port) continue;
    if (entry.index == index) return std::nullopt;
    filled += format("{}{} ({}, {})", filled.empty() ? "" : ", ", entry.index, to_string(entry.gid),
                     protocol_of(entry.type));
  }
  const int length = context.query_port(port).gid_tbl_len;
  return format("GID slot {} of port {} is {}; the filled slots are: {}", index, port,
                index >= 0 && index < length ? "empty" : format("outside its table of {}", length),
                filled.empty() ? "none" : filled);
}

Problem route_problem(const Context& context, const ibv_ah_attr& route) {
  if (Problem problem = port_problem(context, route.port_num)) return problem;
  if (route.is_global != 0) {
    if (Problem problem = gid_problem(context, route.port_num, route.grh.sgid_index)) return problem;
  }
  return rules::address_problem(route, context.query_device(), context.query_port(route.port_num));
}

Problem registration_problem(const Context& context, const Failure& failure, const void* address,
                             std::size_t size, Access access) {
  if (Problem problem = rules::mr_access_problem(to_native(access))) return problem;
  const ibv_device_attr_ex device = context.query_device_ex();
  if (has(access, Access::on_demand)) {
    if ((device.odp_caps.general_caps & IBV_ODP_SUPPORT) == 0) return "the device lacks on-demand paging";
    if (size == SIZE_MAX && (device.odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT) == 0) {
      return "the device lacks implicit on-demand paging";
    }
    return std::nullopt;
  }
  if (size > device.orig_attr.max_mr_size) return format("max_mr_size is {}", device.orig_attr.max_mr_size);
  const bool needs_write = (access & (Access::local_write | Access::window_bind)) != Access::none;
  if (Problem problem = mapping_problem(reinterpret_cast<std::uintptr_t>(address), size, needs_write))
    return problem;
  // Only a guess, so the driver's own reason comes first.
  if (failure.has_detail()) return std::nullopt;
  return failure.code() == ENOMEM || failure.code() == EPERM ? memlock_problem() : std::nullopt;
}

}  // namespace verbsmith::detail
