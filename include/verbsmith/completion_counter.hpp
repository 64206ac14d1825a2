// Counts of completed work, which tell of progress without a CQ entry for each request.
#pragma once

#include <cstdint>

#include "verbsmith/enums.hpp"
#include "verbsmith/flags.hpp"
#include "verbsmith/handle.hpp"
#include "verbsmith/newer_verbs.hpp"

namespace verbsmith {

/// Two counts: of what succeeded, and of what failed. Some devices show a change only after a moment.
/// Man: ibv_create_comp_cntr(3).
class CompletionCounter : public Handle<CompletionCounter, ibv_comp_cntr> {
 public:
  using Handle::Handle;

  /// The context that created it.
  [[nodiscard]] Context context() const;
  /// The kernel's number for the counter.
  [[nodiscard]] std::uint32_t handle() const { return newer::layout_of<newer::CompCntr>(checked()).handle; }

  /// Counts `operations` of `qp` for as long as that lives, and the QP keeps this counter alive. The QP must
  /// be in RESET or INIT. It has at most one counter for each operation.
  /// Throws: EINVAL if the QP is of another context or past INIT. EBUSY if an operation has a counter
  /// already.
  /// Threads: any, while no other uses the QP.
  /// Man: ibv_qp_attach_comp_cntr(3).
  void attach(const QueuePair& qp, CountedOperations operations) const;
  void attach(const QueuePair& qp, newer::QpAttachCompCntrAttr attributes) const;

  /// The count of what succeeded.
  [[nodiscard]] std::uint64_t read() const;
  /// The count of what failed.
  [[nodiscard]] std::uint64_t read_errors() const;
  /// Replaces the count of what succeeded. What completes during the call may go uncounted.
  void set(std::uint64_t value) const;
  /// Replaces the count of what failed.
  void set_errors(std::uint64_t value) const;
  /// Adds to the count of what succeeded.
  void add(std::uint64_t amount) const;
  /// Adds to the count of what failed.
  void add_errors(std::uint64_t amount) const;
};

}  // namespace verbsmith
