#include "mlx5/direct/states.hpp"
#include "mlx5/library.hpp"
#include "verbsmith/mlx5/expose.hpp"

namespace verbsmith {
namespace detail::direct {
namespace {

int poll_stand_in(ibv_cq* stand_in, int wanted, ibv_wc* entries) {
  auto& cq = *static_cast<Cq*>(stand_in->cq_context);
  const std::lock_guard lock(cq.mutex);
  return static_cast<int>(cq.take_into(std::span(entries, wanted)));
}

constinit ibv_context context_of_cqs{.ops = {.poll_cq = poll_stand_in}};

ibv_wc_status status_of(std::uint8_t syndrome) noexcept {
  switch (syndrome) {
    case MLX5_CQE_SYNDROME_WR_FLUSH_ERR: return IBV_WC_WR_FLUSH_ERR;
    case MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR: return IBV_WC_RETRY_EXC_ERR;
    case MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR: return IBV_WC_RNR_RETRY_EXC_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR: return IBV_WC_LOC_ACCESS_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR: return IBV_WC_LOC_LEN_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_PROT_ERR: return IBV_WC_LOC_PROT_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR: return IBV_WC_LOC_QP_OP_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR: return IBV_WC_REM_ABORT_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR: return IBV_WC_REM_ACCESS_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR: return IBV_WC_REM_INV_REQ_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_OP_ERR: return IBV_WC_REM_OP_ERR;
    case MLX5_CQE_SYNDROME_BAD_RESP_ERR: return IBV_WC_BAD_RESP_ERR;
    case MLX5_CQE_SYNDROME_MW_BIND_ERR: return IBV_WC_MW_BIND_ERR;
    default: return IBV_WC_GENERAL_ERR;
  }
}

bool is_of_a_send(const mlx5_cqe64& entry) noexcept {
  return kind_of(entry) == MLX5_CQE_REQ || kind_of(entry) == MLX5_CQE_REQ_ERR;
}

/// Copies the message within `entry` to the data segments that `segment(0)` to `segment(count - 1)` find.
ibv_wc_status scatter_to(const mlx5_cqe64& entry, std::uint32_t length, std::uint32_t null_key,
                         std::uint32_t count, auto segment) noexcept {
  // Up to 32 bytes lie at its start, and up to 64 in the first half of an entry of 128.
  const bool is_long = (entry.op_own & MLX5_INLINE_SCATTER_32) == 0;
  const auto* bytes = reinterpret_cast<const std::byte*>(&entry) - (is_long ? sizeof entry : 0);
  for (std::uint32_t index = 0; index < count && length != 0; ++index) {
    mlx5_wqe_data_seg data;
    std::memcpy(&data, segment(index), sizeof data);
    const std::uint32_t key = be32toh(data.lkey);
    if (key == MLX5_INVALID_LKEY) break;
    const std::uint32_t part = std::min(length, be32toh(data.byte_count));
    if (key != null_key) std::memcpy(reinterpret_cast<void*>(be64toh(data.addr)), bytes, part);
    bytes += part;
    length -= part;
  }
  return length == 0 ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR;
}

/// For a read or an atomic, whose data segments end its entry.
ibv_wc_status scatter_answer(const mlx5_cqe64& entry, const ibv_wc& result, std::uint32_t null_key,
                             const SendRing& ring) noexcept {
  const std::uint32_t start = be16toh(entry.wqe_counter) * SendRing::block;
  mlx5_wqe_ctrl_seg control;
  std::memcpy(&control, ring.at(start), sizeof control);
  const std::uint32_t before = (result.opcode == IBV_WC_RDMA_READ ? 2 : 3) +
                               (ring.streams != 0 ? sizeof(mlx5_wqe_av) / SendRing::unit : 0);
  return scatter_to(entry, result.byte_len, null_key, (be32toh(control.qpn_ds) & 0x3f) - before,
                    [&](std::uint32_t index) { return ring.at(start + (before + index) * SendRing::unit); });
}

/// libmlx5 makes that region without asking the kernel, and gives each the same key.
std::uint32_t key_of_null_region(const Context& context) {
  const ProtectionDomain pd = context.create_pd();
  ibv_mr* region = ibv_alloc_null_mr(pd.native());
  if (region == nullptr) return MLX5_INVALID_LKEY;
  const std::uint32_t key = region->lkey;
  verbs().dereg_mr(region);
  return key;
}

}  // namespace

ibv_wc_status CompletionRing::scatter(const mlx5_cqe64& entry, const ReceiveRing& ring,
                                      std::uint32_t index) const noexcept {
  const std::byte* segments = ring.is_linked ? ring.segments<true>(index) : ring.segments<false>(index);
  return scatter_to(entry, be32toh(entry.byte_cnt), null_key, ring.max_sge,
                    [&](std::uint32_t segment) { return segments + segment * sizeof(mlx5_wqe_data_seg); });
}

void CompletionRing::take_any(const mlx5_cqe64& entry, ibv_wc& result) noexcept {
  static_cast<Cq&>(*this).take_any(entry, result);
}

Cq::Cq(const CompletionQueue& cq) {
  const mlx5dv_cq ring = mlx5::expose(cq);
  first = static_cast<std::byte*>(ring.buf) + ring.cqe_size - sizeof(mlx5_cqe64);
  record = ring.dbrec;
  count = ring.cqe_cnt;
  stride = ring.cqe_size;
  null_key = key_of_null_region(cq.context());
  stand_in_ = {.context = &context_of_cqs, .cq_context = this};
}

Cq* Cq::of(const Resource& resource, const ibv_cq* cq) noexcept {
  const auto state = std::static_pointer_cast<CqState>(resource.ancestor(cq));
  return state ? static_cast<Cq*>(state->bypass.get()) : nullptr;
}

std::unique_ptr<QpBypass> Cq::attach(QpResource& qp, const ibv_qp_init_attr_ex& attributes) {
  return std::make_unique<Qp>(qp, attributes);
}

void Cq::Reservation::make(Cq& cq, std::uint32_t entries, const char* queue) {
  const std::lock_guard lock(cq.mutex);
  const std::uint32_t capacity = cq.count - 1;
  if (entries > capacity - cq.reserved_) {
    throw Error(EINVAL,
                format("the direct CQ could overrun: it holds {} entries, its queues so far may complete {}, "
                       "and {} another {}. Make it larger",
                       capacity, cq.reserved_, queue, entries));
  }
  cq.reserved_ += entries;
  cq_ = &cq;
  entries_ = entries;
}

Cq::Reservation::~Reservation() {
  if (cq_ == nullptr) return;
  const std::lock_guard lock(cq_->mutex);
  cq_->reserved_ -= entries_;
}

void Cq::add(const Rings& rings) { qps_[rings.qp_number] = recent[rings.qp_number % recent.size()] = rings; }

void Cq::remove(std::uint32_t qp_number) noexcept {
  purge(qp_number);
  qps_.erase(qp_number);
  recent[qp_number % recent.size()] = {};
}

// The entries that stay move up towards the newest, since the card's position cannot move back.
void Cq::purge(std::uint32_t qp_number) noexcept {
  const auto qp = qps_.find(qp_number);
  if (qp == qps_.end()) return;
  ReceiveRing* const receives = qp->second.receives;
  std::uint32_t end = consumed;
  while (end - consumed < count && find(end) != nullptr) ++end;
  std::uint32_t kept = end;
  for (std::uint32_t position = end; position-- != consumed;) {
    const mlx5_cqe64& entry = at(position);
    if (qp_number_of(entry) == qp_number) {
      if (!is_of_a_send(entry) && receives->is_linked) receives->release(be16toh(entry.wqe_counter));
    } else if (--kept != position) {
      mlx5_cqe64& place = at(kept);
      const std::uint8_t last = (entry.op_own & ~MLX5_CQE_OWNER_MASK) | (place.op_own & MLX5_CQE_OWNER_MASK);
      std::memcpy(reinterpret_cast<std::byte*>(&place + 1) - stride,
                  reinterpret_cast<const std::byte*>(&entry + 1) - stride, stride);
      place.op_own = last;
    }
  }
  consumed = kept;
  before_record();
  release();
}

void Cq::take_any(const mlx5_cqe64& entry, ibv_wc& result) noexcept {
  const unsigned kind = kind_of(entry);
  const auto qp = qps_.find(result.qp_num);
  // A QP that is not known was made from the raw pointer of the CQ.
  const bool is_of_a_request = is_of_a_send(entry) || is_receive(kind) || kind == MLX5_CQE_RESP_ERR;
  if (qp == qps_.end() || !is_of_a_request) {
    result.status = IBV_WC_GENERAL_ERR;
    return;
  }
  const Rings& rings = recent[result.qp_num % recent.size()] = qp->second;
  if (is_receive(kind)) return take_receive(*rings.receives, entry, result);
  if (kind == MLX5_CQE_REQ) {
    take_send(*rings.sends, entry, result);
    if ((entry.op_own & scatter_flags) != 0)
      result.status = scatter_answer(entry, result, null_key, *rings.sends);
    return;
  }
  mlx5_err_cqe failure;
  std::memcpy(&failure, &entry, sizeof failure);
  result.status = status_of(failure.syndrome);
  result.vendor_err = failure.vendor_err_synd;
  result.wr_id = kind == MLX5_CQE_REQ_ERR
                     ? release_send(*rings.sends, entry)
                     : rings.receives->release(rings.receives->index_of(be16toh(entry.wqe_counter)));
}

}  // namespace detail::direct

using namespace detail;

mlx5::DirectCq::DirectCq(CompletionQueue cq) : CompletionQueue(std::move(cq)) {
  live(*this);
  ring_ = static_cast<direct::Cq*>(Internals::state<CqState>(*this).bypass.get());
  if (ring_ == nullptr)
    throw Error(EINVAL, "the CQ is not on the direct data path: create_direct_cq makes one");
}

mlx5::DirectCq mlx5::create_direct_cq(const Context& context, int entries) {
  VERBSMITH_MLX5(live(context), mlx5dv_init_obj);
  const CompletionQueue cq = context.create_cq({.entries = entries, .own_channel = false});
  Internals::state<CqState>(cq).bypass = std::make_unique<direct::Cq>(cq);
  return DirectCq(Internals::renewed(cq));
}

}  // namespace verbsmith
