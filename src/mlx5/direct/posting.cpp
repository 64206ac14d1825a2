// The direct data path's posts that are not inline: chains of rdma-core's structs, and the reasons for a
// refusal.
#include "mlx5/direct/states.hpp"
#include "mlx5/library.hpp"
#include "verbsmith/mlx5/expose.hpp"

namespace verbsmith {
namespace detail::direct {
namespace {

Slices slices_of(const auto& request) noexcept {
  return std::span(reinterpret_cast<const Slice*>(request.sg_list), static_cast<unsigned>(request.num_sge));
}

Request translate(const ibv_send_wr& from, const Address* target) noexcept {
  Request to{.opcode = from.opcode,
             .id = from.wr_id,
             .flags = from.send_flags,
             .local = slices_of(from),
             .remote_address = from.wr.rdma.remote_addr,
             .remote_key = from.wr.rdma.rkey,
             .target = target};
  switch (from.opcode) {
    case IBV_WR_SEND_WITH_IMM:
    case IBV_WR_RDMA_WRITE_WITH_IMM: to.immediate = from.imm_data; break;
    case IBV_WR_SEND_WITH_INV: to.immediate = htobe32(from.invalidate_rkey); break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: to.swap_or_add = from.wr.atomic.compare_add; break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      to.swap_or_add = from.wr.atomic.swap;
      to.compare = from.wr.atomic.compare_add;
      break;
    default: break;
  }
  if (to.is_atomic()) to.remote_key = from.wr.atomic.rkey;
  return to;
}

/// The errno of a request that cannot be posted, or 0. ENOMEM means only that the queue is full.
int refusal_of(const SendRing& ring, const Request& request) noexcept {
  if (card_opcode(request.opcode) == MLX5_OPCODE_NOP) return EOPNOTSUPP;
  if (request.is_atomic() && (request.local.count() != 1 || request.local.size() < sizeof(std::uint64_t)))
    return EINVAL;
  if (!ring.fits(request)) return EINVAL;
  return ring.has_room() ? 0 : ENOMEM;
}

Address address_of(const DcDestination& target) {
  if (target.route == nullptr) throw_empty(Kind<ibv_ah>::name);
  if (target.target > low_24_bits) throw Error(EINVAL, "the number of a DC target must fit 24 bits");
  mlx5dv_ah route{};
  mlx5dv_obj request{.ah = {target.route, &route}};
  check(VERBSMITH_MLX5(target.route->context, mlx5dv_init_obj)(&request, MLX5DV_OBJ_AH),
        target.route->context, "find the address vector of an address handle");
  Address address{*route.av, target.stream};
  address.vector.key.dc_key = htobe64(target.key);
  address.vector.dqp_dct |= htobe32(target.target | MLX5_EXTENDED_UD_AV);
  return address;
}

void check_target(const QueuePair& qp, const SendRing& ring, const Address* target) {
  Problem problem;
  if (target == nullptr && ring.streams != 0) problem = "a request on a DC initiator needs a route";
  if (target != nullptr && target->stream >= ring.streams) {
    problem = ring.streams == 0
                  ? "only a DC initiator takes a route"
                  : format("the route names stream {}, but it has {}", target->stream, ring.streams);
  }
  if (problem) throw Error(EINVAL, format("cannot post to QP {}: {}", qp.number(), *problem));
}

Qp& state_of(const QueuePair& qp) { return static_cast<Qp&>(*Internals::state<QpResource>(qp).bypass); }

}  // namespace

void SendRing::copy_round_end(const std::byte* bytes, std::uint32_t length,
                              std::uint32_t before_end) const noexcept {
  std::memcpy(at(-before_end), bytes, before_end);
  std::memcpy(buffer, bytes + before_end, length - before_end);
}

int post_receives(ReceiveRing& ring, ibv_recv_wr* request, ibv_recv_wr** refused) noexcept {
  const std::uint32_t before = ring.posted;
  for (; request != nullptr && ring.admits(slices_of(*request)); request = request->next) {
    ring.is_linked ? ring.write<true>(slices_of(*request), request->wr_id)
                   : ring.write<false>(slices_of(*request), request->wr_id);
  }
  if (ring.posted != before) ring.ring();
  if (request == nullptr) return 0;
  *refused = request;
  return ring.depth == 0 || static_cast<std::uint32_t>(request->num_sge) > ring.max_sge ? EINVAL : ENOMEM;
}

int Qp::post(ibv_recv_wr* request, ibv_recv_wr** refused) noexcept {
  if (receive_cq_ == nullptr) return ibv_post_recv(native_, request, refused);
  const std::lock_guard lock(receive_cq_->mutex);
  open_rings();
  return post_receives(receives, request, refused);
}

int Qp::post(ibv_send_wr* request, ibv_send_wr** refused, std::span<const Address> targets) noexcept {
  if (send_cq_ == nullptr) return ibv_post_send(native_, request, refused);
  const std::lock_guard lock(send_cq_->mutex);
  open_rings();
  int error = 0;
  std::size_t position = 0;
  for (; request != nullptr; request = request->next, ++position) {
    const Request translated = translate(*request, targets.empty() ? nullptr : &targets[position]);
    error = refusal_of(sends, translated);
    if (error != 0) break;
    sends.write(translated);
  }
  if (position != 0) sends.ring();
  *refused = request;
  return error;
}

}  // namespace detail::direct

using namespace detail;

mlx5::DirectRoute::DirectRoute(const DcRoute& route, std::uint16_t stream)
    : address_(direct::address_of(route.stream(stream))), port_(route.port()) {}

mlx5::DirectQp::DirectQp(QueuePair qp) : QueuePair(std::move(qp)) {
  live(*this);
  const auto& bypass = Internals::state<QpResource>(*this).bypass;
  if (!bypass || !bypass->has_sends()) {
    throw Error(EINVAL,
                format("QP {} has no send queue on the direct data path: create an RC QP or a DC initiator "
                       "with a CQ from create_direct_cq",
                       number()));
  }
  sends_ = &direct::state_of(*this).sends;
  receives_ = &direct::state_of(*this).receives;
  owner_of_rings_ = Internals::share(*this);
}

void mlx5::DirectQp::drop_after_close() const noexcept {
  if (const auto alive = owner_of_rings_.lock()) sends_->written = sends_->rung;
}

void mlx5::DirectQp::admit(ibv_wr_opcode opcode, std::uint64_t id, unsigned flags, Slices local,
                           const direct::Address* target) const {
  direct::check_target(*this, *sends_, target);
  direct::state_of(*this).open_rings();
  const ibv_send_wr request{.wr_id = id,
                            .sg_list = local.native(),
                            .num_sge = local.count(),
                            .opcode = opcode,
                            .send_flags = flags};
  if (const int error = direct::refusal_of(*sends_, direct::translate(request, target)))
    fail(error, request, &request);
  if (has_relocated_regions()) check_scatter(request);
}

void mlx5::DirectQp::post_with_checks(Slices local, std::uint64_t id) const {
  QueuePair::post_recv(local, id);
}

void mlx5::DirectQp::post_to(const ibv_send_wr& first, std::span<const DcDestination> targets) const {
  live(*this);
  std::vector<direct::Address> addresses;
  addresses.reserve(targets.size());
  for (const ibv_send_wr* request = &first; request != nullptr; request = request->next) {
    if (addresses.size() == targets.size())
      throw Error(EINVAL, format("the chain has more requests than the {} targets", targets.size()));
    direct::check_target(*this, *sends_,
                         &addresses.emplace_back(direct::address_of(targets[addresses.size()])));
    check_inline(*request);
  }
  if (has_relocated_regions()) check_scatter(first);
  ibv_send_wr* refused = nullptr;
  if (const int error = direct::state_of(*this).post(const_cast<ibv_send_wr*>(&first), &refused, addresses))
    fail(error, first, refused);
}

}  // namespace verbsmith
