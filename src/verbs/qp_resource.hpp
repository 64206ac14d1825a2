// What the handles of a queue pair share.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "verbs/bypass.hpp"
#include "verbs/provider.hpp"
#include "verbs/resource.hpp"
#include "verbsmith/address.hpp"
#include "verbsmith/batch.hpp"

namespace verbsmith::detail {

class QpResource final : public Resource {
 public:
  QpResource(ibv_qp* qp, Destroy destroy, Parents parents) noexcept;

  /// Random, so that packets of an earlier connection with the same numbers are not taken for new ones.
  const std::uint32_t first_psn;
  /// Kept, since a borrowed QP may be gone before its handles are.
  const std::uint32_t number;
  const Provider provider;
  /// Known, null or not, of a QP that the library created.
  std::optional<ibv_qp_ex*> extended;
  /// What the provider copies out of CQ entries, as far as is known: receives, and answers to reads and
  /// atomics.
  bool scatters_receives = false;
  bool scatters_answers = false;
  bool signals_all = false;  ///< as far as is known
  bool is_opened = false;    ///< by `ibv_open_qp`
  bool is_dc_target = false;
  BatchState batches;
  AnyHandle configured_key;  ///< while a RequestBuilder's request awaits its setters
  std::unique_ptr<QpBypass> bypass;

  std::mutex mutex;
  std::vector<std::pair<Gid, std::uint16_t>> multicast_groups;
  Parents scheduling_leaves;

 private:
  void on_shared(const std::shared_ptr<Resource>& self) override;
  int destroy() noexcept override;
};

struct SrqResource final : Resource {
  using Resource::Resource;

  /// Whether it has ever served a QP that `scatters_receives`.
  std::atomic<bool> scatters_receives = false;
  std::unique_ptr<Bypass<ibv_srq>> bypass;
};

/// Asks the device only about a QP that the library did not create.
ibv_qp_cap capacity_of(ibv_qp* qp, const BatchState& state);

/// Throws for a batch that even an empty send queue would refuse.
void check_batch_size(const ibv_qp& qp, const ibv_qp_cap& capacity, const BatchSize& size);

/// `Batch::try_submit` on a plain QP, for which `recorder` stands.
Posted try_submit_recorded(ibv_qp_ex* recorder);

/// A completion carries only its QP's number, so these keep a list that leads from numbers to QPs.
/// `owned` tells that the QP cannot be destroyed without `forget_qp` being called first.
void remember_qp(std::uint32_t number, ibv_qp* qp, bool owned);
void forget_qp(std::uint32_t number, const ibv_qp* qp, bool owned) noexcept;

/// "QP 18 at ::ffff:192.0.2.7", or "" if the QP is not connected or cannot be told by its number.
std::string peer_of(std::uint32_t qp_num);

}  // namespace verbsmith::detail
