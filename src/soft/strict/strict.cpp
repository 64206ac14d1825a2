#include "soft/strict/strict.hpp"

#include <linux/capability.h>

#include <csignal>

#include "soft/engine/work_queue.hpp"
#include "soft/fabric/host.hpp"
#include "soft/soft.hpp"
#include "soft/strict/checked_cq.hpp"
#include "soft/strict/checked_queue.hpp"
#include "soft/strict/checked_region.hpp"
#include "soft/strict/memory/imports.hpp"
#include "soft/strict/report/kernel_rules.hpp"
#include "soft/wire/gid.hpp"
#include "support/environment.hpp"

namespace verbsmith::soft {
namespace strict {
namespace {

constinit thread_local const char* waived_rule = nullptr;

class StrictChecker final : public Checker {
 public:
  StrictChecker(Engine& engine, const Settings& settings) : tracker(settings), engine_(engine) {}

  std::unique_ptr<QueueCheck> check_sends(Qp& qp) override {
    note_new_object();
    // mlx5 does it for responses only if every request has a completion.
    return std::make_unique<CheckedQueue>(tracker, engine_, CheckedQueue::Owner{.qp = &qp}, nullptr,
                                          would_scatter(qp) && qp.signals_all());
  }
  std::unique_ptr<QueueCheck> check_receives(Qp& qp) override {
    return std::make_unique<CheckedQueue>(tracker, engine_, CheckedQueue::Owner{.qp = &qp}, &qp.receives(),
                                          would_scatter(qp));
  }
  std::unique_ptr<QueueCheck> check_receives(Srq& srq) override {
    return std::make_unique<CheckedQueue>(tracker, engine_, CheckedQueue::Owner{.srq = &srq}, &srq.queue(),
                                          false);
  }
  std::unique_ptr<QueueCheck> check_receives(Wq& wq) override {
    return std::make_unique<CheckedQueue>(tracker, engine_, CheckedQueue::Owner{.wq = &wq}, &wq.queue(),
                                          false);
  }
  std::unique_ptr<CqCheck> check_completions(Cq& cq) override {
    note_new_object();
    return std::make_unique<CheckedCq>(tracker, cq, ++cqs_made_);
  }
  std::unique_ptr<RegionCheck> check_region(const Region& region) override {
    note_new_object();
    if (free_problem) tracker.reporter.say_off(Rule::buffer_freed, " for `free`", *free_problem);
    return std::make_unique<CheckedRegion>(tracker, region);
  }

  void on_modify(Qp& qp, const ibv_qp_attr& wanted, int mask) noexcept override;
  void on_address(const Device& device, const ibv_ah_attr& address) noexcept override;
  void on_remote_access(const Qp& qp, std::uint32_t peer, const Extent& extent,
                        std::uint32_t length) noexcept override;

  void note_new_object() noexcept {
    tracker.reporter.read_switches();
    if (!hook_imports())
      tracker.reporter.say_off(Rule::buffer_freed, " for `free`",
                               "a library's table of imports cannot be written");
  }

  Tracker tracker;
  std::optional<std::string> free_problem;
  void (*look_at_exit)() noexcept = nullptr;

 private:
  bool would_scatter(const Qp& qp) noexcept {
    const Cq* cq = qp.send_cq() != nullptr ? qp.send_cq() : qp.receive_cq();
    tracker.serves_a_card |= cq != nullptr && cq->sink() != nullptr;
    if (tracker.serves_a_card) return qp.most_bytes_in_completion() != 0;
    return (qp.type() == IBV_QPT_RC || qp.type() == IBV_QPT_UC) && !is_waived(Rule::scatter_to_iova) &&
           support::setting("MLX5_SCATTER_TO_CQE") != "0";
  }

  Engine& engine_;
  std::uint64_t cqs_made_ = 0;
};

/// Never destroyed, like the runtime.
constinit std::atomic<StrictChecker*> the_checker = nullptr;

Tracker& the_tracker() noexcept { return the_checker.load(std::memory_order_acquire)->tracker; }

void StrictChecker::on_modify(Qp& qp, const ibv_qp_attr& wanted, int mask) noexcept {
  constexpr std::uint32_t controlled = 1U << 31;
  tracker.reporter.read_switches();
  tracker.catch_up();
  ++tracker.revelations;
  if ((mask & IBV_QP_QKEY) != 0 && (wanted.qkey & controlled) != 0 && !has_capability(CAP_NET_RAW)) {
    report_call(Rule::controlled_qkey, &qp, [&] {
      return support::format("the Q_Key {:#x} has its top bit set, and the process lacks CAP_NET_RAW",
                             wanted.qkey);
    });
  }
  if ((mask & IBV_QP_STATE) != 0 && wanted.qp_state == IBV_QPS_RESET)
    check_outside_polls(qp, "a QP is reset");
  if (!qp.counters().any()) return;
  for (QueueCheck* check :
       {qp.send_check(), (qp.srq() != nullptr ? qp.srq()->queue() : qp.receives()).check()})
    static_cast<CheckedQueue*>(check)->stop_tracking();
}

void StrictChecker::on_address(const Device& device, const ibv_ah_attr& address) noexcept {
  const ibv_gid& gid = address.grh.dgid;
  if (address.is_global == 0 || is_multicast(gid)) return;
  tracker.reporter.read_switches();
  for (const Device& own : engine_.devices()) {
    if (std::ranges::any_of(own.ports(), [&](const Port& port) { return lists_gid(port.gids(), gid); }) &&
        !same_gid(gid, {}))
      return;
  }
  errno_result([&] {
    const Fabric& fabric = engine_.fabric();
    // A NIC's table follows its interfaces' addresses. And where there are several hosts, one may just have
    // gone.
    const bool is_own = device.port(address.port_num).is_ethernet() && !is_ipv4_loopback(gid) &&
                        !same_gid(gid, {}) && fabric.reaches(gid);
    const bool may_have_gone = !ThisHost::get().is_default() && !is_loopback(gid) && !same_gid(gid, {});
    if (is_own || may_have_gone || fabric.reaches_other_host(gid) ||
        (engine_.faults() != nullptr && engine_.faults()->cuts_off(gid)))
      return;
    report_call(Rule::unknown_gid, nullptr,
                [&] { return support::format("no device has the destination GID {}", gid_text(gid)); });
  });
}

void StrictChecker::on_remote_access(const Qp& qp, std::uint32_t peer, const Extent& extent,
                                     std::uint32_t length) noexcept {
  // Otherwise the key is an indirect one.
  if (typeid(*extent.mapping) != typeid(CheckedRegion)) return;
  auto& region = static_cast<CheckedRegion&>(const_cast<Mapping&>(*extent.mapping));
  const Range bytes = Range::of(extent.data, length);
  tracker.catch_up();
  const auto loss = region.staleness(bytes);
  if (!loss) return;
  tracker.reporter.report(Rule::stale_registration, region.place(), [&] {
    return Finding{
        support::format("QP {:#x} accesses a region remotely, and {}", peer, region.describe(*loss)),
        qp.number(),
        Finding::Request{"a remote access", std::nullopt, bytes.start, length, length},
        {{"registered", &region.place()}}};
  });
}

bool is_polled_by_caller(const Cq* cq) noexcept {
  return cq != nullptr && CheckedCq::of(*cq).poller == __builtin_thread_pointer();
}

/// Null if its SGEs name no registered memory.
const char* operation_of(const ibv_send_wr& request) noexcept {
  const rules::Opcode& info = rules::opcode_info(request.opcode);
  return (request.send_flags & IBV_SEND_INLINE) != 0 || info.list == rules::Opcode::List::none ? nullptr
                                                                                               : info.name;
}
const char* operation_of(const ibv_recv_wr& /*request*/) noexcept { return "RECV"; }

/// Empty if the provider will refuse it, or if it has no list.
std::span<const ibv_sge> entries_of(const auto& request) noexcept {
  if (request.num_sge <= 0 || request.num_sge > int{max_entries_a_request} || request.sg_list == nullptr)
    return {};
  return {request.sg_list, static_cast<std::size_t>(request.num_sge)};
}

void check_for_empty_sges(const auto* request, Place& place, std::optional<std::uint32_t> qp) noexcept {
  for (; request != nullptr; request = request->next) {
    if (operation_of(*request) == nullptr) continue;
    const std::span<const ibv_sge> entries = entries_of(*request);
    const auto empty = std::ranges::find(entries, 0U, &ibv_sge::length);
    if (empty == entries.end()) continue;
    the_tracker().reporter.report(Rule::empty_sge, place, [&] {
      return Finding{
          "an SGE has a length of 0",
          qp,
          Finding::Request{operation_of(*request), request->wr_id, empty->addr, 0, total_length(entries)},
          {{"posted", &place}}};
    });
  }
}

/// Moves `rest` beyond the request that it finds.
std::optional<std::uint64_t> take_id(const auto*& rest, std::uint64_t address) noexcept {
  for (const auto* request = rest; request != nullptr; request = request->next) {
    if (operation_of(*request) == nullptr) continue;
    const std::span<const ibv_sge> entries = entries_of(*request);
    if (entries.empty() || entries[0].addr != address) continue;
    rest = request->next;
    return request->wr_id;
  }
  return std::nullopt;
}

CheckedQueue& sends_of(const Qp& qp) noexcept { return *static_cast<CheckedQueue*>(qp.send_check()); }

/// For a request that the caller is about to post.
Posting posting_of(const WorkRequest& request) noexcept {
  return {.place = &the_tracker().place_of_post(),
          .id = request.id,
          .length = static_cast<std::uint32_t>(total_length(request.entries)),
          .opcode = static_cast<std::uint8_t>(request.opcode),
          .has_id = true};
}

/// A signal handler may have interrupted the holder of the allocator's lock, which a report would wait for.
/// It nearly always runs with its signal blocked.
bool may_be_in_signal_handler() noexcept {
  sigset_t blocked{};
  return ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked) != 0 || ::sigisemptyset(&blocked) == 0;
}

int end_without_handlers(int status) noexcept {
  const StrictChecker* checker = the_checker.load(std::memory_order_acquire);
  // The child of a `vfork` sees its parent's requests.
  if (checker->tracker.pages.is_of_this_process() && !may_be_in_signal_handler()) checker->look_at_exit();
  return checker->tracker.reporter.exit_status(status);
}

}  // namespace

Checker* start_from_environment(Engine& engine, void (*look_at_exit)() noexcept) {
  if (the_checker != nullptr) return the_checker;
  const std::optional<Settings> settings = Settings::from_environment();
  if (!settings) return nullptr;
  auto* checker = new StrictChecker(engine, *settings);
  checker->look_at_exit = look_at_exit;
  checker->free_problem = prepare_import_hooks(
      {.on_free = [](Range block,
                     std::uintptr_t caller) noexcept { the_tracker().pages.note_free(block, caller); },
       .exit_status = end_without_handlers});
  the_checker = checker;
  return checker;
}

bool is_in_force() noexcept { return the_checker.load(std::memory_order_acquire) != nullptr; }

bool is_on(Rule rule) noexcept { return is_in_force() && the_tracker().reporter.is_on(rule); }

bool is_waived(Rule rule) noexcept { return waived_rule != nullptr && text_of(rule).name == waived_rule; }

void reveal_completions() noexcept {
  if (is_in_force()) ++the_tracker().revelations;
}

int conclude(int status) noexcept {
  the_tracker().reporter.write_summary();
  return the_tracker().reporter.exit_status(status);
}

void report_call(Rule rule, const Qp* qp, const std::function<std::string()>& describe) noexcept {
  Tracker& tracker = the_tracker();
  tracker.reporter.read_switches();
  if (!tracker.reporter.is_on(rule) || is_waived(rule)) return;
  hook_imports();  // for `_exit`
  Place& place = tracker.place_at_leisure();
  tracker.reporter.report(rule, place, [&] {
    return Finding{.what = describe(),
                   .qp = qp != nullptr ? std::optional(qp->number()) : std::nullopt,
                   .stacks = {{"called", &place}}};
  });
}

void report_request(Rule rule, const Qp& qp, const WorkRequest& request, const char* what) noexcept {
  the_tracker().report(rule, sends_of(qp), posting_of(request), {}, [what] { return what; });
}

void check_inline_data(const Qp& qp, const WorkRequest& request, const ibv_data_buf& data) noexcept {
  if (!the_tracker().pending_responses.empty())
    sends_of(qp).check_inline_order(posting_of(request), Range::of(data.addr, data.length));
}

void check_outside_polls(const Qp& qp, const char* what) noexcept {
  if (!is_polled_by_caller(qp.send_cq()) && !is_polled_by_caller(qp.receive_cq())) return;
  report_call(Rule::inside_poll, &qp, [what] {
    return support::format("{} between ibv_start_poll and ibv_end_poll of its CQ", what);
  });
}

void check_full_queue(const Qp& qp, bool is_send_queue) noexcept {
  const Cq* cq = is_send_queue ? qp.send_cq() : qp.receive_cq();
  if (is_polled_by_caller(cq) && !CheckedCq::of(*cq).is_single_threaded)
    check_outside_polls(qp, "a request is posted to a full queue");
}

void check_bind(std::uint16_t port, bool lacks_scope, const std::string& host) noexcept {
  constexpr std::uint16_t first_unprivileged_port = 1024;
  the_tracker().reporter.read_switches();
  if (port != 0 && port < first_unprivileged_port && !has_capability(CAP_NET_BIND_SERVICE))
    report_call(Rule::low_port, nullptr, [&] {
      return support::format("an id is bound to port {}, and the process lacks CAP_NET_BIND_SERVICE", port);
    });
  if (lacks_scope)
    report_call(Rule::link_local_scope, nullptr,
                [&] { return support::format("the link-local address {} has no scope", host); });
}

void on_address_handle_destroyed(const void* address) noexcept {
  Tracker& tracker = the_tracker();
  const Place* cause = nullptr;
  const auto charge = [&](Entry& entry) {
    if (entry.address_handle != address) return;
    entry.address_handle = nullptr;
    if (cause == nullptr) cause = &tracker.place_at_leisure();
    tracker.charge(entry,
                   {"the program destroyed a request's address handle before it had polled the completion",
                    Rule::ah_destroyed,
                    {"destroyed", cause}});
  };
  tracker.queues.for_each([&](CheckedQueue& queue) {
    if (queue.slots() == nullptr) queue.entries().for_each(charge);
  });
  tracker.cqs.for_each([&](CheckedCq& cq) { cq.entries().for_each(charge); });
}

Announcement::Announcement(const ibv_send_wr* requests, const Qp* qp,
                           std::optional<std::uint32_t> number) noexcept
    : sends_(requests),
      qp_(qp),
      is_receive_(false),
      place_(&the_tracker().place_of_post()),
      hook_(this, the_tracker().announcements) {
  check_for_empty_sges(requests, *place_, number);
  if (qp == nullptr || the_tracker().pending_responses.empty()) return;
  for (const ibv_send_wr* request = requests; request != nullptr; request = request->next) {
    if ((request->send_flags & IBV_SEND_INLINE) == 0 ||
        rules::opcode_info(request->opcode).list != rules::Opcode::List::gather)
      continue;
    const std::span<const ibv_sge> entries = entries_of(*request);
    const Posting posting{.place = place_,
                          .id = request->wr_id,
                          .length = static_cast<std::uint32_t>(total_length(entries)),
                          .opcode = static_cast<std::uint8_t>(request->opcode),
                          .has_id = true};
    for (const ibv_sge& piece : entries)
      sends_of(*qp).check_inline_order(posting, {piece.addr, piece.addr + piece.length});
  }
}

Announcement::Announcement(const ibv_recv_wr* requests, const Qp* qp,
                           std::optional<std::uint32_t> number) noexcept
    : receives_(requests),
      qp_(qp),
      is_receive_(true),
      place_(&the_tracker().place_of_post()),
      hook_(this, the_tracker().announcements) {
  check_for_empty_sges(requests, *place_, number);
}

std::optional<std::uint64_t> Announcement::claim(const Qp* qp, bool is_receive,
                                                 std::uint64_t address) noexcept {
  if (qp != nullptr && qp != qp_) return std::nullopt;
  return is_receive ? take_id(receives_, address) : take_id(sends_, address);
}

void on_idle() noexcept { the_tracker().pages.rest(); }

// The requests are the parent's, and so is their memory if that was kept from the child.
void after_fork() noexcept {
  Tracker& tracker = the_tracker();
  tracker.pages.after_fork();
  tracker.announcements.clear();
  tracker.cqs.for_each([&](CheckedCq& cq) {
    while (Entry* entry = cq.entries().front()) tracker.drop(*entry);
  });
  tracker.queues.for_each([&](CheckedQueue& queue) {
    while (Entry* entry = queue.entries().front()) tracker.drop(*entry);
  });
}

void on_exit() noexcept {
  Tracker& tracker = the_tracker();
  tracker.catch_up();
  tracker.begin_poll();
  const auto judge = [&](Entry& entry) {
    // The frames of `main` have been used again by now.
    if (entry.snapshot != nullptr && !entry.snapshot->region->is_on_stack()) tracker.verify_once(entry);
    if (entry.charge.what != nullptr && entry.queue->is_live()) tracker.press_charge(entry);
  };
  tracker.cqs.for_each([&](CheckedCq& cq) { cq.entries().for_each(judge); });
  tracker.queues.for_each([&](CheckedQueue& queue) { queue.entries().for_each(judge); });
}

}  // namespace strict

void waive_strict_rule(const char* name) noexcept { strict::waived_rule = name; }

}  // namespace verbsmith::soft
