// Refuses the posts for which libmlx5 would copy a small message to an iova. A QP that was created before the
// first such region does that, and cannot be changed.
#include "verbs/qp_resource.hpp"
#include "verbs/region_addresses.hpp"
#include "verbsmith/queue_pair.hpp"
#include "verbsmith/shared_receive_queue.hpp"

namespace verbsmith {

using namespace detail;

namespace {

/// Only what is sure to be scattered is refused: a longer receive does no harm while its messages are long.
bool is_small(const ibv_sge* entries, int count) {
  std::uint64_t length = 0;
  for (int index = 0; index < count; ++index) length += entries[index].length;
  return length <= room_in_mlx5_entry / 2;
}

void check_receives(const ibv_context* context, const ibv_recv_wr& first) {
  for (const ibv_recv_wr* request = &first; request != nullptr; request = request->next) {
    if (!is_small(request->sg_list, request->num_sge)) continue;
    refuse_scatter_to_iova(context, request->sg_list, request->num_sge, "a small receive");
  }
}

bool has_small_answer(const ibv_send_wr& request) {
  if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
    return true;
  return request.opcode == IBV_WR_RDMA_READ && is_small(request.sg_list, request.num_sge);
}

}  // namespace

void QueuePair::check_scatter(const ibv_recv_wr& first) const {
  if (Internals::state<QpResource>(*this).scatters_receives) check_receives(native()->context, first);
}

void QueuePair::check_scatter(const ibv_send_wr& first) const {
  if (!Internals::state<QpResource>(*this).scatters_answers) return;
  for (const ibv_send_wr* request = &first; request != nullptr; request = request->next) {
    if (!has_small_answer(*request)) continue;
    refuse_scatter_to_iova(native()->context, request->sg_list, request->num_sge,
                           "a small read or an atomic");
  }
}

void SharedReceiveQueue::check_scatter(const ibv_recv_wr& first) const {
  const ibv_context* context = live(*this)->context;
  if (Internals::state<SrqResource>(*this).scatters_receives) check_receives(context, first);
}

}  // namespace verbsmith
