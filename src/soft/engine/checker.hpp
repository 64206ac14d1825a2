// What the engine tells a checker of the application's behaviour. Each object that is made while the engine
// has one gets a check of its own. All are called in the middle of the engine's work, and may only read it.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <span>

#include "soft/engine/mapping.hpp"

namespace verbsmith::soft {

class Cq;
class Device;
class Qp;
class Region;
class Srq;
class Wq;
struct Completion;
struct SendRequest;

class QueueCheck {
 public:
  virtual ~QueueCheck() = default;

  /// `entries` are the SGEs as they were posted, which the slot lacks if it is inline. `address` stands for
  /// its address handle, and may be null.
  virtual void on_send(const SendRequest& request, std::span<const ibv_sge> entries,
                       const void* address) noexcept = 0;
  /// Its completion will have the same `ticket`.
  virtual void on_receive(const ibv_recv_wr& request, std::uint16_t ticket) noexcept = 0;
  /// A read or an atomic has been answered, by a QP with this `max_dest_rd_atomic`; 0 if it did not say.
  virtual void on_response(std::uint32_t responder_resources) noexcept = 0;
  /// Its QP is about to enter the error state.
  virtual void on_failing() noexcept = 0;
  /// The queue has forgotten its requests.
  virtual void on_cleared() noexcept = 0;
};

class CqCheck {
 public:
  virtual ~CqCheck() = default;

  /// Before the application can see it. It may change the members that are undefined.
  virtual void on_pushed(Completion& completion) noexcept = 0;
  /// It will never be polled.
  virtual void on_lost(const Completion& completion) noexcept = 0;
};

/// As the mapping of a region, it carries out every access to that.
class RegionCheck : public Mapping {
 public:
  virtual ~RegionCheck() = default;

  /// The region is about to go, or to stand for other memory.
  virtual void on_revoked() noexcept = 0;
  /// The region has been registered again with the pages that it had under `earlier`.
  virtual void keep_pages_of(const RegionCheck& earlier) noexcept = 0;
};

class Checker {
 public:
  virtual std::unique_ptr<QueueCheck> check_sends(Qp& qp) = 0;
  virtual std::unique_ptr<QueueCheck> check_receives(Qp& qp) = 0;
  virtual std::unique_ptr<QueueCheck> check_receives(Srq& srq) = 0;
  virtual std::unique_ptr<QueueCheck> check_receives(Wq& wq) = 0;
  virtual std::unique_ptr<CqCheck> check_completions(Cq& cq) = 0;
  virtual std::unique_ptr<RegionCheck> check_region(const Region& region) = 0;

  /// Before a change that the QP has found to be valid.
  virtual void on_modify(Qp& qp, const ibv_qp_attr& wanted, int mask) noexcept = 0;
  /// Before an address is resolved, for a QP or an address handle.
  virtual void on_address(const Device& device, const ibv_ah_attr& address) noexcept = 0;
  /// The QP `peer` is about to read or write this memory through `qp`.
  virtual void on_remote_access(const Qp& qp, std::uint32_t peer, const Extent& extent,
                                std::uint32_t length) noexcept = 0;

 protected:
  ~Checker() = default;
};

}  // namespace verbsmith::soft
