// The scripted card's queues and regions. It takes any change of state, and completes only when told to.
#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>
#include <sys/eventfd.h>

#include <atomic>
#include <cerrno>
#include <map>
#include <mutex>

#include "card.hpp"
#include "command.hpp"

namespace scripted {
namespace {

struct Cq {
  mlx5_cqe64* entries;
  std::uint32_t size;
  const std::uint32_t* doorbell;  ///< how many entries the provider has consumed
  std::uint32_t produced = 0;
};

/// A QP, or a work queue.
struct Queue {
  std::uint32_t send_cq = 0;
  std::uint32_t recv_cq = 0;
  std::uint32_t user_index = 0;
  const std::uint32_t* doorbells = nullptr;
  bool scatters = false;
  std::uint8_t state = IBV_QPS_RESET;
  std::uint16_t sends = 0;
  std::uint16_t receives = 0;
};

/// A handle serves as its object's number too.
struct Card {
  std::mutex mutex;
  std::uint32_t latest_handle = 100;
  std::map<std::uint32_t, Cq> cqs;
  std::map<std::uint32_t, Queue> queues;
};

/// Never destroyed, since a program's static objects may close their queues later.
Card& card() {
  static Card& instance = *new Card;
  return instance;
}

/// The two forms of a command, which differ in where their arguments and their answer lie.
class Command {
 public:
  explicit Command(const void* request)
      : request_(request), header_(read_at<ib_uverbs_cmd_hdr>(request, 0)) {}

  [[nodiscard]] std::uint32_t code() const { return header_.command; }

  template <typename Arguments>
  [[nodiscard]] Arguments arguments() const {
    return read_at<Arguments>(request_, start());
  }

  /// mlx5's own arguments, which follow `Arguments`.
  template <typename Vendor, typename Arguments>
  [[nodiscard]] Vendor vendor() const {
    return read_at<Vendor>(request_, start() + (is_extended() ? header_.in_words * 8U : sizeof(Arguments)));
  }

  template <typename Answer, typename Vendor = std::uint32_t>
  int answer(const Answer& common, const Vendor& own = {}) const {
    const auto address = read_at<std::uint64_t>(request_, sizeof header_);
    if (!is_extended()) {
      Reply{address, header_.out_words * 4U}.put(common).put(own);
      return 0;
    }
    const std::uint32_t room = header_.out_words * 8U;
    Reply{address, room}.put(common);
    const auto extension = read_at<ib_uverbs_ex_cmd_hdr>(request_, sizeof header_);
    Reply{address + room, extension.provider_out_words * 8U}.put(own);
    return 0;
  }

 private:
  [[nodiscard]] bool is_extended() const { return (code() & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0; }
  [[nodiscard]] std::size_t start() const {
    return sizeof header_ + (is_extended() ? sizeof(ib_uverbs_ex_cmd_hdr) : 0);
  }

  const void* request_;
  ib_uverbs_cmd_hdr header_;
};

constexpr std::uint32_t extended(std::uint32_t command) { return IB_USER_VERBS_CMD_FLAG_EXTENDED | command; }

template <typename Arguments>
int create_cq(const Command& command, std::uint32_t handle) {
  const std::uint32_t capacity = command.arguments<Arguments>().cqe;
  const auto memory = command.vendor<mlx5_ib_create_cq, Arguments>();
  card().cqs[handle] = {reinterpret_cast<mlx5_cqe64*>(memory.buf_addr), capacity + 1,
                        reinterpret_cast<std::uint32_t*>(memory.db_addr)};
  return command.answer(ib_uverbs_create_cq_resp{.cq_handle = handle, .cqe = capacity},
                        mlx5_ib_create_cq_resp{.cqn = handle});
}

template <typename Arguments>
int create_qp(const Command& command, std::uint32_t handle) {
  const auto wanted = command.arguments<Arguments>();
  const auto memory = command.vendor<mlx5_ib_create_qp, Arguments>();
  card().queues[handle] = {.send_cq = wanted.send_cq_handle,
                           .recv_cq = wanted.recv_cq_handle,
                           .user_index = memory.uidx,
                           .doorbells = reinterpret_cast<std::uint32_t*>(memory.db_addr),
                           .scatters = (memory.flags & MLX5_QP_FLAG_SCATTER_CQE) != 0};
  return command.answer(ib_uverbs_create_qp_resp{.qp_handle = handle,
                                                 .qpn = handle,
                                                 .max_send_wr = wanted.max_send_wr,
                                                 .max_recv_wr = wanted.max_recv_wr,
                                                 .max_send_sge = wanted.max_send_sge,
                                                 .max_recv_sge = wanted.max_recv_sge,
                                                 .max_inline_data = wanted.max_inline_data});
}

int modify_qp(const ib_uverbs_modify_qp& change) {
  Queue& qp = card().queues.at(change.qp_handle);
  if ((change.attr_mask & IBV_QP_STATE) != 0) qp.state = change.qp_state;
  if (qp.state == IBV_QPS_RESET) qp.sends = qp.receives = 0;
  return 0;
}

int create_work_queue(const Command& command, std::uint32_t handle) {
  const auto wanted = command.arguments<ib_uverbs_ex_create_wq>();
  card().queues[handle] = {
      .recv_cq = wanted.cq_handle,
      .user_index = command.vendor<mlx5_ib_create_wq, ib_uverbs_ex_create_wq>().user_index};
  return command.answer(ib_uverbs_ex_create_wq_resp{.response_length = sizeof(ib_uverbs_ex_create_wq_resp),
                                                    .wq_handle = handle,
                                                    .max_wr = wanted.max_wr,
                                                    .max_sge = wanted.max_sge,
                                                    .wqn = handle});
}

template <typename Arguments>
int create_srq(const Command& command, std::uint32_t handle) {
  const auto wanted = command.arguments<Arguments>();
  return command.answer(ib_uverbs_create_srq_resp{handle, wanted.max_wr, wanted.max_sge, handle},
                        mlx5_ib_create_srq_resp{.srqn = handle});
}

/// `kind` holds the entry's opcode and flags. It is written last, since it hands the entry over.
void produce(std::uint32_t cq_handle, const Queue& queue, mlx5_cqe64 entry, unsigned kind) {
  Cq& cq = card().cqs.at(cq_handle);
  mlx5_cqe64& slot = cq.entries[cq.produced % cq.size];
  entry.srqn_uidx = htobe32(queue.user_index);
  std::memcpy(&slot, &entry, offsetof(mlx5_cqe64, op_own));
  std::atomic_ref(slot.op_own).store(kind | (cq.produced++ / cq.size % 2), std::memory_order_release);
}

void complete_send(std::uint32_t number, unsigned opcode, std::uint8_t syndrome) {
  const std::lock_guard lock(card().mutex);
  Queue& qp = card().queues.at(number);
  mlx5_cqe64 entry{};
  entry.sop_drop_qpn = htobe32(MLX5_OPCODE_SEND << 24U | number);
  entry.wqe_counter = htobe16(qp.sends++);
  reinterpret_cast<std::uint8_t*>(&entry)[offsetof(mlx5_err_cqe, syndrome)] = syndrome;
  produce(qp.send_cq, qp, entry, opcode << 4U);
}

}  // namespace

int answer_queue_command(const void* request) {
  const Command command(request);
  const std::lock_guard lock(card().mutex);
  const std::uint32_t handle = ++card().latest_handle;
  switch (command.code()) {
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
      return command.answer(
          ib_uverbs_create_comp_channel_resp{static_cast<std::uint32_t>(eventfd(0, EFD_CLOEXEC))});
    case IB_USER_VERBS_CMD_CREATE_CQ: return create_cq<ib_uverbs_create_cq>(command, handle);
    case IB_USER_VERBS_CMD_CREATE_QP: return create_qp<ib_uverbs_create_qp>(command, handle);
    case extended(IB_USER_VERBS_EX_CMD_CREATE_CQ): return create_cq<ib_uverbs_ex_create_cq>(command, handle);
    case extended(IB_USER_VERBS_EX_CMD_CREATE_QP): return create_qp<ib_uverbs_ex_create_qp>(command, handle);
    case extended(IB_USER_VERBS_EX_CMD_CREATE_WQ): return create_work_queue(command, handle);
    case IB_USER_VERBS_CMD_CREATE_SRQ: return create_srq<ib_uverbs_create_srq>(command, handle);
    case IB_USER_VERBS_CMD_CREATE_XSRQ: return create_srq<ib_uverbs_create_xsrq>(command, handle);
    case IB_USER_VERBS_CMD_REG_MR:
      return command.answer(ib_uverbs_reg_mr_resp{handle, handle << 8U, handle << 8U});
    case IB_USER_VERBS_CMD_ALLOC_MW: return command.answer(ib_uverbs_alloc_mw_resp{handle, handle << 8U});
    case IB_USER_VERBS_CMD_MODIFY_QP:
    case extended(IB_USER_VERBS_EX_CMD_MODIFY_QP): return modify_qp(command.arguments<ib_uverbs_modify_qp>());
    case IB_USER_VERBS_CMD_QUERY_QP: {
      const Queue& qp = card().queues.at(command.arguments<ib_uverbs_query_qp>().qp_handle);
      return command.answer(ib_uverbs_query_qp_resp{.qp_state = qp.state, .cur_qp_state = qp.state});
    }
    // The answer counts the events that were reported, which are none.
    case IB_USER_VERBS_CMD_DESTROY_CQ: return command.answer(ib_uverbs_destroy_cq_resp{});
    case IB_USER_VERBS_CMD_DESTROY_QP: return command.answer(ib_uverbs_destroy_qp_resp{});
    case IB_USER_VERBS_CMD_DESTROY_SRQ: return command.answer(ib_uverbs_destroy_srq_resp{});
    case extended(IB_USER_VERBS_EX_CMD_DESTROY_WQ): return command.answer(ib_uverbs_ex_destroy_wq_resp{});
    case IB_USER_VERBS_CMD_DEREG_MR:
    case IB_USER_VERBS_CMD_DEALLOC_MW:
    case extended(IB_USER_VERBS_EX_CMD_MODIFY_WQ): return 0;
    default: return EOPNOTSUPP;
  }
}

}  // namespace scripted

using namespace scripted;

void scripted_complete_send(std::uint32_t queue) { complete_send(queue, MLX5_CQE_REQ, 0); }

void scripted_flush_send(std::uint32_t queue) {
  complete_send(queue, MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
}

void scripted_complete_receive(std::uint32_t queue, std::uint32_t length) {
  constexpr std::uint32_t room_in_entry = 32;
  const std::lock_guard lock(card().mutex);
  Queue& receiver = card().queues.at(queue);
  mlx5_cqe64 entry{};
  entry.sop_drop_qpn = htobe32(queue);
  entry.byte_cnt = htobe32(length);
  entry.wqe_counter = htobe16(receiver.receives++);
  const unsigned scatter = receiver.scatters && length <= room_in_entry ? MLX5_INLINE_SCATTER_32 : 0;
  produce(receiver.recv_cq, receiver, entry, MLX5_CQE_RESP_SEND << 4U | scatter);
}

void scripted_reuse_entries(std::uint32_t queue) {
  const std::lock_guard lock(card().mutex);
  const Cq& cq = card().cqs.at(card().queues.at(queue).recv_cq);
  const std::uint32_t oldest = cq.produced - std::min(cq.produced, cq.size);
  for (std::uint32_t index = oldest; index < be32toh(*cq.doorbell); ++index) {
    std::memset(&cq.entries[index % cq.size], 0xee, offsetof(mlx5_cqe64, op_own));
  }
}

std::uint32_t scripted_blocks_sent(std::uint32_t queue) {
  const std::lock_guard lock(card().mutex);
  return be32toh(card().queues.at(queue).doorbells[MLX5_SND_DBR]);
}

bool scripted_scatters_to_cq(std::uint32_t queue) {
  const std::lock_guard lock(card().mutex);
  return card().queues.at(queue).scatters;
}
