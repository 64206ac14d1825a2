// An open device: its queries, its events, and the resources that need no protection domain.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "verbsmith/address.hpp"
#include "verbsmith/enums.hpp"
#include "verbsmith/flags.hpp"
#include "verbsmith/handle.hpp"
#include "verbsmith/wait.hpp"

namespace verbsmith {

class Completion;
class Device;
struct CqOptions;
struct DmaHandleOptions;
struct ExtendedCqOptions;

/// Something that happened outside any work request. It has been acknowledged already, and keeps nothing
/// alive.
/// Threads: any.
/// Man: ibv_get_async_event(3).
class AsyncEvent {
 public:
  /// Copies rdma-core's form, and does not acknowledge it. Until that is done, the object that it points to
  /// cannot be destroyed, so the result names the right one.
  explicit AsyncEvent(const ibv_async_event& event) noexcept;

  /// What happened.
  [[nodiscard]] EventType type() const noexcept { return static_cast<EventType>(event_.event_type); }
  /// Whether the event is about this QP, CQ, SRQ or work queue.
  template <typename Derived, typename Native>
  [[nodiscard]] bool concerns(const Handle<Derived, Native>& handle) const noexcept {
    return handle && subject() == handle.native() && !(is_known_ && resource_.expired());
  }
  /// The QP that the event is about. Empty if it is about something else, if the QP has been destroyed since,
  /// or if no handle refers to it.
  [[nodiscard]] QueuePair qp() const noexcept;
  /// The number of that QP, also once it has been destroyed. A new QP may have the number by then.
  [[nodiscard]] std::optional<std::uint32_t> qp_num() const noexcept { return qp_num_; }
  /// The CQ that the event is about, or an empty handle, as for `qp`.
  [[nodiscard]] CompletionQueue cq() const noexcept;
  /// The SRQ that the event is about, or an empty handle, as for `qp`.
  [[nodiscard]] SharedReceiveQueue srq() const noexcept;
  /// The work queue that the event is about, or an empty handle, as for `qp`.
  [[nodiscard]] WorkQueue work_queue() const noexcept;
  /// The port's number, if the event is about a port.
  [[nodiscard]] std::optional<int> port() const noexcept;
  /// In rdma-core's form. The object that it points to may have been destroyed since.
  [[nodiscard]] const ibv_async_event& native() const noexcept { return event_; }

 private:
  friend class Context;

  [[nodiscard]] const void* subject() const noexcept;

  ibv_async_event event_;
  std::weak_ptr<detail::Resource> resource_;
  std::optional<std::uint32_t> qp_num_;
  bool is_known_ = false;  ///< `resource_` was found
};

/// An open device. What it creates keeps it alive. Where a call takes one of rdma-core's structs, `parents`
/// are the handles of what the struct points to, and a struct that is taken by reference gets the device's
/// changes.
/// Man: ibv_open_device(3).
class Context : public Handle<Context, ibv_context> {
 public:
  using Handle::Handle;

  /// Opens the device of that name, or for "" the one that `Device::find` chooses.
  /// Throws: ENODEV if there is no such device, or the driver's errno if it refuses.
  [[nodiscard]] static Context open(std::string_view device_name = {});
  /// Shares the context whose `cmd_fd` was duplicated into `command_fd`, which it takes over.
  /// Throws: the driver's errno if it refuses.
  /// Man: ibv_import_device(3).
  [[nodiscard]] static Context import_from(int command_fd);

  /// The device that it is open on. The result keeps the context alive.
  [[nodiscard]] Device device() const;
  /// The device's name, valid while the context lives.
  /// Man: ibv_get_device_name(3).
  [[nodiscard]] std::string_view name() const { return checked()->device->name; }
  /// How many interrupt vectors CQs can choose from.
  /// Man: ibv_create_cq(3).
  [[nodiscard]] int completion_vectors() const { return checked()->num_comp_vectors; }

  /// The device's identity and limits.
  /// Man: ibv_query_device(3).
  [[nodiscard]] ibv_device_attr query_device() const;
  /// The extended attributes. A provider without them fills in only `orig_attr`.
  /// Throws: EINVAL unless `input.comp_mask` is 0.
  /// Man: ibv_query_device_ex(3).
  [[nodiscard]] ibv_device_attr_ex query_device_ex(const ibv_query_device_ex_input& input = {}) const;
  /// The capability flags, plain and extended together.
  /// Man: ibv_query_device_ex(3).
  [[nodiscard]] DeviceFeatures features() const;
  /// The largest `max_inline_data` that a small QP of that type is granted. No verb reports it, so this
  /// creates and destroys about 16 QPs. A deep send queue, or an extended QP, can have another limit.
  /// Throws: as `ProtectionDomain::create_qp` does, if the device makes no such QP at all.
  /// Man: ibv_create_qp(3).
  [[nodiscard]] std::uint32_t query_inline_limit(QpType type = QpType::rc) const;
  /// A port's state, LID, MTU and table sizes. Ports count from 1.
  /// Man: ibv_query_port(3).
  [[nodiscard]] ibv_port_attr query_port(std::uint8_t port = 1) const;
  /// The port's speed in units of 100 Mb/s. It allows for bonds and for a virtual function's share, as
  /// `query_port` does not.
  /// Man: ibv_query_port_speed(3).
  [[nodiscard]] std::uint64_t query_port_speed(std::uint32_t port = 1) const;
  /// The GID in one slot of a port's table; zero for an empty slot.
  /// Man: ibv_query_gid(3).
  [[nodiscard]] Gid query_gid(std::uint8_t port, int index) const;
  /// One slot of a port's GID table, with its type and network interface.
  /// Throws: ENODATA for an empty slot.
  /// Man: ibv_query_gid_ex(3).
  [[nodiscard]] GidEntry query_gid_entry(std::uint32_t port, std::uint32_t index,
                                         std::uint32_t flags = 0) const;
  /// The filled slots of all ports.
  /// Man: ibv_query_gid_table(3).
  [[nodiscard]] std::vector<GidEntry> query_gid_table() const;
  /// Puts the filled slots of all ports into `entries`, which must have room for them, and returns that part.
  /// Man: ibv_query_gid_table(3).
  [[nodiscard]] std::span<ibv_gid_entry> query_gid_table(std::span<ibv_gid_entry> entries,
                                                         std::uint32_t flags = 0) const;
  /// The GID most likely to work: RoCE v2 before v1, then `peer` itself or one of its kind if that is given,
  /// then IPv4 before IPv6 before link-local.
  /// Throws: ENODATA if the port has no GID, or does not exist.
  /// Man: ibv_query_gid_table(3).
  [[nodiscard]] GidEntry pick_gid(std::uint8_t port = 1, const std::optional<Gid>& peer = {}) const;
  /// The P_Key in one slot of a port's table, in host byte order.
  /// Man: ibv_query_pkey(3).
  [[nodiscard]] std::uint16_t query_pkey(std::uint8_t port, int index) const;
  /// The slot of a port's table that holds `pkey`, given in host byte order. It fails if none does.
  /// Man: ibv_get_pkey_index(3).
  [[nodiscard]] int pkey_index(std::uint8_t port, std::uint16_t pkey) const;
  /// The device's clock, which completion timestamps count in.
  /// Man: ibv_query_rt_values_ex(3).
  [[nodiscard]] ibv_values_ex query_clock(std::uint32_t mask = IBV_VALUES_MASK_RAW_CLOCK) const;

  /// The address vector that leads from `source` to a port. It has a GRH unless the LID is enough, as within
  /// an InfiniBand subnet.
  /// Throws: ENODATA if it needs a source GID and the port has none.
  /// Man: ibv_create_ah(3).
  [[nodiscard]] ibv_ah_attr route_to(const Gid& gid, std::uint16_t lid = 0, const Source& source = {}) const;
  /// The address vector that leads back to the sender of a datagram. `grh` is the start of its buffer.
  /// Throws: EINVAL if the datagram came with a GRH and `grh` is shorter than `grh_size`.
  /// Man: ibv_init_ah_from_wc(3).
  [[nodiscard]] ibv_ah_attr route_back(const Completion& received, std::span<const std::byte> grh,
                                       std::uint8_t port = 1) const;

  /// The next asynchronous event. Each goes to one caller.
  /// Throws: ETIMEDOUT or ECANCELED if `wait` ends first.
  /// Man: ibv_get_async_event(3).
  [[nodiscard]] AsyncEvent wait_event(const Wait& wait = {}) const;
  /// The next asynchronous event if there is one, without waiting.
  /// Man: ibv_get_async_event(3).
  [[nodiscard]] std::optional<AsyncEvent> poll_event() const;
  /// Readable while an event waits. For an event loop, with `poll_event`.
  /// Man: ibv_get_async_event(3).
  [[nodiscard]] int event_fd() const { return checked()->async_fd; }

  /// A new protection domain.
  /// Man: ibv_alloc_pd(3).
  [[nodiscard]] ProtectionDomain create_pd() const;
  /// The PD with that `handle()` in the context that this one shares. Its creator destroys it.
  /// Man: ibv_import_pd(3).
  [[nodiscard]] ProtectionDomain import_pd(std::uint32_t handle) const;
  /// A parent domain from rdma-core's struct. `ProtectionDomain::create_parent_domain` takes options instead.
  /// Throws: EINVAL if `attributes.pd` is null or of another context.
  /// Man: ibv_alloc_parent_domain(3).
  [[nodiscard]] ProtectionDomain create_parent_domain(ibv_parent_domain_init_attr attributes,
                                                      Parents parents) const;
  /// A thread domain, for `ParentDomainOptions`.
  /// Man: ibv_alloc_td(3).
  [[nodiscard]] ThreadDomain create_thread_domain() const;

  /// A completion channel, whose descriptor is non-blocking.
  /// Man: ibv_create_comp_channel(3).
  [[nodiscard]] CompletionChannel create_channel() const;
  /// A CQ, by default with a completion channel of its own.
  /// Throws: EINVAL if the options' channel is of another context.
  /// Man: ibv_create_cq(3).
  [[nodiscard]] CompletionQueue create_cq(int entries = 256) const;
  [[nodiscard]] CompletionQueue create_cq(const CqOptions& options) const;
  /// An extended CQ, by default with the standard fields and a completion channel of its own.
  /// Throws: EINVAL if the options' channel is of another context.
  /// Man: ibv_create_cq_ex(3).
  [[nodiscard]] ExtendedCompletionQueue create_extended_cq(int entries = 256) const;
  [[nodiscard]] ExtendedCompletionQueue create_extended_cq(const ExtendedCqOptions& options) const;
  /// An extended CQ from rdma-core's struct, with no channel but the one that it names.
  /// Throws: EINVAL if that channel is of another context.
  /// Man: ibv_create_cq_ex(3).
  [[nodiscard]] ExtendedCompletionQueue create_extended_cq(ibv_cq_init_attr_ex attributes,
                                                           Parents parents) const;

  /// A QP in `reset`, from rdma-core's struct, whose `cap` gets the capacity granted.
  /// Throws: EINVAL if an object that the QP's type needs is missing, or of another context.
  /// Man: ibv_create_qp_ex(3).
  [[nodiscard]] QueuePair create_qp(ibv_qp_init_attr_ex& attributes, Parents parents) const;
  /// Another reference to an XRC receive QP. `XrcDomain::open_qp` needs only its number.
  /// Throws: EINVAL if `attributes.xrcd` is null.
  /// Man: ibv_open_qp(3).
  [[nodiscard]] QueuePair open_qp(ibv_qp_open_attr attributes, Parents parents) const;
  /// An SRQ from rdma-core's struct, whose `attr` gets the capacity granted.
  /// Throws: EINVAL if an object that the SRQ's type needs is missing, or of another context.
  /// Man: ibv_create_srq_ex(3).
  [[nodiscard]] SharedReceiveQueue create_srq(ibv_srq_init_attr_ex& attributes, Parents parents) const;

  /// A new XRC domain that no file names.
  /// Man: ibv_open_xrcd(3).
  [[nodiscard]] XrcDomain open_xrc_domain() const;
  /// The XRC domain of the file that `file` has open, created if there is none yet.
  /// Man: ibv_open_xrcd(3).
  [[nodiscard]] XrcDomain open_xrc_domain(int file) const;
  /// An XRC domain from rdma-core's struct.
  /// Man: ibv_open_xrcd(3).
  [[nodiscard]] XrcDomain open_xrc_domain(ibv_xrcd_init_attr attributes) const;

  /// A work queue in `reset`, from rdma-core's struct.
  /// Throws: EINVAL if its PD or its CQ is missing, or of another context.
  /// Man: ibv_create_wq(3).
  [[nodiscard]] WorkQueue create_work_queue(ibv_wq_init_attr& attributes, Parents parents) const;
  /// An RSS table over `queues`, which it keeps alive.
  /// Throws: EINVAL unless their number is a power of two. EBADF if one is empty.
  /// Man: ibv_create_rwq_ind_table(3).
  [[nodiscard]] IndirectionTable create_indirection_table(std::span<const WorkQueue> queues) const;
  /// An RSS table from rdma-core's struct.
  /// Man: ibv_create_rwq_ind_table(3).
  [[nodiscard]] IndirectionTable create_indirection_table(ibv_rwq_ind_table_init_attr attributes,
                                                          Parents parents) const;

  /// Memory on the device, of at most its `max_dm_size`, aligned to 2 to the power of `log_alignment`.
  /// Man: ibv_alloc_dm(3).
  [[nodiscard]] DeviceMemory allocate_device_memory(std::size_t size, std::uint32_t log_alignment = 0) const;
  [[nodiscard]] DeviceMemory allocate_device_memory(ibv_alloc_dm_attr attributes) const;
  /// The device memory with that `handle()` in the context that this one shares. Its creator frees it.
  /// Man: ibv_import_dm(3).
  [[nodiscard]] DeviceMemory import_device_memory(std::uint32_t handle) const;
  /// A set of flow counters, none of which counts anything yet.
  /// Man: ibv_create_counters(3).
  [[nodiscard]] Counters create_counters() const;

  /// The limits of completion counters. A device that has none throws EOPNOTSUPP, or gives a `max_counters`
  /// of 0.
  /// Man: ibv_query_comp_cntr_caps(3).
  [[nodiscard]] newer::CompCntrCaps query_completion_counters() const;
  /// A completion counter that is attached to no QP yet.
  /// Man: ibv_create_comp_cntr(3).
  [[nodiscard]] CompletionCounter create_completion_counter(CountedUnit unit = CountedUnit::requests) const;
  [[nodiscard]] CompletionCounter create_completion_counter(newer::CompCntrInitAttr attributes) const;

  /// A set of PCIe hints, for `RegisterOptions::dma_handle`.
  /// Man: ibv_alloc_dmah(3).
  [[nodiscard]] DmaHandle create_dma_handle(const DmaHandleOptions& options) const;
  [[nodiscard]] DmaHandle create_dma_handle(newer::DmahInitAttr attributes) const;
};

}  // namespace verbsmith
