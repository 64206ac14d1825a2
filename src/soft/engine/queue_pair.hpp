// A queue pair: its queues, its attributes and its state. Its Transport moves the data.
//
// The members are in queue_pair.cpp (completions and failure), qp_states.cpp (modifying), qp_posting.hpp (the
// send queue) and qp_subscriptions.cpp (multicast and flow rules).
#pragma once

#include <memory>
#include <vector>

#include "rules/rules.hpp"
#include "soft/engine/completion_counter.hpp"
#include "soft/engine/qp_plan.hpp"
#include "soft/engine/transport.hpp"
#include "soft/engine/work_request.hpp"

namespace verbsmith::soft {

class Qp final : public Sender, public ShardMember, public std::enable_shared_from_this<Qp> {
 public:
  struct ReceiveScaling {
    Use<IndirectionTable*> table;
    std::uint64_t fields = 0;
    std::array<std::uint8_t, QpPlan::hash_key_size> key{};
  };

  /// Takes the memory out of `plan`, unless it refuses. The engine must have its slot. Only the copy of a
  /// shared QP, and a target's responder, are given a `number`.
  Qp(std::shared_ptr<Context> context, QpPlan& plan, EventListener& listener,
     std::optional<std::uint32_t> number = std::nullopt);
  Qp(const Qp&) = delete;
  Qp& operator=(const Qp&) = delete;
  ~Qp() { retire(); }

  // For front ends. Calls that throw a Refusal have changed nothing.

  /// An XRC receive QP has a listener for each time that it was opened.
  void add_listener(EventListener& listener) { listeners_.push_back(&listener); }
  void remove_listener(EventListener& listener) noexcept { std::erase(listeners_, &listener); }

  /// `mask` has ibv_qp_attr_mask bits.
  void modify(const ibv_qp_attr& wanted, int mask);
  /// The same for a caller that has checked the transition and the mask by rules of its own.
  void configure(const ibv_qp_attr& wanted, int mask);
  /// Takes on the state and attributes that another copy of a shared QP has.
  void follow(const ibv_qp_attr& shared);
  [[nodiscard]] ibv_qp_attr query() const noexcept;
  void set_rate_limit(const ibv_qp_rate_limit_attr& wanted);
  /// `work` has a bit for each AttachedCounters::Work.
  void attach_counter(CompletionCounter& counter, std::uint32_t work);

  /// To post: `check_can_send`, then `check_send` and `enqueue_send` for each request, then `start_sending`.
  /// `checked_before` counts the requests that have been checked, but not yet enqueued. `check_send` is false
  /// if the queue is full, and refuses all else.
  inline void check_can_send() const;
  [[nodiscard]] inline bool check_send(const WorkRequest& request, std::uint32_t checked_before = 0) const;
  inline void enqueue_send(const WorkRequest& request) noexcept;
  inline void start_sending() noexcept;
  /// In place of the checks and `enqueue_send`. The send queue must have room.
  void enqueue_decoded(const DecodedRequest& request) noexcept;

  /// As `ibv_post_recv`.
  inline int post_receives(ibv_recv_wr* request, ibv_recv_wr** bad) noexcept;

  void join_group(const ibv_gid& group);
  void leave_group(const ibv_gid& group);
  /// Returns an id for `remove_flow`.
  std::uint32_t add_flow(const ibv_flow_attr& attributes);
  void remove_flow(std::uint32_t id) noexcept;
  /// Refuses while the QP has groups or flow rules.
  void check_can_be_destroyed() const;

  /// Where it queues its work, if not with the engine's own. It must have none queued.
  void set_scheduler(Scheduler& scheduler) noexcept { scheduler_ = &scheduler; }

  /// Takes the QP off the fabric for good.
  void retire() noexcept;
  /// Retires it, and returns its memory so that it can be freed without the lock.
  [[nodiscard]] std::array<QueueMemory, 2> release_memory() noexcept;

  // What it is.

  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  [[nodiscard]] ibv_qp_type type() const noexcept { return type_; }
  [[nodiscard]] ibv_qp_state state() const noexcept { return attributes_.qp_state; }
  [[nodiscard]] const ibv_qp_attr& attributes() const noexcept { return attributes_; }
  [[nodiscard]] bool is_reliable() const noexcept {
    return type_ == IBV_QPT_RC || type_ == IBV_QPT_XRC_SEND || type_ == IBV_QPT_XRC_RECV ||
           type_ == IBV_QPT_DRIVER;
  }
  [[nodiscard]] bool is_receiving() const noexcept { return state() >= IBV_QPS_RTR && state() < IBV_QPS_ERR; }
  [[nodiscard]] bool is_in_rts_or_sqd() const noexcept {
    return state() == IBV_QPS_RTS || state() == IBV_QPS_SQD;
  }
  /// True for a QP that was inherited over fork, or whose context was closed. It can only be destroyed.
  [[nodiscard]] bool is_orphaned() const noexcept { return generation_ != engine_.generation(); }
  [[nodiscard]] bool signals_all() const noexcept { return signals_all_; }
  [[nodiscard]] bool has_create_flag(ibv_qp_create_flags flag) const noexcept {
    return (create_flags_ & flag) != 0;
  }
  [[nodiscard]] std::uint32_t max_tso_header() const noexcept { return max_tso_header_; }
  [[nodiscard]] std::uint32_t max_burst_size() const noexcept { return max_burst_size_; }
  /// As its QpOptions had them.
  [[nodiscard]] std::uint8_t most_bytes_in_completion() const noexcept { return most_bytes_in_completion_; }
  [[nodiscard]] std::uint32_t user_index() const noexcept { return user_index_; }
  [[nodiscard]] LocalWork* local_work() const noexcept { return local_work_; }
  [[nodiscard]] const DynamicOptions& dynamic() const noexcept { return dynamic_; }

  /// SRD learns its key from its attributes.
  void set_dynamic_key(std::uint64_t key) noexcept { dynamic_.key = key; }

  /// For a CompletionSink: the GID that the datagram, or the DC or SRD message, that it is writing came from.
  [[nodiscard]] const ibv_gid& latest_source() const noexcept { return latest_source_; }
  void set_latest_source(const ibv_gid& source) noexcept { latest_source_ = source; }

  [[nodiscard]] Engine& engine() const noexcept { return engine_; }
  [[nodiscard]] const Context& context() const noexcept { return *context_; }
  [[nodiscard]] Device& device() const noexcept { return context_->device(); }
  /// The first port until the QP is given one.
  [[nodiscard]] Port& port() const noexcept { return *port_; }
  [[nodiscard]] Cq* send_cq() const noexcept { return send_cq_.get(); }
  [[nodiscard]] Cq* receive_cq() const noexcept { return receive_cq_.get(); }
  [[nodiscard]] Srq* srq() const noexcept { return srq_.get(); }
  [[nodiscard]] const XrcDomain* xrc_domain() const noexcept { return xrc_domain_.get(); }
  [[nodiscard]] const ReceiveScaling& scaling() const noexcept { return scaling_; }
  [[nodiscard]] const AttachedCounters& counters() const noexcept { return counters_; }

  /// What has gone wrong since it was last reset: the first failed completion that was no flush, and the
  /// latest event that reported an error.
  [[nodiscard]] ibv_wc_status first_failure() const noexcept { return first_failure_; }
  [[nodiscard]] std::optional<ibv_event_type> error_event() const noexcept { return error_event_; }

  // For its transport.

  /// Since it was last reset.
  [[nodiscard]] Counters& traffic() noexcept { return traffic_; }

  [[nodiscard]] Transport& transport() const noexcept { return *transport_; }
  [[nodiscard]] SendQueue& sends() noexcept { return sends_; }
  [[nodiscard]] ReceiveQueue& receives() noexcept { return receives_; }
  /// Null unless the engine has a checker.
  [[nodiscard]] QueueCheck* send_check() const noexcept { return send_check_.get(); }
  [[nodiscard]] const MemoryAccess& memory_access() const noexcept { return receives_.memory_access(); }
  [[nodiscard]] Scheduler& scheduler() const noexcept { return *scheduler_; }

  /// True for an RC or UC QP whose source GID is of RoCE v1. It understands only another such.
  [[nodiscard]] bool speaks_roce_v1() const noexcept {
    return route_.is_roce_v1 && (type_ == IBV_QPT_RC || type_ == IBV_QPT_UC);
  }

  /// The path to the peer of a connected QP.
  [[nodiscard]] Path& path() const noexcept { return engine_.router().path_to(next_hop_); }
  [[nodiscard]] Path& existing_path() const noexcept { return engine_.router().existing_path_to(next_hop_); }
  [[nodiscard]] Path* cached_path() const noexcept { return engine_.router().cached_path_to(next_hop_); }

  /// For the engine's witness: false if an unreliable packet to that QP went nowhere, or to this engine,
  /// whose receiving tells.
  [[nodiscard]] bool may_have_reached(std::uint32_t number) const noexcept {
    return slot_of(number) != slot_of(number_) && engine_.fabric().existing_path_to(number).has_peer();
  }

  /// A number of the engine that gets its packets: the peer's, or `no_qp` if its address leads elsewhere.
  [[nodiscard]] std::uint32_t next_hop() const noexcept { return next_hop_; }
  /// Has an XRC QP send to the engine of an SRQ, if its address leads there, or else to that of its peer.
  void aim_at_srq(std::uint32_t number) noexcept;

  // For DC and SRD, in rc/dynamic.cpp.

  void aim_at(const DynamicPeer& peer) noexcept;
  /// A QP under this target's number, which answers one initiator at a time.
  [[nodiscard]] std::unique_ptr<Qp> make_responder(EventListener& listener) const;
  [[nodiscard]] bool is_dynamic_responder() const noexcept { return is_dynamic_responder_; }
  void answer_for(const Qp& target, const Header& connect) noexcept;
  void hang_up() noexcept { enter(IBV_QPS_RESET, false); }

  void transmit() noexcept override {
    if (has_overrun_) [[unlikely]] {
      fail_for_overrun();
    }
    transport_->transmit();
  }
  void queue_transmit() noexcept { scheduler_->queue_transmit(*this); }
  void queue_ack() noexcept { scheduler_->queue_ack(ack_hook_); }

  /// From its SRQ, or from its own queue.
  bool take_receive(Receive& receive) noexcept {
    return srq_ ? srq_->take(receive) : receives_.take(receive);
  }

  /// Completes and removes the oldest send.
  void complete_send(ibv_wc_status status) noexcept;
  /// Fails the oldest send, and with it the send queue or, if it is reliable, the whole QP.
  void fail_send(ibv_wc_status status) noexcept;
  /// Fails it, and nothing else.
  void fail_only_send(ibv_wc_status status) noexcept;

  void complete(Cq& cq, const Completion& completion, bool solicited = false) noexcept {
    if (!cq.push(completion, solicited)) [[unlikely]] {
      note_overrun();
    }
  }

  void complete_receive(Cq& cq, const Completion& completion, bool solicited = false) noexcept {
    counters_.count(AttachedCounters::Work::receive, completion.plain.status == IBV_WC_SUCCESS,
                    completion.plain.byte_len);
    if (completion.plain.status != IBV_WC_SUCCESS) [[unlikely]] {
      note_failure(completion.plain.status, traffic_.responder_errors);
    }
    complete(cq, completion, solicited);
  }

  /// Ends the draining of the send queue, if the last request that had begun is complete.
  void check_drained() noexcept {
    if (attributes_.sq_draining != 0 && !transport_->is_sending()) [[unlikely]] {
      end_draining();
    }
  }

  void enter_error() noexcept;
  /// Has it fail, with IBV_EVENT_QP_FATAL, once the work in hand is done.
  void note_overrun() noexcept;
  void raise(ibv_event_type event) noexcept;

 private:
  void refuse_if_orphaned() const;
  [[noreturn, gnu::cold]] void refuse_use(ibv_qp_state lowest_state) const;
  [[gnu::cold]] int refusal_of_receives() const noexcept;
  void check_modification(const ibv_qp_attr& wanted, int mask, ibv_qp_state to) const;
  void check_attributes(const ibv_qp_attr& wanted, int mask) const;
  void apply(const ibv_qp_attr& wanted, int mask, ibv_qp_state to);
  void aim_at_peer() noexcept;
  [[nodiscard]] bool leads_to(std::uint32_t number) const noexcept;
  void hand_in_counters() noexcept;
  void note_failure(ibv_wc_status status, std::uint64_t& counter) noexcept;
  void enter(ibv_qp_state to, bool tell_when_drained) noexcept;
  void reset() noexcept;
  void end_draining() noexcept;
  /// Completes what was posted to a queue that has failed.
  void flush() noexcept;
  void fail_for_overrun() noexcept;
  void complete_rendezvous(const SendRequest& request, ibv_wc_status status) noexcept;
  void check_extra(WorkRequest request) const;
  inline SendRequest& store_send(const WorkRequest& request) noexcept;
  inline void copy_extra(const WorkRequest& from, SendRequest& to) noexcept;
  [[gnu::noinline]] void tell_of_post(SendRequest& slot, std::span<const ibv_sge> entries,
                                      const void* address) noexcept;
  std::uint32_t subscribe(const Subscription& subscription);

  Engine& engine_;
  Scheduler* scheduler_;
  std::unique_ptr<Transport> transport_;
  Port* port_;
  std::uint32_t number_ = 0;
  std::uint32_t generation_ = 0;  ///< see Engine::generation
  ibv_qp_type type_;
  bool signals_all_;
  bool has_receive_queue_;
  bool has_overrun_ = false;
  std::uint8_t most_bytes_in_completion_;
  std::uint32_t next_hop_ = no_qp;
  ibv_qp_attr attributes_{};
  SendQueue sends_;
  ReceiveQueue receives_;
  Use<Cq*> send_cq_;
  Use<Cq*> receive_cq_;
  Use<Srq*> srq_;
  ListHook<Qp> ack_hook_{this};
  AttachedCounters counters_;
  Counters traffic_;

  Route route_{};
  ibv_gid latest_source_{};
  DynamicOptions dynamic_;
  LocalWork* local_work_;
  std::uint32_t user_index_;
  bool is_dynamic_responder_ = false;
  ibv_wc_status first_failure_ = IBV_WC_SUCCESS;
  std::optional<ibv_event_type> error_event_;
  std::uint32_t create_flags_;
  std::uint32_t max_tso_header_;
  std::uint32_t max_burst_size_ = 0;  ///< under a rate limit
  std::shared_ptr<Context> context_;
  Quota quota_;
  DomainUse domain_;
  std::shared_ptr<const XrcDomain> xrc_domain_;
  ReceiveScaling scaling_;
  std::vector<EventListener*> listeners_;
  std::vector<std::uint32_t> subscriptions_;  ///< their ids
  std::unique_ptr<QueueCheck> send_check_;
};

}  // namespace verbsmith::soft
