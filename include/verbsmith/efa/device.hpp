// Direct verbs of Amazon's Elastic Fabric Adapter: finding a device, and asking about it and its objects.
// libefa is loaded when it is first needed, and nothing else in the library needs it. The structs here have
// the layouts of the newest <infiniband/efadv.h>, and an older libefa leaves the members that it lacks at 0.
// Threads: any.
#pragma once

#include <cstdint>
#include <string_view>

#include "verbsmith/address_handle.hpp"
#include "verbsmith/device.hpp"
#include "verbsmith/memory_region.hpp"

namespace verbsmith::efa {

// Argument-dependent look-up searches only the namespace of the flags themselves.
using verbsmith::operator|, verbsmith::operator&, verbsmith::operator~, verbsmith::operator|=,
    verbsmith::operator&=, verbsmith::operator<<, verbsmith::has, verbsmith::to_native, verbsmith::to_string;

namespace abi {
/// The constants of <infiniband/efadv.h>, most of which release 44 lacks.
/// Man: efadv(7).
enum : std::uint32_t {
  EFADV_DEVICE_ATTR_CAPS_RDMA_READ = 1 << 0,
  EFADV_DEVICE_ATTR_CAPS_RNR_RETRY = 1 << 1,
  EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID = 1 << 2,
  EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE = 1 << 3,
  EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV = 1 << 4,
  EFADV_DEVICE_ATTR_CAPS_CQ_WITH_EXT_MEM_DMABUF = 1 << 5,
  EFADV_DEVICE_ATTR_CAPS_COMP_CNTR = 1 << 6,
  EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV = 1 << 0,
  EFADV_QP_FLAGS_INLINE_WRITE = 1 << 1,
  EFADV_WR_EX_WITH_PROCESSING_HINTS = 1 << 0,
  EFADV_WR_PROCESSING_HINT_BURST_PPS_SENSITIVE = 1 << 0,
  EFADV_WC_EX_WITH_SGID = 1 << 0,
  EFADV_WC_EX_WITH_IS_UNSOLICITED = 1 << 1,
  EFADV_SQ_DEPTH_ATTR_INLINE_WRITE = 1 << 0,
};
}  // namespace abi

#define VERBSMITH_EFA_CAPABILITIES_MEMBERS(X)                               \
  X(read, abi::EFADV_DEVICE_ATTR_CAPS_RDMA_READ)                            \
  X(rnr_retry, abi::EFADV_DEVICE_ATTR_CAPS_RNR_RETRY)                       \
  X(source_gid, abi::EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID)                   \
  X(write, abi::EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE)                          \
  X(unsolicited_writes, abi::EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV) \
  X(cq_in_dmabuf, abi::EFADV_DEVICE_ATTR_CAPS_CQ_WITH_EXT_MEM_DMABUF)       \
  X(completion_counters, abi::EFADV_DEVICE_ATTR_CAPS_COMP_CNTR)
/// What both the device and the installed libefa can do.
/// Man: efadv_query_device(3).
VERBSMITH_FLAGS(Capabilities, std::uint32_t, VERBSMITH_EFA_CAPABILITIES_MEMBERS)

/// `efadv_device_attr`.
/// Man: efadv_query_device(3).
struct DeviceAttributes {
  std::uint64_t comp_mask;           ///< 0
  std::uint32_t max_sq_wr;           ///< requests in a send queue
  std::uint32_t max_rq_wr;           ///< slices in a receive queue, over all of its requests
  std::uint16_t max_sq_sge;          ///< slices in a send
  std::uint16_t max_rq_sge;          ///< slices in a receive
  std::uint16_t inline_buf_size;     ///< inline bytes in an entry of the usual size
  std::uint16_t inline_buf_size_ex;  ///< inline bytes in the largest entry
  Capabilities device_caps;          ///< the optional features
  std::uint32_t max_rdma_size;       ///< bytes in a read or a write
};

/// `efadv_ah_attr`.
/// Man: efadv_query_ah(3).
struct RouteAttributes {
  std::uint64_t comp_mask;  ///< 0
  std::uint16_t ahn;        ///< the device's number for the route, which a receive's `slid` gives back
};

/// `efadv_mr_attr`: the PCIe paths by which the device reaches a region.
/// Man: efadv_query_mr(3).
struct RegionAttributes {
  std::uint64_t comp_mask;        ///< 0
  std::uint16_t ic_id_validity;   ///< bits 0 to 2 say which of the next three are set
  std::uint16_t recv_ic_id;       ///< for received sends
  std::uint16_t rdma_read_ic_id;  ///< for the answers to reads
  std::uint16_t rdma_recv_ic_id;  ///< for a peer's writes
};

/// Whether libefa serves the context.
/// Throws: EBADF if `context` is empty.
/// Man: efadv(7).
[[nodiscard]] bool is_supported(const Context& context);

/// Opens the device of that name, or for "" the first EFA device. The result is a context like any other.
/// Throws: ENODEV if there is none, EOPNOTSUPP for a device that is not EFA, or the driver's errno if it
/// refuses.
/// Man: ibv_open_device(3).
[[nodiscard]] Context open(std::string_view device_name = {});

/// EFA's own limits and features.
/// Throws: EOPNOTSUPP for a device that is not EFA or a libefa that is too old, EBADF for an empty handle, or
/// the driver's errno if it refuses.
/// Man: efadv_query_device(3).
[[nodiscard]] DeviceAttributes query_device(const Context& context);
/// The device's number for an address handle.
/// Throws: as `query_device`.
/// Man: efadv_query_ah(3).
[[nodiscard]] RouteAttributes query_route(const AddressHandle& route);
/// How the device reaches a region.
/// Throws: as `query_device`.
/// Man: efadv_query_mr(3).
[[nodiscard]] RegionAttributes query_region(const MemoryRegion& region);

}  // namespace verbsmith::efa
