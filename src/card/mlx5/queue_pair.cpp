#include "card/mlx5/queue_pair.hpp"

#include <rdma/mlx5-abi.h>

#include "card/mlx5/completion_queue.hpp"
#include "card/mlx5/dc_states.hpp"
#include "card/mlx5/local_work.hpp"
#include "card/uverbs/session.hpp"
#include "soft/engine/qp_posting.hpp"
#include "soft/log.hpp"
#include "soft/runtime/runtime.hpp"

namespace verbsmith::card::mlx5 {
namespace {

unsigned flags_of(const mlx5_wqe_ctrl_seg& control) noexcept {
  constexpr unsigned fence_shift = 5;
  // The small fence orders only the changes of keys, which are carried out in their turn anyway.
  const bool is_fenced = control.fm_ce_se >> fence_shift > MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE >> fence_shift;
  return ((control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) != 0 ? IBV_SEND_SIGNALED : 0) |
         ((control.fm_ce_se & MLX5_WQE_CTRL_SOLICITED) != 0 ? IBV_SEND_SOLICITED : 0) |
         (is_fenced ? IBV_SEND_FENCE : 0);
}

bool is_connected(ibv_qp_type type) noexcept {
  return type == IBV_QPT_RC || type == IBV_QPT_UC || type == IBV_QPT_DRIVER;
}

}  // namespace

QueuePair::QueuePair(Session& session, QpRequest request, const Layout& layout)
    : CardQp(session, request.user_handle), sends_(layout.sends) {
  constexpr std::uint32_t most_blocks = 1 << 15;  // half of what the record can count
  constexpr std::uint32_t fewest_entries = 8;
  constexpr std::uint32_t entries_for_inline_data = 4;
  QpOptions& options = request.options;
  if (sends_.count() > most_blocks) refuse(EINVAL, "a send queue cannot have {} blocks", sends_.count());
  if (sends_.count() != 0) send_doorbell_ = {layout.record, MLX5_SND_DBR};
  if (layout.receives.count() != 0 && options.srq == nullptr && options.type != IBV_QPT_XRC_SEND)
    receives_ = {
        layout.receives, {layout.record, MLX5_RCV_DBR}, ReceiveRing::Order::of_a_qp, layout.user_index};

  options.is_sized_by_card = true;
  options.capacity = {sends_.count(), receives_.count(),
                      std::clamp(options.capacity.max_send_sge, fewest_entries - entries_for_inline_data,
                                 SendDecoder::max_entries - entries_for_inline_data) +
                          entries_for_inline_data,
                      receives_.most_segments(), 0};
  options.user_index = layout.user_index;
  options.local_work = this;
  if (ibv_is_qpt_supported(session.device().features().tso_caps.supported_qpts, IBV_QPT_RAW_PACKET) != 0 &&
      options.type == IBV_QPT_RAW_PACKET)
    options.max_tso_header = Wqe::max_size;
  if (layout.scatters_to_completion && is_connected(options.type) && options.receive_cq != nullptr)
    options.most_bytes_in_completion = options.receive_cq->sink()->room_for_messages();
  make(options);
  qp().receives().set_source(this);
  if (sends_.count() == 0) return;
  const auto ring = reinterpret_cast<std::uintptr_t>(sends_.data());
  send_region_ = Region::register_memory(session.context(), *options.domain,
                                         {session.device(), ring, sends_.size(), ring, 0});
  send_region_->stop_checking();
  decoder_.emplace(sends_, send_region_->key());
}

QueuePair::~QueuePair() {
  retire();
  if (send_region_) errno_result([&] { session().context().destroy(*send_region_, "send queue"); });
}

void QueuePair::modify(const ibv_qp_attr& wanted, int mask, Command& command) {
  const auto more = command.driver_request<mlx5_ib_modify_qp>();
  refuse_unknown(more.comp_mask, 0, "the driver's comp_mask");
  if (qp().type() == IBV_QPT_DRIVER) {
    check_dc_transition(qp(), wanted, mask);
    // Each request has its own address.
    qp().configure(wanted, mask & ~IBV_QP_AV);
  } else if (more.burst_info.max_burst_sz != 0 || more.burst_info.typical_pkt_sz != 0) {
    qp().set_rate_limit({wanted.rate_limit, more.burst_info.max_burst_sz, more.burst_info.typical_pkt_sz});
  } else {
    qp().modify(wanted, mask);
  }
  follow_state();
  command.respond_as_driver(mlx5_ib_modify_qp_resp{.dctn = qp().number()});
}

void QueuePair::configure(const ibv_qp_attr& wanted, int mask) {
  qp().configure(wanted, mask);
  follow_state();
}

void QueuePair::follow_state() noexcept {
  if (qp().state() == IBV_QPS_RESET) {
    fetched_ = 0;
    // UCX leaves the old count there. A card reads it only when it is rung, but we take a count for a ring.
    if (sends_.count() != 0) send_doorbell_.write(0);
    receives_.reset();
    if (decoder_) decoder_->forget_routes();
  }
  // What was posted earlier has waited for this state, and is no sign of a program that bypasses the
  // provider.
  const Call as_if_wrapped(*this, false);
  look();
}

bool QueuePair::fetch() noexcept {
  if (qp().state() == IBV_QPS_RESET || qp().is_orphaned()) return false;
  const auto fetched = receives_.fetch(qp().receives());
  if (fetched == ReceiveRing::Fetched::nonsense) qp().note_overrun();
  // libmlx5 rings for the early receives of a raw packet QP by itself, after its move to RTR.
  if (!std::exchange(has_noted_receives_, false) && qp().type() != IBV_QPT_RAW_PACKET)
    note_doorbell(fetched != ReceiveRing::Fetched::nothing);
  return fetched == ReceiveRing::Fetched::receives;
}

void QueuePair::fetch_receives() noexcept { fetch(); }

bool QueuePair::take_receives() noexcept {
  if (!fetch()) return false;
  ibv_recv_wr* bad = nullptr;
  if (qp().state() == IBV_QPS_ERR) qp().post_receives(nullptr, &bad);  // which flushes them
  return true;
}

// While the engine has receives, nothing waits for more. So a reply need not wait until they have been read.
void QueuePair::note_receives() noexcept {
  if (qp().receives().size() == 0 || qp().engine().checker() != nullptr)
    take_receives();
  else
    has_noted_receives_ = true;
}

bool QueuePair::take_sends() noexcept {
  Qp& target = qp();
  if (sends_.count() == 0 || target.state() < IBV_QPS_RTS || target.is_orphaned()) return false;
  const auto posted = static_cast<std::uint16_t>(send_doorbell_.read());
  if (!note_doorbell(posted != fetched_)) return false;
  soft::Runtime::get().fabric().prefetch_reply_slot();
  const SendQueue& queue = target.sends();
  const std::uint16_t oldest = queue.empty() ? fetched_ : EntryId::of(queue.front().id).counter;
  const std::uint32_t room = sends_.count() - static_cast<std::uint16_t>(fetched_ - oldest);
  if (static_cast<std::uint16_t>(posted - fetched_) > room) {
    log_error(
        "the doorbell record of QP {:#x} says {} after {}, but its send queue has room for only {} more "
        "blocks",
        target.number(), posted, fetched_, room);
    fetched_ = posted;
    if (target.state() != IBV_QPS_ERR) target.raise(IBV_EVENT_QP_FATAL);
    target.enter_error();
    return true;
  }
  while (fetched_ != posted) {
    if (!enqueue_fast()) enqueue(posted);
  }
  target.start_sending();
  sends_.prefetch(fetched_);
  const SendRequest& next = queue.at(queue.posted());
  __builtin_prefetch(&next, 1);
  __builtin_prefetch(&next + 1, 1);  // its SGE
  if (has_noted_receives_) take_receives();
  return true;
}

// The fast path for the commonest entry: on RC, one block with a send or a write of one piece of data. It
// leaves every other entry, and every error, to the decoder.
[[gnu::flatten]] inline bool QueuePair::enqueue_fast() noexcept {
  Qp& target = qp();
  if (target.type() != IBV_QPT_RC || target.state() != IBV_QPS_RTS || target.engine().checker() != nullptr)
    return false;
  const std::byte* const block = sends_.at(fetched_);
  const auto control = load<mlx5_wqe_ctrl_seg>(block);
  const std::uint32_t opcode = be32toh(control.opmod_idx_opcode) & 0xff0000ff;  // with its modifier
  const std::size_t size = (be32toh(control.qpn_ds) & 0x3f) * Wqe::unit;
  const bool is_write = opcode == MLX5_OPCODE_RDMA_WRITE;
  if ((opcode != MLX5_OPCODE_SEND && !is_write) || size > MLX5_SEND_WQE_BB) return false;

  const std::size_t offset = sizeof control + (is_write ? sizeof(mlx5_wqe_raddr_seg) : 0);
  const auto data = load<mlx5_wqe_data_seg>(block + offset);
  const std::uint32_t word = be32toh(data.byte_count);
  ibv_sge entry{be64toh(data.addr), word, be32toh(data.lkey)};
  std::size_t end = offset + sizeof data;
  if ((word & MLX5_INLINE_SEG) != 0) {
    entry = {reinterpret_cast<std::uintptr_t>(block + offset + sizeof word), word & ~MLX5_INLINE_SEG,
             send_region_->key()};
    end = offset + Wqe::whole_units(sizeof word + entry.length);
  }
  if (entry.length == 0 || end != size) return false;

  const auto remote = is_write ? load<mlx5_wqe_raddr_seg>(block + sizeof control) : mlx5_wqe_raddr_seg{};
  WorkRequest& request = fast_request_;
  request.id = EntryId{fetched_++, static_cast<std::uint8_t>(opcode), true, target.user_index()}.packed();
  request.opcode = is_write ? IBV_WR_RDMA_WRITE : IBV_WR_SEND;
  request.flags = flags_of(control);
  request.entries = {&entry, 1};
  request.remote_address = be64toh(remote.raddr);
  request.remote_key = be32toh(remote.rkey);
  target.enqueue_send(request);
  return true;
}

ibv_wc_status QueuePair::status_of(const Wqe& wqe, auto work) noexcept {
  try {
    work();
    return IBV_WC_SUCCESS;
  } catch (const BadEntry& bad) {
    if (is_logging())
      errno_result(
          [&] { log_error("QP {:#x} cannot carry out {}: {}", qp().number(), wqe.describe(), bad.problem); });
    return bad.status;
  } catch (const std::bad_alloc&) {
    return IBV_WC_LOC_QP_OP_ERR;
  }
}

void QueuePair::enqueue(std::uint16_t posted) noexcept {
  Qp& target = qp();
  Wqe wqe(sends_, fetched_);
  const bool is_whole = wqe.blocks() <= static_cast<std::uint16_t>(posted - fetched_);
  fetched_ = is_whole ? fetched_ + wqe.blocks() : posted;
  DecodedRequest request{.work = {.flags = flags_of(wqe.control())}};
  if (target.state() >= IBV_QPS_SQE) {
    request.status = IBV_WC_WR_FLUSH_ERR;
  } else {
    request.status = status_of(wqe, [&] {
      if (!is_whole) reject("it reaches past what the doorbell record counts");
      decoder_->decode(target, wqe, request);
    });
  }
  if (request.status != IBV_WC_SUCCESS) request.work = {.opcode = IBV_WR_DRIVER1};
  request.work.id = EntryId{wqe.counter(), wqe.opcode(), true, target.user_index()}.packed();
  if (target.dynamic().failure == DynamicOptions::Failure::stream)
    request.peer.stream = be16toh(wqe.control().dci_stream_channel_id);
  target.enqueue_decoded(request);
}

ibv_wc_status QueuePair::execute(std::uint64_t id) noexcept {
  Wqe wqe(sends_, EntryId::of(id).counter);
  return status_of(wqe, [&] { execute_local(qp(), wqe); });
}

}  // namespace verbsmith::card::mlx5
