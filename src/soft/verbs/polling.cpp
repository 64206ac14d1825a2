// Polling and arming CQs. A poll is also when this process takes in what its peers have sent.
#include "soft/device/completion_queue.hpp"
#include "soft/fault/faults.hpp"
#include "soft/verbs/operations.hpp"

namespace verbsmith::soft {
namespace {

/// A Turn in which the node makes progress.
class PollingTurn {
 public:
  explicit PollingTurn(Cq& cq) noexcept : node_(Node::get()) {
    node_.lock().give_way();
    is_nested = !node_.lock().lock();
    if (is_nested) [[unlikely]] {
      return;
    }
    node_.poll(!cq.empty());
    cq.was_found_empty = cq.empty();
  }
  PollingTurn(const PollingTurn&) = delete;
  PollingTurn& operator=(const PollingTurn&) = delete;

  ~PollingTurn() {
    if (is_nested) [[unlikely]] {
      return;
    }
    const bool yields = node_.should_yield();
    node_.lock().unlock();
    if (yields) ::sched_yield();
  }

  bool is_nested;  ///< see Turn

 private:
  Node& node_;
};

int poll_cq(ibv_cq* handle, int wanted, ibv_wc* completions) {
  Cq& cq = Cq::of(handle);
  if (const int error = verb_error(cq.context, "ibv_poll_cq")) return -error;
  const PollingTurn turn(cq);
  if (turn.is_nested) return -interrupted("ibv_poll_cq");
  int count = 0;
  for (; count < wanted && !cq.empty(); ++count) completions[count] = cq.pop().plain;
  return count;
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
  if (const int error = verb_error(cq->context, "ibv_req_notify_cq")) return error;
  const Turn turn;
  if (turn.is_nested) return interrupted("ibv_req_notify_cq");
  Cq::of(cq).arm(solicited_only != 0);
  turn.node.rest_and_wait();
  return 0;
}

int next_poll(ibv_cq_ex* handle) {
  Cq& cq = Cq::of(handle);
  if (const int error = verb_error(cq.context, "ibv_poll_cq")) return error;
  const PollingTurn turn(cq);
  if (turn.is_nested) return interrupted("ibv_poll_cq");
  if (cq.empty()) return ENOENT;
  cq.current = cq.pop();
  cq.wr_id = cq.current.plain.wr_id;
  cq.status = cq.current.plain.status;
  return 0;
}

[[gnu::cold]] int refuse_nested_poll() noexcept {
  return errno_result("ibv_start_poll",
                      [] { refuse(EDEADLK, "this thread is polling the CQ already: end that poll first"); });
}

// Programs post inside a batch, so a batch holds a lock of its CQ's and never the node's.
int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* attributes) {
  if (attributes != nullptr && attributes->comp_mask != 0) return EINVAL;
  if (!Cq::of(cq).batch.lock()) return refuse_nested_poll();
  const int result = next_poll(cq);
  if (result != 0) Cq::of(cq).batch.unlock();
  return result;
}

template <auto field, typename Result>
Result read_field(ibv_cq_ex* cq) {
  return Cq::of(cq).current.plain.*field;
}

}  // namespace

void offer_polling(verbs_context& table) {
  table.context.ops.poll_cq = poll_cq;
  table.context.ops.req_notify_cq = req_notify_cq;
}

void offer_extended_polling(ibv_cq_ex& cq) {
  cq.start_poll = start_poll;
  cq.next_poll = next_poll;
  cq.end_poll = [](ibv_cq_ex* self) { Cq::of(self).batch.unlock(); };
  cq.read_opcode = read_field<&ibv_wc::opcode>;
  cq.read_vendor_err = read_field<&ibv_wc::vendor_err>;
  cq.read_byte_len = read_field<&ibv_wc::byte_len>;
  cq.read_imm_data = [](ibv_cq_ex* self) { return Cq::of(self).current.plain.imm_data; };
  cq.read_qp_num = read_field<&ibv_wc::qp_num>;
  cq.read_src_qp = read_field<&ibv_wc::src_qp>;
  cq.read_wc_flags = read_field<&ibv_wc::wc_flags>;
  cq.read_slid = read_field<&ibv_wc::slid>;
  cq.read_sl = read_field<&ibv_wc::sl>;
  cq.read_dlid_path_bits = read_field<&ibv_wc::dlid_path_bits>;
  cq.read_cvlan = [](ibv_cq_ex* self) { return Cq::of(self).current.vlan; };
  cq.read_flow_tag = [](ibv_cq_ex*) { return std::uint32_t{0}; };  // no rule can set one
  cq.read_tm_info = [](ibv_cq_ex* self, ibv_wc_tm_info* info) { *info = Cq::of(self).current.tag; };
  cq.read_completion_ts = [](ibv_cq_ex* self) -> std::uint64_t { return Cq::of(self).current.timestamp; };
  cq.read_completion_wallclock_ns = [](ibv_cq_ex* self) -> std::uint64_t {
    // Taken once, so that completions keep their order.
    static const Time offset = read_clock(CLOCK_REALTIME) - read_clock();
    return Cq::of(self).current.timestamp + offset;
  };
}

}  // namespace verbsmith::soft
