// Queues whose rings the library writes and reads itself, as mlx5's direct data path does. The provider must
// then leave them alone, so the ordinary calls go to a stand-in, whose context has the library's own
// functions.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <memory>

#include "verbsmith/handle.hpp"

namespace verbsmith::detail {

class QpResource;

class QpBypass {
 public:
  virtual ~QpBypass() = default;

  [[nodiscard]] virtual ibv_qp* stand_in() noexcept = 0;
  /// If not, only its receives pass the provider by.
  [[nodiscard]] virtual bool has_sends() const noexcept = 0;
  /// The requests that its own send queue holds, which may be fewer than the provider granted.
  [[nodiscard]] virtual std::uint32_t send_depth() const noexcept = 0;
  /// Comes after each change of the QP's state.
  virtual void follow_state() = 0;
  /// Calls `destroy_qp` while no poll can reach the rings, and returns its result.
  virtual int destroy(const std::function<int()>& destroy_qp) noexcept = 0;
};

/// Of a CQ or an SRQ.
template <typename Native>
class Bypass {
 public:
  virtual ~Bypass() = default;

  [[nodiscard]] virtual Native* stand_in() noexcept = 0;
  /// For a new QP that uses the queue. Throws EINVAL if it cannot.
  [[nodiscard]] virtual std::unique_ptr<QpBypass> attach(QpResource& qp,
                                                         const ibv_qp_init_attr_ex& attributes) = 0;
};

/// Throws EINVAL if `cq`, an ancestor of `handle`, is bypassed. `user` completes "cannot serve".
void refuse_bypassed_cq(const AnyHandle& handle, const ibv_cq* cq, const char* user);

}  // namespace verbsmith::detail
