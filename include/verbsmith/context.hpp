// An open device: its queries, its events, and the resources that need no protection domain.
#pragma once

#include <chrono>
#include <cstdint>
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

/// Something that happened outside any work request. It has been acknowledged already.
class AsyncEvent {
 public:
  explicit AsyncEvent(const ibv_async_event& event) noexcept : event_(event) {}

  [[nodiscard]] EventType type() const noexcept { return static_cast<EventType>(event_.event_type); }
  /// Whether the event is about this QP, CQ, SRQ or work queue.
  template <typename Derived, typename Native>
  [[nodiscard]] bool concerns(const Handle<Derived, Native>& handle) const noexcept {
    return handle && subject() == handle.native();
  }
  /// For the events of a port.
  [[nodiscard]] std::optional<int> port() const noexcept;
  /// The object that it points to may have been destroyed since.
  [[nodiscard]] const ibv_async_event& native() const noexcept { return event_; }

 private:
  [[nodiscard]] const void* subject() const noexcept;

  ibv_async_event event_;
};

/// Where a call takes one of rdma-core's structs, `parents` are the handles of what the struct points to,
/// and the device's changes to the struct are passed back.
class Context : public Handle<Context, ibv_context> {
 public:
  using Handle::Handle;

  /// Opens the device of that name, or for "" the one that `Device::find` chooses.
  [[nodiscard]] static Context open(std::string_view device_name = {});
  /// Shares the context whose `cmd_fd` was duplicated into `command_fd`, which it takes over.
  [[nodiscard]] static Context import_from(int command_fd);

  [[nodiscard]] Device device() const;
  [[nodiscard]] std::string_view name() const { return checked()->device->name; }
  [[nodiscard]] int completion_vectors() const { return checked()->num_comp_vectors; }

  [[nodiscard]] ibv_device_attr query_device() const;
  [[nodiscard]] ibv_device_attr_ex query_device_ex(const ibv_query_device_ex_input& input = {}) const;
  [[nodiscard]] DeviceFeatures features() const;
  [[nodiscard]] ibv_port_attr query_port(std::uint8_t port = 1) const;
  /// In units of 100 Mb/s. It allows for bonds and for a virtual function's share, as `query_port` does not.
  [[nodiscard]] std::uint64_t query_port_speed(std::uint32_t port = 1) const;
  /// Zero for an empty slot.
  [[nodiscard]] Gid query_gid(std::uint8_t port, int index) const;
  /// Throws ENODATA for an empty slot.
  [[nodiscard]] GidEntry query_gid_entry(std::uint32_t port, std::uint32_t index,
                                         std::uint32_t flags = 0) const;
  /// The filled slots of all ports.
  [[nodiscard]] std::vector<GidEntry> query_gid_table() const;
  [[nodiscard]] std::span<ibv_gid_entry> query_gid_table(std::span<ibv_gid_entry> entries,
                                                         std::uint32_t flags = 0) const;
  /// The GID most likely to work: RoCE v2 before v1, then of the same kind as `peer` if that is given,
  /// then IPv4 before IPv6 before link-local.
  [[nodiscard]] GidEntry pick_gid(std::uint8_t port = 1, const std::optional<Gid>& peer = {}) const;
  /// P_Keys are in host byte order.
  [[nodiscard]] std::uint16_t query_pkey(std::uint8_t port, int index) const;
  [[nodiscard]] int pkey_index(std::uint8_t port, std::uint16_t pkey) const;
  /// The device's clock, which completion timestamps count in.
  [[nodiscard]] ibv_values_ex query_clock(std::uint32_t mask = IBV_VALUES_MASK_RAW_CLOCK) const;

  /// The address vector that leads from `source` to a port.
  [[nodiscard]] ibv_ah_attr route_to(const Gid& gid, std::uint16_t lid = 0, const Source& source = {}) const;
  /// The address vector that leads back to the sender of a datagram. `grh` is the start of its buffer.
  [[nodiscard]] ibv_ah_attr route_back(const Completion& received, std::span<const std::byte> grh,
                                       std::uint8_t port = 1) const;

  [[nodiscard]] AsyncEvent wait_event(const Wait& wait = {}) const;
  [[nodiscard]] std::optional<AsyncEvent> poll_event() const;
  /// Readable while an event waits.
  [[nodiscard]] int event_fd() const { return checked()->async_fd; }

  [[nodiscard]] ProtectionDomain create_pd() const;
  /// The PD with that `handle()` in the context that this one shares. Its creator destroys it.
  [[nodiscard]] ProtectionDomain import_pd(std::uint32_t handle) const;
  [[nodiscard]] ProtectionDomain create_parent_domain(ibv_parent_domain_init_attr attributes,
                                                      Parents parents) const;
  [[nodiscard]] ThreadDomain create_thread_domain() const;

  [[nodiscard]] CompletionChannel create_channel() const;
  [[nodiscard]] CompletionQueue create_cq(int entries = 256) const;
  [[nodiscard]] CompletionQueue create_cq(const CqOptions& options) const;
  [[nodiscard]] ExtendedCompletionQueue create_extended_cq(int entries = 256) const;
  [[nodiscard]] ExtendedCompletionQueue create_extended_cq(const ExtendedCqOptions& options) const;
  [[nodiscard]] ExtendedCompletionQueue create_extended_cq(ibv_cq_init_attr_ex attributes,
                                                           Parents parents) const;

  [[nodiscard]] QueuePair create_qp(ibv_qp_init_attr_ex& attributes, Parents parents) const;
  [[nodiscard]] QueuePair open_qp(ibv_qp_open_attr attributes, Parents parents) const;
  [[nodiscard]] SharedReceiveQueue create_srq(ibv_srq_init_attr_ex& attributes, Parents parents) const;

  /// A new domain that no file names.
  [[nodiscard]] XrcDomain open_xrc_domain() const;
  /// The domain of the file that `file` has open, created if there is none yet.
  [[nodiscard]] XrcDomain open_xrc_domain(int file) const;
  [[nodiscard]] XrcDomain open_xrc_domain(ibv_xrcd_init_attr attributes) const;

  [[nodiscard]] WorkQueue create_work_queue(ibv_wq_init_attr& attributes, Parents parents) const;
  /// The number of queues must be a power of two.
  [[nodiscard]] IndirectionTable create_indirection_table(std::span<const WorkQueue> queues) const;
  [[nodiscard]] IndirectionTable create_indirection_table(ibv_rwq_ind_table_init_attr attributes,
                                                          Parents parents) const;

  [[nodiscard]] DeviceMemory allocate_device_memory(std::size_t size, std::uint32_t log_alignment = 0) const;
  [[nodiscard]] DeviceMemory allocate_device_memory(ibv_alloc_dm_attr attributes) const;
  [[nodiscard]] DeviceMemory import_device_memory(std::uint32_t handle) const;
  [[nodiscard]] Counters create_counters() const;

  /// A device that has none throws EOPNOTSUPP, or gives a `max_counters` of 0.
  [[nodiscard]] newer::CompCntrCaps query_completion_counters() const;
  [[nodiscard]] CompletionCounter create_completion_counter(CountedUnit unit = CountedUnit::requests) const;
  [[nodiscard]] CompletionCounter create_completion_counter(newer::CompCntrInitAttr attributes) const;

  [[nodiscard]] DmaHandle create_dma_handle(const DmaHandleOptions& options) const;
  [[nodiscard]] DmaHandle create_dma_handle(newer::DmahInitAttr attributes) const;
};

}  // namespace verbsmith
