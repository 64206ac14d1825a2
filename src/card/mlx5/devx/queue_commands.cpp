// The commands that make queues. These are the queues of ordinary verbs, in memory that umems give.
#include "card/mlx5/completion_queue.hpp"
#include "card/mlx5/devx/events.hpp"
#include "card/mlx5/devx/qp_context.hpp"
#include "card/mlx5/devx/umem.hpp"
#include "card/mlx5/queue_pair.hpp"
#include "card/mlx5/session.hpp"
#include "card/mlx5/uar.hpp"

namespace verbsmith::card::mlx5::devx {
namespace {

/// Where a queue lies. It keeps the umems in use.
class QueuePlace {
 public:
  /// Each returns the address. The kernel sets the bits that say that a umem is given, so they mean nothing.
  std::uint64_t find_buffer(Umem& umem, std::uint64_t offset, std::uint64_t size) {
    buffer_ = Use<Umem*>(&umem);
    return umem.address_of(offset, size, "buffer");
  }
  std::uint64_t find_record(Umem& umem, std::uint64_t offset) {
    record_ = Use<Umem*>(&umem);
    return umem.address_of(offset, 2 * sizeof(std::uint32_t), "doorbell record");
  }

 private:
  Use<Umem*> buffer_;
  Use<Umem*> record_;
};

class FirmwareCq final : public CompletionQueue, public EventSource {
 public:
  FirmwareCq(Session& session, const CqRequest& request, const Layout& layout, QueuePlace place)
      : CompletionQueue(session, request, layout), place_(std::move(place)) {}

  void report(ibv_event_type event) noexcept override { announce(event, handle()); }

 private:
  void send_completion_event() noexcept override { announce(EventType::completion, handle()); }

  QueuePlace place_;
};

class FirmwareSrq final : public SharedReceiveQueue, public EventSource {
 public:
  FirmwareSrq(Session& session, const SrqRequest& request, const ReceiveRing& ring, QueuePlace place)
      : SharedReceiveQueue(session, request, ring), place_(std::move(place)) {}

  void report(ibv_event_type event) noexcept override { announce(event, number()); }

 private:
  QueuePlace place_;
};

class FirmwareQp final : public QueuePair, public EventSource {
 public:
  FirmwareQp(Session& session, const QpRequest& request, const Layout& layout, QueuePlace place)
      : QueuePair(session, request, layout), place_(std::move(place)) {}
  ~FirmwareQp() override { retire(); }

  void report(ibv_event_type event) noexcept override { announce(event, qp().number()); }

 private:
  QueuePlace place_;
};

void add_qp(Call& call, std::unique_ptr<FirmwareQp> pair) {
  const std::uint32_t number = pair->qp().number();
  call.add(std::move(pair), number);
  // No wrapped call will tell of its doorbells.
  Watcher::get().note_direct_use();
}

Srq& srq_of(Call& call, Field field) { return call.named<CardSrq>(field).srq(); }

/// The field allows messages of up to 32 or 64 bytes in a CQE. The card fills all of a CQE's room or none.
bool scatters_to(const Cq& cq, Inbox& in, Field field) {
  constexpr std::uint32_t step = 32;
  return in.get_up_to(field, 2, "size of messages in a CQE") * step >= cq.sink()->room_for_messages();
}

void read_service(Inbox& in, std::uint32_t context, QpOptions& options) {
  const auto service = static_cast<Service>(in.get(context + qpc::st));
  if (service == Service::rc) return;
  if (service != Service::dci)
    fail(Status::bad_parameter, "commands make only RC QPs and DCIs, not the service {}",
         static_cast<unsigned>(service));
  options.type = IBV_QPT_DRIVER;
  options.dynamic.initiates = true;
  options.receive_cq = options.send_cq;
  options.srq = nullptr;
  in.ignore({context + qpc::full_handshake});
  if (in.get_up_to(context + qpc::log_num_dci_stream_channels, max_log_streams, "log of streams") == 0)
    return;
  options.dynamic.failure = DynamicOptions::Failure::stream;
  options.dynamic.most_failed_streams =
      (1U << in.get_up_to(context + qpc::log_num_dci_errored_streams, max_log_failed_streams,
                          "log of failed streams")) -
      1;
}

}  // namespace

void create_cq(Call& call) {
  constexpr std::uint32_t context = create_cq_in::cqc;
  Inbox& in = call.in;
  in.ignore({create_cq_in::cq_umem_valid, context + cqc::dbr_umem_valid});
  static_cast<void>(call.named<Uar>(context + cqc::uar_page));
  if (const std::uint32_t queue = in.get(context + cqc::c_eqn);
      queue - event_queue_of(0) >= call.session.device().profile().completion_vectors)
    fail(Status::bad_resource, "the card has no event queue {:#x}", queue);
  const std::uint32_t count = 1U << in.get(context + cqc::log_cq_size);
  const std::uint32_t entry_size = sizeof(mlx5_cqe64)
                                   << in.get_up_to(context + cqc::cqe_sz, 1, "size of a CQE");
  QueuePlace place;
  const CompletionQueue::Layout layout{
      place.find_buffer(call.named<Umem>(create_cq_in::cq_umem_id), in.get64(create_cq_in::cq_umem_offset),
                        std::uint64_t{count} * entry_size),
      place.find_record(call.named<Umem>(context + cqc::dbr_umem_id), in.get64(context + cqc::dbr_addr)),
      entry_size};
  const CqRequest request{.entries = count - 1, .ignores_overrun = in.is_set(context + cqc::oi)};
  in.check_all_read();
  auto cq = std::make_unique<FirmwareCq>(call.session, request, layout, std::move(place));
  const std::uint32_t number = cq->handle();
  call.add(std::move(cq), number);
}

void create_rmp(Call& call) {
  constexpr std::uint32_t ready = 1;
  constexpr std::uint32_t cyclic = 1;
  constexpr std::uint32_t queue = create_rmp_in::rmp_context + rmpc::wq;
  Inbox& in = call.in;
  if (in.get(create_rmp_in::rmp_context + rmpc::state) != ready)
    fail(Status::bad_parameter, "an RMP begins as ready");
  in.ignore({queue + wq::wq_umem_valid, queue + wq::dbr_umem_valid});
  const auto order = in.get_up_to(queue + wq::wq_type, cyclic, "type of queue") == cyclic
                         ? ReceiveRing::Order::cyclic
                         : ReceiveRing::Order::linked;
  const std::uint64_t count = std::uint64_t{1} << in.get(queue + wq::log_wq_sz);
  const unsigned log_size = in.get(queue + wq::log_wq_stride);
  QueuePlace place;
  const ReceiveRing ring(
      {place.find_buffer(call.named<Umem>(queue + wq::wq_umem_id), 0, count << log_size), count, log_size},
      {place.find_record(call.named<Umem>(queue + wq::dbr_umem_id), in.get64(queue + wq::dbr_addr)), 0},
      order, EntryId::of_the_qp);
  SrqRequest request;
  request.options.domain = &call.session.domain(in.get(queue + wq::pd));
  // The largest ring has one entry more than an SRQ may hold.
  const auto most_receives = static_cast<std::uint32_t>(call.session.device().limits().max_srq_wr);
  request.size = {ring.count() - (ring.count() > most_receives ? 1 : 0), ring.most_segments(), 0};
  auto srq = std::make_unique<FirmwareSrq>(call.session, request, ring, std::move(place));
  const std::uint32_t number = srq->number();
  call.add(std::move(srq), number);
}

void create_qp(Call& call) {
  constexpr std::uint32_t context = create_qp_in::qpc;
  constexpr std::uint32_t own_receives = 0;
  constexpr std::uint32_t shared_receives = 1;
  constexpr std::uint32_t no_receives = 3;
  constexpr std::uint32_t default_clock = 1;  // 0 names the free-running one, which is the same
  Runtime::get().join();
  Inbox& in = call.in;
  // The card never puts the answer to a read or an atomic into a CQE, which the CQE says.
  in.ignore({create_qp_in::wq_umem_valid, context + qpc::dbr_umem_valid, context + qpc::pm_state,
             context + qpc::cs_req});
  in.get_up_to(context + qpc::ts_format, default_clock, "format of timestamps");
  static_cast<void>(call.named<Uar>(context + qpc::uar_page));
  const std::uint32_t receives = in.get(context + qpc::rq_type);
  if (receives != own_receives && receives != shared_receives && receives != no_receives)
    fail(Status::bad_parameter, "the card has no receive queue of type {}", receives);

  QpRequest request;
  QpOptions& options = request.options;
  options.capacity.max_send_sge = call.session.device().limits().max_sge;
  options.domain = &call.session.domain(in.get(context + qpc::pd));
  options.send_cq = &call.named<CardCq>(context + qpc::cqn_snd).cq();
  options.receive_cq = &call.named<CardCq>(context + qpc::cqn_rcv).cq();
  if (receives == shared_receives) options.srq = &srq_of(call, context + qpc::srqn_rmpn_xrqn);
  read_service(in, context, options);

  const std::uint64_t receive_count = std::uint64_t{receives == own_receives ? 1U : 0U}
                                      << in.get(context + qpc::log_rq_size);
  const unsigned log_receive_size = in.get(context + qpc::log_rq_stride) + std::countr_zero(Wqe::unit);
  const std::uint64_t send_count = std::uint64_t{in.is_set(context + qpc::no_sq) ? 0U : 1U}
                                   << in.get(context + qpc::log_sq_size);
  const std::uint64_t receive_bytes = receive_count << log_receive_size;
  QueuePlace place;
  const std::uint64_t buffer =
      place.find_buffer(call.named<Umem>(create_qp_in::wq_umem_id), in.get64(create_qp_in::wq_umem_offset),
                        receive_bytes + send_count * MLX5_SEND_WQE_BB);
  const QueuePair::Layout layout{
      .sends = {buffer + receive_bytes, send_count, MLX5_SEND_WQE_SHIFT},
      .receives = {buffer, receive_count, log_receive_size},
      .record =
          place.find_record(call.named<Umem>(context + qpc::dbr_umem_id), in.get64(context + qpc::dbr_addr)),
      .user_index = in.get(context + qpc::user_index),
      .scatters_to_completion = scatters_to(*options.receive_cq, in, context + qpc::cs_res)};
  add_qp(call, std::make_unique<FirmwareQp>(call.session, request, layout, std::move(place)));
}

// It is ready to receive at once.
void create_dct(Call& call) {
  constexpr std::uint32_t context = create_dct_in::dct_context_entry;
  Runtime::get().join();
  Inbox& in = call.in;
  // Answers go back by the way that the request came.
  in.ignore({context + dctc::force_full_handshake, context + dctc::tclass, context + dctc::dscp,
             context + dctc::flow_label, context + dctc::my_addr_index, context + dctc::hop_limit});
  in.get_up_to(context + dctc::atomic_mode, widest_atomic_mode, "atomic mode");
  QpRequest request;
  QpOptions& options = request.options;
  options.type = IBV_QPT_DRIVER;
  options.domain = &call.session.domain(in.get(context + dctc::pd));
  options.send_cq = options.receive_cq = &call.named<CardCq>(context + dctc::cqn).cq();
  options.srq = &srq_of(call, context + dctc::srqn_xrqn);
  options.dynamic = {.is_target = true, .key = in.get64(context + dctc::dc_access_key)};
  const QueuePair::Layout layout{
      .user_index = in.get(context + dctc::user_index),
      .scatters_to_completion = scatters_to(*options.receive_cq, in, context + dctc::cs_res)};
  ibv_qp_attr wanted{};
  wanted.path_mtu = static_cast<ibv_mtu>(in.get_up_to(context + dctc::mtu, IBV_MTU_4096, "MTU"));
  wanted.qp_access_flags = read_remote_access(in, context + dctc::rre);
  wanted.pkey_index = in.get(context + dctc::pkey_index);
  wanted.min_rnr_timer = in.get(context + dctc::min_rnr_nak);
  wanted.port_num = in.get(context + dctc::port);

  auto target = std::make_unique<FirmwareQp>(call.session, request, layout, QueuePlace());
  wanted.qp_state = IBV_QPS_INIT;
  target->configure(wanted, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS);
  wanted.qp_state = IBV_QPS_RTR;
  target->configure(wanted, IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER);
  add_qp(call, std::move(target));
}

}  // namespace verbsmith::card::mlx5::devx
