// The structs that libibverbs hands to the application, each with the engine's object behind it.
#pragma once

#include <sys/types.h>

#include "soft/engine/queue_pair.hpp"
#include "soft/frontend/ibverbs/batch_lock.hpp"
#include "soft/frontend/ibverbs/event_queue.hpp"
#include "verbsmith/newer_verbs.hpp"

namespace verbsmith::soft {

struct DeviceHandle : ibv_device {
  explicit DeviceHandle(Device& target);

  /// Throws a Refusal if the profile is bad.
  static std::deque<DeviceHandle>& all();
  /// Null for a device of another provider.
  static DeviceHandle* find(const ibv_device* device) noexcept;

  /// Real providers read what follows an ibv_device to see whether it is theirs. Zeros say no.
  std::array<std::byte, 256> provider_data{};
  Device& device;
};

/// What the imports of one context share.
struct OpenContext {
  std::shared_ptr<Context> context;
  std::pair<dev_t, ino_t> command_file{};
  unsigned handles = 0;
};

/// Its objects keep it alive, so that destroying one after `ibv_close_device` is harmless.
struct ContextHandle final : verbs_context, DeviceListener {
  explicit ContextHandle(std::shared_ptr<OpenContext> opened)
      : verbs_context{}, shared(std::move(opened)), target(*shared->context), device(target.device()) {}

  static ContextHandle& of(ibv_context* context) noexcept {
    auto* extended = reinterpret_cast<std::byte*>(context) - offsetof(verbs_context, context);
    return *static_cast<ContextHandle*>(reinterpret_cast<verbs_context*>(extended));
  }

  /// Refuses once the context is closed.
  [[nodiscard]] std::shared_ptr<ContextHandle> share() const {
    if (!while_open) refuse(EBADF, "the context is closed");
    return while_open;
  }

  /// Refuses an object of another context.
  void check_owns(const ibv_context* other, const char* what) const;

  void on_device_event(ibv_event_type event, std::uint8_t port) noexcept override {
    if (!target.is_dead()) events.push(device_events, {.element = {.port_num = port}, .event_type = event});
  }

  std::shared_ptr<OpenContext> shared;
  Context& target;
  Device& device;
  Descriptor command_file;
  EventQueue events;
  EventSource device_events;  ///< nothing waits for their acknowledgement
  std::shared_ptr<ContextHandle> while_open;
};

using Owner = std::shared_ptr<ContextHandle>;

/// One of the structs that name a domain: the first, or an import.
struct PdHandle : ibv_pd {
  /// Refuses null.
  static PdHandle& of(ibv_pd* pd) {
    if (pd == nullptr) refuse(EINVAL, "a protection domain is needed");
    return *static_cast<PdHandle*>(pd);
  }

  Owner owner;
  std::shared_ptr<Domain> domain;
  Allocator allocator;
};

class XrcDomainFile;

struct XrcdHandle : ibv_xrcd, Usable {
  /// Refuses null.
  static XrcdHandle& of(ibv_xrcd* xrcd) {
    if (xrcd == nullptr) refuse(EINVAL, "an XRC domain is needed");
    return *static_cast<XrcdHandle*>(xrcd);
  }

  Owner owner;
  std::shared_ptr<const XrcDomain> domain;
  std::shared_ptr<XrcDomainFile> file;  ///< shared by all opens of one file in this process
};

struct MrHandle : ibv_mr {
  Owner owner;
  std::shared_ptr<Region> region;
  bool is_import = false;
};

/// Names a region in `pd`. `address` is what the application sees.
MrHandle* make_mr_handle(PdHandle& pd, const std::shared_ptr<Region>& region, void* address);

/// Refuses a window that is null or not of the `type` that the call binds.
WindowBind window_bind_of(const ibv_mw* window, ibv_mw_type type, std::uint32_t new_key,
                          const ibv_mw_bind_info& info);

struct AhHandle : ibv_ah {
  Owner owner;
  AddressHandle address;
};

struct ChannelHandle : ibv_comp_channel, Usable {
  explicit ChannelHandle(Owner context) : ibv_comp_channel{}, owner(std::move(context)) {}

  Owner owner;
  EventQueue events;
};

struct CqHandle final : ibv_cq_ex, EventSource, CqListener {
  CqHandle(Owner context, const Cq::Options& options, Cq::Storage& storage)
      : ibv_cq_ex{}, cq(context->target, options, storage, *this), owner(std::move(context)) {}

  static CqHandle& of(ibv_cq_ex* cq) noexcept { return *static_cast<CqHandle*>(cq); }
  static CqHandle& of(ibv_cq* cq) noexcept { return of(reinterpret_cast<ibv_cq_ex*>(cq)); }
  /// Null for null.
  static Cq* target_of(ibv_cq* cq) noexcept { return cq == nullptr ? nullptr : &of(cq).cq; }

  void on_event(ibv_event_type event) noexcept override;
  void on_completion() noexcept override;

  // For the extended interface.
  BatchLock batch;
  Completion current{};

  Cq cq;
  Owner owner;
  Use<ChannelHandle*> event_channel;
  Allocator allocator;
};

struct SrqHandle final : ibv_srq, EventSource, EventListener {
  SrqHandle(Owner context, const Srq::Options& options, ReceiveQueue::Storage& storage)
      : ibv_srq{}, srq(context->target, options, storage, *this), owner(std::move(context)) {}

  static SrqHandle& of(ibv_srq* srq) noexcept { return *static_cast<SrqHandle*>(srq); }

  void on_event(ibv_event_type event) noexcept override {
    owner->events.push(*this, {.element = {.srq = this}, .event_type = event});
  }

  Srq srq;
  Owner owner;
  Use<XrcdHandle*> xrcd;
  Allocator allocator;
};

struct WqHandle final : ibv_wq, EventSource, EventListener {
  WqHandle(Owner context, const Domain& domain, Cq& completions, std::uint32_t flags,
           ReceiveQueue::Storage& storage)
      : ibv_wq{},
        wq(context->target, domain, completions, flags, storage, *this),
        owner(std::move(context)) {}

  static WqHandle& of(ibv_wq* wq) noexcept { return *static_cast<WqHandle*>(wq); }

  void on_event(ibv_event_type event) noexcept override {
    owner->events.push(*this, {.element = {.wq = this}, .event_type = event});
  }

  Wq wq;
  Owner owner;
};

struct IndirectionTableHandle : ibv_rwq_ind_table {
  Owner owner;
  IndirectionTable table;
};

/// The requests between `ibv_wr_start` and `ibv_wr_complete`. They are staged apart from the send queue, so
/// that building them needs no lock of the engine.
struct SendBatch {
  BatchLock lock;
  QueueMemory memory;
  std::uint64_t operations = 0;  ///< the ibv_qp_create_send_ops_flags that the QP was made with
  std::uint32_t count = 0;
  std::uint32_t nested = 0;  ///< starts that came within the batch
  int error = 0;
};

/// Newer releases of libibverbs add calls at the end of the struct, whichever headers this is built with.
struct ExtendedQp : ibv_qp_ex {
  std::array<void (*)(), 4> newer_calls;
};

/// An XRC receive QP has one for each time that it was opened.
struct QpHandle final : ExtendedQp, EventSource, EventListener {
  QpHandle() noexcept : ExtendedQp{} {}

  static QpHandle& of(ibv_qp_ex* qp) noexcept { return *static_cast<QpHandle*>(qp); }
  static QpHandle& of(ibv_qp* qp) noexcept { return of(reinterpret_cast<ibv_qp_ex*>(qp)); }
  static Qp& target_of(ibv_qp* qp) noexcept { return *of(qp).qp; }

  void on_event(ibv_event_type event) noexcept override {
    owner->events.push(*this, {.element = {.qp = &qp_base}, .event_type = event});
  }

  std::shared_ptr<Qp> qp;
  std::unique_ptr<SendBatch> batch;  ///< only for an extended QP
  Owner owner;
  Use<XrcdHandle*> xrcd;
};

}  // namespace verbsmith::soft
