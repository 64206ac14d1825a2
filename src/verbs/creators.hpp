// Creating resources through a provider's own functions, with the checks, state and errors of ordinary ones.
#pragma once

#include <functional>
#include <optional>

#include "verbs/qp_resource.hpp"
#include "verbsmith/extended_completion_queue.hpp"
#include "verbsmith/queue_pair.hpp"
#include "verbsmith/work_queue.hpp"

namespace verbsmith::detail {

/// Each member may be left empty.
struct QpCreator {
  /// In place of ibv_create_qp_ex. The flag asks for a QP that does not scatter to its CQ entries.
  std::function<ibv_qp*(ibv_qp_init_attr_ex&, bool without_scatter)> create{};
  /// Completes the QP's state, before its first handle is made.
  std::function<void(QpResource&)> prepare{};
  /// Finds a cause of a refusal among the provider's own attributes.
  std::function<Problem()> explain{};
  /// Whether the QP scatters to its CQ entries, if the program has chosen.
  std::optional<bool> scatters{};
  /// What errors call the type, in place of its own name.
  const char* type_name = nullptr;
};

/// What `ProtectionDomain::create_qp` asks for, with the CQs that it has made.
struct QpPlan {
  ibv_qp_init_attr_ex attributes;
  Parents parents;
};
QpPlan plan_qp(const ProtectionDomain& pd, const QpOptions& options);

QueuePair create_qp_with(const QpCreator& creator, const Context& context, ibv_qp_init_attr_ex& attributes,
                         Parents parents);

struct CqCreator {
  std::function<ibv_cq_ex*(ibv_cq_init_attr_ex&)> create{};
  std::function<Problem()> explain{};
};

ExtendedCompletionQueue create_cq_with(const CqCreator& creator, const Context& context,
                                       const ExtendedCqOptions& options);
ExtendedCompletionQueue create_cq_with(const CqCreator& creator, const Context& context,
                                       ibv_cq_init_attr_ex attributes, Parents parents);

struct WorkQueueCreator {
  std::function<ibv_wq*(ibv_wq_init_attr&)> create{};
  std::function<Problem()> explain{};
};

ibv_wq_init_attr plan_work_queue(const ProtectionDomain& pd, const WorkQueueOptions& options);
WorkQueue create_work_queue_with(const WorkQueueCreator& creator, const Context& context,
                                 ibv_wq_init_attr& attributes, Parents parents);

/// Fresh pages, so that registering them exposes no other data and fork support hides none.
std::shared_ptr<void> map_pages(std::size_t size, bool huge, bool pinned);

/// Takes over a region whose memory has no address in this process, whatever the provider left in `addr`.
MemoryRegion adopt_unmapped(ibv_mr* native, std::uint64_t iova, std::uint64_t size, Access access,
                            Parents parents);

}  // namespace verbsmith::detail
