// The ranges of the values that verbs take.
#include <initializer_list>

#include "rules/rules.hpp"
#include "support/format.hpp"

namespace verbsmith::rules {
namespace {

using support::format;

Problem first_of(std::initializer_list<Problem> problems) {
  for (const Problem& problem : problems) {
    if (problem) return problem;
  }
  return std::nullopt;
}

Problem limit_problem(const char* field, std::int64_t value, const char* limit_name, std::int64_t limit) {
  if (value <= limit) return std::nullopt;
  return format("{} is {}, over the device's {} of {}", field, value, limit_name, limit);
}

Problem port_problem(const char* field, unsigned port, const ibv_device_attr& device) {
  if (port >= 1 && port <= device.phys_port_cnt) return std::nullopt;
  if (device.phys_port_cnt == 1) return format("{} is {}, but the device has only port 1", field, port);
  return format("{} is {}, but the device has ports 1 to {}", field, port, device.phys_port_cnt);
}

Problem index_problem(const char* field, int index, const char* table, int length) {
  if (index < length) return std::nullopt;
  return format("{} is {}, but the port's {} table ends at index {}", field, index, table, length - 1);
}

Problem timeout_problem(const char* field, unsigned code) {
  if (code <= 31) return std::nullopt;
  return format("{} is {}, but must be 0 to 31: the wait is 4.096 us times 2 to that power", field, code);
}

Problem mtu_problem(ibv_mtu mtu, const ibv_port_attr& port) {
  const auto code = static_cast<unsigned>(mtu);
  if (code < IBV_MTU_256 || code > IBV_MTU_4096) {
    return format("path_mtu is {}, but must be one of IBV_MTU_256 (1) to IBV_MTU_4096 (5)", code);
  }
  if (mtu <= port.max_mtu) return std::nullopt;
  return format("path_mtu is {} bytes, over the port's max_mtu of {}", mtu_bytes(mtu),
                mtu_bytes(port.max_mtu));
}

Problem alternate_path_problem(const ibv_qp_attr& attributes, const ibv_device_attr& device,
                               const ibv_port_attr& port) {
  if (Problem problem = address_problem(attributes.alt_ah_attr, device, port))
    return "in alt_ah_attr, " + *problem;
  return first_of({port_problem("alt_port_num", attributes.alt_port_num, device),
                   index_problem("alt_pkey_index", attributes.alt_pkey_index, "P_Key", port.pkey_tbl_len),
                   timeout_problem("alt_timeout", attributes.alt_timeout)});
}

Problem one_attribute_problem(const ibv_qp_attr& attributes, unsigned attribute,
                              const ibv_device_attr& device, const ibv_port_attr& port) {
  switch (attribute) {
    case IBV_QP_PORT: return port_problem("port_num", attributes.port_num, device);
    case IBV_QP_PKEY_INDEX:
      return index_problem("pkey_index", attributes.pkey_index, "P_Key", port.pkey_tbl_len);
    case IBV_QP_PATH_MTU: return mtu_problem(attributes.path_mtu, port);
    case IBV_QP_TIMEOUT: return timeout_problem("timeout", attributes.timeout);
    case IBV_QP_ALT_PATH: return alternate_path_problem(attributes, device, port);
    case IBV_QP_MAX_QP_RD_ATOMIC:
      return limit_problem("max_rd_atomic", attributes.max_rd_atomic, "max_qp_init_rd_atom",
                           device.max_qp_init_rd_atom);
    case IBV_QP_MAX_DEST_RD_ATOMIC:
      return limit_problem("max_dest_rd_atomic", attributes.max_dest_rd_atomic, "max_qp_rd_atom",
                           device.max_qp_rd_atom);
    case IBV_QP_AV:
      if (Problem problem = address_problem(attributes.ah_attr, device, port))
        return "in ah_attr, " + *problem;
      return std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace

Problem mr_access_problem(unsigned access) {
  // The two bits above IBV_ACCESS_HUGETLB are the flush rights, which the oldest supported headers lack.
  constexpr unsigned known = ((IBV_ACCESS_HUGETLB << 3U) - 1) | IBV_ACCESS_OPTIONAL_RANGE;
  if ((access & ~known) != 0) return format("the access flags hold the unknown bits {:#x}", access & ~known);
  if ((access & IBV_ACCESS_LOCAL_WRITE) != 0) return std::nullopt;
  if ((access & IBV_ACCESS_REMOTE_WRITE) != 0)
    return "IBV_ACCESS_REMOTE_WRITE also needs IBV_ACCESS_LOCAL_WRITE";
  if ((access & IBV_ACCESS_REMOTE_ATOMIC) != 0)
    return "IBV_ACCESS_REMOTE_ATOMIC also needs IBV_ACCESS_LOCAL_WRITE";
  return std::nullopt;
}

Problem cq_size_problem(std::int64_t entries, const ibv_device_attr& device) {
  if (entries < 1) return format("cqe is {}, but a CQ needs at least 1 entry", entries);
  return limit_problem("cqe", entries, "max_cqe", device.max_cqe);
}

Problem qp_capacity_problem(const ibv_qp_cap& capacity, bool own_receive_queue,
                            const ibv_device_attr& device) {
  Problem problem =
      first_of({limit_problem("max_send_wr", capacity.max_send_wr, "max_qp_wr", device.max_qp_wr),
                limit_problem("max_send_sge", capacity.max_send_sge, "max_sge", device.max_sge)});
  if (problem || !own_receive_queue) return problem;
  return first_of({limit_problem("max_recv_wr", capacity.max_recv_wr, "max_qp_wr", device.max_qp_wr),
                   limit_problem("max_recv_sge", capacity.max_recv_sge, "max_sge", device.max_sge)});
}

Problem srq_capacity_problem(const ibv_srq_attr& capacity, const ibv_device_attr& device) {
  return first_of({limit_problem("max_wr", capacity.max_wr, "max_srq_wr", device.max_srq_wr),
                   limit_problem("max_sge", capacity.max_sge, "max_srq_sge", device.max_srq_sge)});
}

Problem qp_attribute_problem(const ibv_qp_attr& attributes, int mask, const ibv_device_attr& device,
                             const ibv_port_attr& port) {
  for (auto rest = static_cast<unsigned>(mask); rest != 0; rest &= rest - 1) {
    if (Problem problem = one_attribute_problem(attributes, rest & -rest, device, port)) return problem;
  }
  return std::nullopt;
}

Problem address_problem(const ibv_ah_attr& address, const ibv_device_attr& device,
                        const ibv_port_attr& port) {
  if (Problem problem = port_problem("port_num", address.port_num, device)) return problem;
  if (address.is_global != 0)
    return index_problem("grh.sgid_index", address.grh.sgid_index, "GID", port.gid_tbl_len);
  const bool roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
  if (!roce && (port.flags & IBV_QPF_GRH_REQUIRED) == 0) return std::nullopt;
  return format("is_global is 0, but {} needs a global route: set is_global, grh.dgid and grh.sgid_index",
                roce ? "RoCE" : "this port");
}

std::int64_t rnr_delay_ns(std::uint8_t code) noexcept {
  // In steps of 10 us the codes mean 1, 2, 3, 4, 6, 8, 12, 16..., and 0 stands where 32 would.
  const unsigned step = (code & 31U) == 0 ? 32 : code & 31U;
  if (step == 1) return 10'000;
  return (std::int64_t{step % 2 == 0 ? 10'000 : 15'000}) << (step / 2);
}

}  // namespace verbsmith::rules
