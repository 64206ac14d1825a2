#include "card/efa/session.hpp"

#include <rdma/efa-abi.h>

#include "card/efa/completion_queue.hpp"
#include "card/efa/queue_pair.hpp"
#include "soft/log.hpp"
#include "support/srd_reorder.hpp"

namespace verbsmith::card::efa {
namespace {

// Older versions of <rdma/efa-abi.h> lack the first, and the last two members of the second.

constexpr std::uint32_t can_write = 1 << 5;

struct CreateQp {
  std::uint32_t comp_mask;
  std::uint32_t receive_ring_size;
  std::uint32_t send_ring_size;
  std::uint32_t type;
  std::uint16_t flags;
  std::uint8_t service_level;  ///< there is only one lane here
};

void check_capacity(const ibv_qp_cap& wanted, const Device& device) {
  const auto check = [](const char* name, std::uint32_t value, std::uint32_t limit) {
    if (value > limit) refuse(EINVAL, "{} is {}, and the device's limit is {}", name, value, limit);
  };
  check("max_send_wr", wanted.max_send_wr, std::bit_ceil<std::uint32_t>(device.limits().max_qp_wr));
  check("max_recv_wr", wanted.max_recv_wr, most_receive_buffers);
  check("max_send_sge", wanted.max_send_sge, device.limits().max_sge);
  check("max_recv_sge", wanted.max_recv_sge, most_buffers_a_receive);
  check("max_inline_data", wanted.max_inline_data, device.profile().max_inline_data);
}

QueuePair::Layout ring_sizes(const ibv_qp_cap& capacity, const CreateQp& wanted) {
  const std::uint32_t sends = capacity.max_send_wr;
  if (!std::has_single_bit(sends) ||
      (wanted.send_ring_size != sends * short_send && wanted.send_ring_size != sends * long_send))
    refuse(EINVAL, "a send ring of {} bytes cannot have {} entries", wanted.send_ring_size, sends);
  const std::uint32_t buffers = wanted.receive_ring_size / sizeof(ReceiveBuffer);
  if (!std::has_single_bit(wanted.receive_ring_size) || buffers == 0 || buffers > most_receive_buffers ||
      buffers < capacity.max_recv_wr)
    refuse(EINVAL, "a receive ring of {} bytes cannot have {} entries", wanted.receive_ring_size,
           capacity.max_recv_wr);
  return {.send_size = wanted.send_ring_size / sends, .receive_buffers = buffers};
}

}  // namespace

EfaSession::EfaSession(Device& device) : Session(device) {
  try {
    if (const auto seed = support::srd_reorder_seed()) seeds_.emplace(*seed);
  } catch (const std::invalid_argument& error) {
    tell_unmodified_program(error.what());
    refuse(EINVAL, "{}", error.what());
  }
}

void EfaSession::describe_context(Command& command) {
  command.respond_as_driver(efa_ibv_alloc_ucontext_resp{
      .cmds_supp_udata_mask = EFA_USER_CMDS_SUPP_UDATA_QUERY_DEVICE | EFA_USER_CMDS_SUPP_UDATA_CREATE_AH,
      .sub_cqs_per_cq = 1,
      .inline_buf_size = static_cast<std::uint16_t>(device().profile().max_inline_data),
      .max_llq_size = static_cast<std::uint32_t>(device().limits().max_qp_wr * short_send)});
}

void EfaSession::describe_device(Command& command) {
  command.respond_as_driver(efa_ibv_ex_query_device_resp{
      .max_sq_wr = static_cast<std::uint32_t>(device().limits().max_qp_wr),
      .max_rq_wr = most_receive_buffers,
      .max_sq_sge = static_cast<std::uint16_t>(device().limits().max_sge),
      .max_rq_sge = most_buffers_a_receive,
      .max_rdma_size = longest_transfer,
      .device_caps = EFA_QUERY_DEVICE_CAPS_RDMA_READ | EFA_QUERY_DEVICE_CAPS_RNR_RETRY |
                     EFA_QUERY_DEVICE_CAPS_CQ_NOTIFICATIONS | EFA_QUERY_DEVICE_CAPS_CQ_WITH_SGID |
                     can_write});
}

void EfaSession::describe_domain(Command& command, const Domain& domain) {
  command.respond_as_driver(efa_ibv_alloc_pd_resp{.pdn = static_cast<std::uint16_t>(domain.handle())});
}

std::unique_ptr<CardAddress> EfaSession::create_address(const Domain& domain, const ibv_ah_attr& attributes,
                                                        Command& command) {
  if (attributes.is_global == 0)
    refuse(EINVAL, "is_global is 0, but EFA finds a peer by its GID: set is_global and grh.dgid");
  auto address = std::make_unique<Address>(*this, addresses_, domain, attributes);
  command.respond_as_driver(efa_ibv_create_ah_resp{.efa_address_handle = address->number()});
  return address;
}

std::unique_ptr<CardCq> EfaSession::create_cq(CqRequest request, Command& command) {
  const auto wanted = command.driver_request<efa_ibv_create_cq>();
  const bool reports_gids = (wanted.flags & EFA_CREATE_CQ_WITH_SGID) != 0;
  refuse_unknown(wanted.comp_mask, 0, "the driver's comp_mask", EINVAL);
  refuse_unknown(wanted.flags, EFA_CREATE_CQ_WITH_COMPLETION_CHANNEL | EFA_CREATE_CQ_WITH_SGID,
                 "the driver's flags");
  device().require(!request.ignores_overrun, "flags on a CQ");
  if (wanted.num_sub_cqs != 1) refuse(EINVAL, "a CQ has one ring, not {}", wanted.num_sub_cqs);
  if (wanted.cq_entry_size != sizeof(CompletionEntry) &&
      (wanted.cq_entry_size != sizeof(CompletionEntry) / 2 || reports_gids))
    refuse(EINVAL, "this CQ cannot have entries of {} bytes", wanted.cq_entry_size);
  if (!std::has_single_bit(request.entries))
    refuse(EINVAL, "a CQ's size must be a power of two, not {}", request.entries);
  auto cq = std::make_unique<CompletionQueue>(*this, request, wanted.cq_entry_size, reports_gids);
  command.respond_as_driver(efa_ibv_create_cq_resp{.comp_mask = EFA_CREATE_CQ_RESP_DB_OFF,
                                                   .q_mmap_key = cq->ring().offset(),
                                                   .q_mmap_size = cq->ring().mapped_size(),
                                                   .cq_idx = static_cast<std::uint16_t>(cq->handle()),
                                                   .db_mmap_key = cq->ring().doorbell_offset()});
  return cq;
}

std::unique_ptr<CardQp> EfaSession::create_qp(QpRequest request, Command& command) {
  const auto wanted = command.driver_request<CreateQp>();
  const QpOptions& options = request.options;
  device().require(
      options.type == IBV_QPT_UD || (options.type == IBV_QPT_DRIVER && wanted.type == EFA_QP_DRIVER_TYPE_SRD),
      "QPs other than UD and SRD");
  refuse_unknown(wanted.comp_mask, 0, "the driver's comp_mask", EINVAL);
  refuse_unknown(wanted.flags, 0, "the driver's flags");
  refuse_unknown(options.create_flags, 0, "on this QP the create_flags");
  check_capacity(options.capacity, device());
  auto qp = std::make_unique<QueuePair>(*this, request, ring_sizes(options.capacity, wanted));
  command.respond_as_driver(efa_ibv_create_qp_resp{.rq_mmap_key = qp->receive_ring().offset(),
                                                   .rq_mmap_size = qp->receive_ring().mapped_size(),
                                                   .rq_db_mmap_key = qp->receive_ring().doorbell_offset(),
                                                   .sq_db_mmap_key = qp->send_ring().doorbell_offset(),
                                                   .llq_desc_mmap_key = qp->send_ring().offset()});
  return qp;
}

std::unique_ptr<Reorderer> EfaSession::make_reorderer(Reorderer::Outlet& outlet) {
  return seeds_ ? std::make_unique<Reorderer>(engine(), outlet, holding_, (*seeds_)()) : nullptr;
}

void EfaSession::release_held_requests() noexcept {
  while (Reorderer* reorderer = holding_.pop_front()) reorderer->release_all();
}

}  // namespace verbsmith::card::efa
