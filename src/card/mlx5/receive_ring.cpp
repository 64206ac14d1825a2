#include "card/mlx5/receive_ring.hpp"

#include <infiniband/mlx5dv.h>

#include "soft/log.hpp"

namespace verbsmith::card::mlx5 {

ReceiveRing::ReceiveRing(const Ring& ring, Doorbell doorbell, Order order, std::uint32_t user_index)
    : ring_(ring), doorbell_(doorbell), order_(order), user_index_(user_index) {
  constexpr std::uint32_t most_receives = 1 << 15;  // half of what the record can count
  if (ring.count() == 0) return;
  const std::size_t smallest = (order == Order::of_a_qp ? 1 : 2) * sizeof(mlx5_wqe_data_seg);
  if (ring.count() > most_receives || ring.entry_size() < smallest || most_segments() > max_entries_a_request)
    refuse(EINVAL, "a ring cannot have {} receives of {} bytes", ring.count(), ring.entry_size());
}

std::uint32_t ReceiveRing::most_segments() const noexcept {
  if (ring_.count() == 0) return 0;
  return ring_.entry_size() / sizeof(mlx5_wqe_data_seg) - (order_ == Order::of_a_qp ? 0 : 1);
}

inline void ReceiveRing::fetch_one(ReceiveQueue& queue) noexcept {
  std::uint16_t index = fetched_++;
  if (order_ != Order::of_a_qp) index = (order_ == Order::linked ? next_ : index) & (ring_.count() - 1);
  const std::byte* place = ring_.at(index);
  const std::byte* const end = place + ring_.entry_size();
  if (order_ != Order::of_a_qp) {
    next_ = be16toh(load<mlx5_wqe_srq_next_seg>(place).next_wqe_index);
    place += sizeof(mlx5_wqe_srq_next_seg);
  }
  std::array<ibv_sge, max_entries_a_request> entries;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  ibv_recv_wr request{.wr_id = EntryId{index, 0, false, user_index_}.packed(), .sg_list = entries.data()};
  for (; place != end; place += sizeof(mlx5_wqe_data_seg)) {
    const auto data = load<mlx5_wqe_data_seg>(place);
    if (be32toh(data.lkey) == MLX5_INVALID_LKEY) break;
    entries[request.num_sge++] = {be64toh(data.addr), length_of_segment(be32toh(data.byte_count)),
                                  be32toh(data.lkey)};
  }
  ibv_recv_wr* bad = nullptr;
  queue.post(&request, &bad, "a card's receive");
}

ReceiveRing::Fetched ReceiveRing::fetch(ReceiveQueue& queue) noexcept {
  if (ring_.count() == 0) return Fetched::nothing;
  const auto posted = static_cast<std::uint16_t>(doorbell_.read());
  const auto fresh = static_cast<std::uint16_t>(posted - fetched_);
  if (fresh == 0) return Fetched::nothing;
  if (fresh > queue.depth() - *queue.slots_in_use()) {
    log_error("a doorbell record says {} after {}, but its ring has room for only {} more receives", posted,
              fetched_, queue.depth() - *queue.slots_in_use());
    fetched_ = posted;
    return Fetched::nonsense;
  }
  while (fetched_ != posted) fetch_one(queue);
  ring_.prefetch(fetched_);
  return Fetched::receives;
}

SharedReceiveQueue::SharedReceiveQueue(Session& session, const SrqRequest& request, const ReceiveRing& ring)
    : CardSrq(session, request), ring_(ring) {
  srq().queue().set_source(this);
}

bool SharedReceiveQueue::take_receives() noexcept {
  if (has_failed_) return false;
  const auto fetched = ring_.fetch(srq().queue());
  has_failed_ = fetched == ReceiveRing::Fetched::nonsense;
  if (has_failed_) report(IBV_EVENT_SRQ_ERR);
  if (fetched == ReceiveRing::Fetched::receives)
    srq().post(nullptr, nullptr);  // which looks after those that wait
  return note_doorbell(fetched != ReceiveRing::Fetched::nothing);
}

WorkQueue::WorkQueue(Session& session, const WqRequest& request, const ReceiveRing& ring)
    : CardWq(session, request), ring_(ring) {
  wq().queue().set_source(this);
}

void WorkQueue::fetch_receives() noexcept {
  if (wq().state() != IBV_WQS_RESET && ring_.fetch(wq().queue()) == ReceiveRing::Fetched::nonsense)
    report(IBV_EVENT_WQ_FATAL);
}

bool WorkQueue::take_receives() noexcept {
  const std::uint32_t before = wq().queue().size();
  const bool has_more = wq().queue().refill() != before;
  if (has_more) wq().post(nullptr, nullptr);  // which flushes them if it has failed
  return note_doorbell(has_more);
}

void WorkQueue::modify(const ibv_wq_attr& wanted) {
  const bool was_reset = wq().state() == IBV_WQS_RESET;
  wq().modify(wanted);
  if (was_reset) ring_.reset();
}

}  // namespace verbsmith::card::mlx5
