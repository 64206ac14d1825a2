#include "soft/engine/receive_queue.hpp"

#include "soft/engine/full_queue.hpp"

namespace verbsmith::soft {

void ReceiveQueue::move_to(Storage& storage) noexcept {
  for (std::uint32_t position = taken_; position != posted_; ++position) {
    std::memcpy(&storage.memory.at<Request>(position), &memory_.at<Request>(position), memory_.entry_size());
  }
  std::swap(storage.memory, memory_);
  depth_ = storage.depth;
  max_entries_ = storage.max_entries;
}

int ReceiveQueue::explain_refusal(const ibv_recv_wr& request, const char* call) const noexcept {
  if (slots_in_use_ >= depth_) return report_full_receive_queue(call, depth_);
  return errno_result(call, [&] {
    refuse(EINVAL, "num_sge is {}, and the receive queue allows {}", request.num_sge, max_entries_);
  });
}

bool ReceiveQueue::flush(Cq& cq, std::uint32_t qp_number) noexcept {
  bool fitted = true;
  for (Receive receive; take(receive);) fitted &= cq.push(receive.completion(IBV_WC_WR_FLUSH_ERR, qp_number));
  return fitted;
}

}  // namespace verbsmith::soft
