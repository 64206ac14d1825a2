// Counts of completed work, which tell of progress without a CQ entry for each request.
#pragma once

#include <cstdint>

#include "verbsmith/enums.hpp"
#include "verbsmith/flags.hpp"
#include "verbsmith/handle.hpp"
#include "verbsmith/newer_verbs.hpp"

namespace verbsmith {

/// Two counts: of what succeeded, and of what failed. Some devices show a change only after a moment.
class CompletionCounter : public Handle<CompletionCounter, ibv_comp_cntr> {
 public:
  using Handle::Handle;

  [[nodiscard]] Context context() const;
  [[nodiscard]] std::uint32_t handle() const { return newer::layout_of<newer::CompCntr>(checked()).handle; }

  /// Counts `operations` of `qp` for as long as that lives, and the QP keeps this counter alive. The QP must
  /// be in RESET or INIT, with no other thread using it. It has at most one counter for each operation.
  void attach(const QueuePair& qp, CountedOperations operations) const;
  void attach(const QueuePair& qp, newer::QpAttachCompCntrAttr attributes) const;

  [[nodiscard]] std::uint64_t read() const;
  [[nodiscard]] std::uint64_t read_errors() const;
  /// What completes during the call may go uncounted.
  void set(std::uint64_t value) const;
  void set_errors(std::uint64_t value) const;
  void add(std::uint64_t amount) const;
  void add_errors(std::uint64_t amount) const;
};

}  // namespace verbsmith
