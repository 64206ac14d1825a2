// Polling and arming CQs.
#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"
#include "soft/os/clock.hpp"
#include "soft/strict/checked_cq.hpp"
#include "soft/strict/strict.hpp"

namespace verbsmith::soft {
namespace {

/// The errno of a poll whose guard is nested. A thread that polls while the process exits just finds nothing,
/// so that it gets to see its flag to stop.
[[gnu::cold]] int interrupted_poll(int if_empty) noexcept {
  Runtime& runtime = Runtime::get();
  return runtime.lock().is_abandoned() && !runtime.is_held_by_caller() ? if_empty
                                                                       : interrupted("ibv_poll_cq");
}

// Strict mode has entry points of its own, so that it costs nothing while it is off.
template <bool is_strict>
int poll_cq(ibv_cq* handle, int wanted, ibv_wc* completions) {
  if (const int error = injected_error(handle->context, "ibv_poll_cq")) return -error;
  Cq& cq = CqHandle::of(handle).cq;
  const PollGuard guard(cq);
  if (guard.is_nested()) return -interrupted_poll(0);
  if constexpr (is_strict)
    return cq.empty() || wanted <= 0
               ? 0
               : strict::CheckedCq::of(cq).poll({completions, static_cast<std::size_t>(wanted)});
  int count = 0;
  for (; count < wanted && !cq.empty(); ++count) completions[count] = cq.pop().plain;
  return count;
}

int req_notify_cq(ibv_cq* handle, int solicited_only) {
  if (const int error = injected_error(handle->context, "ibv_req_notify_cq")) return error;
  const LockGuard guard;
  if (guard.is_nested()) return interrupted("ibv_req_notify_cq");
  Cq& cq = CqHandle::of(handle).cq;
  if (!cq.is_armed()) guard.runtime().policy().count_armed(1);
  cq.arm(solicited_only != 0);
  if (cq.check() != nullptr && strict::CheckedCq::of(cq).stop_holding_back()) cq.notify(false);
  guard.runtime().prepare_to_sleep();
  guard.runtime().fabric().check_peers_before_sleep();
  return 0;
}

template <bool is_strict>
int next_poll(ibv_cq_ex* handle) {
  if (const int error = injected_error(handle->context, "ibv_poll_cq")) return error;
  CqHandle& named = CqHandle::of(handle);
  const PollGuard guard(named.cq);
  if (guard.is_nested()) return interrupted_poll(ENOENT);
  if (named.cq.empty()) return ENOENT;
  if constexpr (is_strict) {
    const Completion* completion = strict::CheckedCq::of(named.cq).poll_one();
    if (completion == nullptr) return ENOENT;
    named.current = *completion;
  } else {
    named.current = named.cq.pop();
  }
  named.wr_id = named.current.plain.wr_id;
  named.status = named.current.plain.status;
  return 0;
}

[[gnu::cold]] int refuse_poll_mask(std::uint32_t mask) noexcept {
  return errno_result("ibv_start_poll", [&] { refuse_unknown(mask, 0, "comp_mask", EINVAL); });
}

[[gnu::cold]] int refuse_nested_poll() noexcept {
  return errno_result("ibv_start_poll",
                      [] { refuse(EDEADLK, "this thread is polling the CQ already: end that poll first"); });
}

// Programs post inside a batch, so a batch holds a lock of its CQ's and never the engine's.
template <bool is_strict>
int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* attributes) {
  if (attributes != nullptr && attributes->comp_mask != 0) return refuse_poll_mask(attributes->comp_mask);
  if (!CqHandle::of(cq).batch.lock()) return refuse_nested_poll();
  const int result = next_poll<is_strict>(cq);
  if (is_strict && result == 0)
    strict::CheckedCq::of(CqHandle::of(cq).cq).poller = __builtin_thread_pointer();
  if (result != 0) CqHandle::of(cq).batch.unlock();
  return result;
}

template <bool is_strict>
void end_poll(ibv_cq_ex* cq) {
  if (is_strict) strict::CheckedCq::of(CqHandle::of(cq).cq).poller = nullptr;
  CqHandle::of(cq).batch.unlock();
}

template <bool is_strict>
void offer_steps(ibv_cq_ex& cq) {
  cq.start_poll = start_poll<is_strict>;
  cq.next_poll = next_poll<is_strict>;
  cq.end_poll = end_poll<is_strict>;
}

template <auto field, typename Result>
Result read_field(ibv_cq_ex* cq) {
  return CqHandle::of(cq).current.plain.*field;
}

}  // namespace

void offer_polling(verbs_context& table) {
  table.context.ops.poll_cq = strict::is_in_force() ? poll_cq<true> : poll_cq<false>;
  table.context.ops.req_notify_cq = req_notify_cq;
}

void offer_extended_polling(ibv_cq_ex& cq) {
  strict::is_in_force() ? offer_steps<true>(cq) : offer_steps<false>(cq);
  cq.read_opcode = read_field<&ibv_wc::opcode>;
  cq.read_vendor_err = read_field<&ibv_wc::vendor_err>;
  cq.read_byte_len = read_field<&ibv_wc::byte_len>;
  cq.read_imm_data = [](ibv_cq_ex* self) { return CqHandle::of(self).current.plain.imm_data; };
  cq.read_qp_num = read_field<&ibv_wc::qp_num>;
  cq.read_src_qp = read_field<&ibv_wc::src_qp>;
  cq.read_wc_flags = read_field<&ibv_wc::wc_flags>;
  cq.read_slid = read_field<&ibv_wc::slid>;
  cq.read_sl = read_field<&ibv_wc::sl>;
  cq.read_dlid_path_bits = read_field<&ibv_wc::dlid_path_bits>;
  cq.read_cvlan = [](ibv_cq_ex* self) { return CqHandle::of(self).current.vlan; };
  cq.read_flow_tag = [](ibv_cq_ex*) { return std::uint32_t{0}; };  // no rule can set one
  cq.read_tm_info = [](ibv_cq_ex* self, ibv_wc_tm_info* info) { *info = CqHandle::of(self).current.tag; };
  cq.read_completion_ts = [](ibv_cq_ex* self) -> std::uint64_t {
    return CqHandle::of(self).current.timestamp;
  };
  cq.read_completion_wallclock_ns = [](ibv_cq_ex* self) -> std::uint64_t {
    // Taken once, so that completions keep their order.
    static const Time offset = read_clock(CLOCK_REALTIME) - read_clock();
    return CqHandle::of(self).current.timestamp + offset;
  };
}

}  // namespace verbsmith::soft
