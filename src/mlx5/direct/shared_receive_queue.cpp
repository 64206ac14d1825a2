#include "mlx5/direct/states.hpp"
#include "verbs/explain.hpp"
#include "verbsmith/mlx5/expose.hpp"

namespace verbsmith {
namespace detail::direct {
namespace {

int post_to_srq_stand_in(ibv_srq* stand_in, ibv_recv_wr* request, ibv_recv_wr** refused) {
  auto& srq = *static_cast<Srq*>(stand_in->srq_context);
  const std::lock_guard lock(srq.cq.mutex);
  return post_receives(srq, request, refused);
}

constinit ibv_context context_of_srqs{.ops = {.post_srq_recv = post_to_srq_stand_in}};

}  // namespace

Srq::Srq(const SharedReceiveQueue& srq, Cq& cq) : cq(cq) {
  const mlx5dv_srq list = mlx5::expose(srq, 0);
  buffer = static_cast<std::byte*>(list.buf);
  record = list.dbrec;
  stride = list.stride;
  max_sge = (stride - sizeof(mlx5_wqe_srq_next_seg)) / sizeof(mlx5_wqe_data_seg);
  head = list.head;
  tail = list.tail;
  is_linked = true;
  // libmlx5 keeps other entries of the buffer aside, and does not say how many there are.
  std::uint32_t highest = tail;
  for (std::uint32_t index = head; index != tail; index = next_of(index), ++depth)
    highest = std::max(highest, index);
  ids_.resize(highest + 1);
  ids = ids_.data();
  reservation_.make(cq, depth, "the SRQ");
  stand_in_ = {.context = &context_of_srqs, .srq_context = this};
}

std::unique_ptr<QpBypass> Srq::attach(QpResource& qp, const ibv_qp_init_attr_ex& attributes) {
  return cq.attach(qp, attributes);
}

}  // namespace detail::direct

using namespace detail;

mlx5::DirectSrq::DirectSrq(SharedReceiveQueue srq) : SharedReceiveQueue(std::move(srq)) {
  live(*this);
  ring_ = static_cast<direct::Srq*>(Internals::state<SrqResource>(*this).bypass.get());
  if (ring_ == nullptr)
    throw Error(EINVAL, "the SRQ is not on the direct data path: create_direct_srq makes one");
}

void mlx5::DirectSrq::post_with_checks(Slices local, std::uint64_t id) const {
  SharedReceiveQueue::post_recv(local, id);
}

mlx5::DirectSrq mlx5::create_direct_srq(const ProtectionDomain& pd, const DirectCq& cq,
                                        const SrqOptions& options) {
  require_own(live(pd)->context, live(cq), "CQ");
  if (options.xrc_domain || options.max_tags != 0)
    throw Error(EINVAL, "the direct data path has no XRC and no tag matching");
  direct::refuse_signatures("MLX5_SRQ_SIGNATURE");
  SrqOptions own = options;
  own.cq = cq;  // which a basic SRQ only keeps alive
  const SharedReceiveQueue srq = pd.create_srq(own);
  auto& ring = static_cast<direct::Cq&>(*Internals::state<CqState>(cq).bypass);
  Internals::state<SrqResource>(srq).bypass = std::make_unique<direct::Srq>(srq, ring);
  return DirectSrq(Internals::renewed(srq));
}

}  // namespace verbsmith
