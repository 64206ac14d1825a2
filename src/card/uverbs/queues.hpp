// A card's queues: each has the engine's object behind it, and a driver's subclass reads and writes its ring.
// All members need the engine's lock, unless they say otherwise.
#pragma once

#include "card/uverbs/command.hpp"
#include "card/uverbs/event_file.hpp"
#include "card/uverbs/object.hpp"
#include "soft/engine/queue_pair.hpp"

namespace verbsmith::soft {
class XrcDomainFile;
}

namespace verbsmith::card {

/// An object with a doorbell.
class Queue : public Object, public Watched {
 public:
  using Object::Object;

  /// A wrapped call, which tells of its doorbell itself. It needs no lock.
  class Call {
   public:
    /// Locked instructions would cost more than the rest of a post, so a thread that `is_alone` uses none. If
    /// it is wrong, the Watcher may at worst look more often than it needs to.
    Call(Queue& queue, bool is_alone) noexcept : queue_(queue), is_alone_(is_alone) { mark(true); }
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call() { mark(false); }

   private:
    void mark(bool begins) noexcept {
      if (is_alone_) return queue_.has_lone_call_.store(begins, std::memory_order_relaxed);
      queue_.calls_ += begins ? 1 : -1;
    }

    Queue& queue_;
    bool is_alone_;
  };

  [[nodiscard]] bool is_in_call() const noexcept { return has_lone_call_ || calls_ != 0; }

 protected:
  /// True in a forked child, from which `ibv_fork_init` may have kept the queue's memory.
  [[nodiscard]] bool is_inherited() const noexcept { return !watch_hook.linked(); }
  /// For whoever has found a doorbell, and passes on `is_new`.
  bool note_doorbell(bool is_new) const noexcept {
    if (is_new && !is_in_call()) Watcher::get().note_direct_use();
    return is_new;
  }

 private:
  std::atomic<int> calls_ = 0;
  std::atomic<bool> has_lone_call_ = false;
};

struct CqRequest {
  std::uint64_t user_handle = 0;
  std::uint32_t entries = 0;
  std::shared_ptr<EventFile> channel{};
  bool wants_timestamps = false;
  bool ignores_overrun = false;
};

class CardCq : public Queue, protected CompletionSink, private CqListener {
 public:
  static constexpr const char* kind = "CQ";

  /// `request.entries` is what the application is told that it has.
  CardCq(Session& session, const CqRequest& request);
  ~CardCq() override;

  [[nodiscard]] Cq& cq() noexcept { return cq_; }
  void check_can_be_destroyed() const override { cq_.refuse_if_used(kind); }
  /// As `withdraw_events`, for its channel.
  std::uint32_t withdraw_completion_events() noexcept;

  /// For a wrapped `ibv_req_notify_cq`, which has just rung the doorbell.
  virtual void take_arming() noexcept = 0;
  /// For a wrapped poll.
  virtual void before_poll() noexcept {}
  /// Strict mode has kept that poll from the provider.
  virtual void on_poll_denied() noexcept {}
  /// By default it refuses.
  virtual void resize(std::uint32_t entries, Command& command);

  decltype(ibv_cq_ex::start_poll) providers_start_poll = nullptr;
  decltype(ibv_cq_ex::end_poll) providers_end_poll = nullptr;  ///< in strict mode
  std::unique_ptr<const ibv_cq_ex> providers_readers;  ///< in strict mode: its table as the provider made it

 protected:
  /// With `is_due`, a completion that the application has not seen raises the event at once.
  void arm(bool solicited_only, bool is_due) noexcept;
  void set_size(std::uint32_t entries);
  /// By default to the channel.
  virtual void send_completion_event() noexcept;

 private:
  CardCq(Session& session, const CqRequest& request, Cq::Storage storage);
  void on_event(ibv_event_type event) noexcept final { report(event); }
  void on_completion() noexcept final;
  [[nodiscard]] bool knows_of_polls() const noexcept final { return !Watcher::has_direct_use(); }

  Cq cq_;
  std::shared_ptr<EventFile> channel_;
  std::uint32_t completion_events_ = 0;
};

class CardXrcDomain final : public Object {
 public:
  static constexpr const char* kind = "XRC domain";
  using Object::Object;

  std::shared_ptr<const XrcDomain> domain;
  std::shared_ptr<XrcDomainFile> file;
};

/// A queue that the application posts to.
class PostedQueue : public Queue, protected EventListener {
 public:
  using Queue::Queue;

  /// Each takes in what has been posted, and is true if there was any.
  virtual bool take_sends() noexcept { return false; }
  virtual bool take_receives() noexcept { return false; }
  /// In place of `take_receives`, for a wrapped post in a loop that polls. It may leave them for later.
  virtual void note_receives() noexcept { take_receives(); }

  bool look() noexcept final {
    const bool has_receives = take_receives();
    return take_sends() || has_receives;
  }

 protected:
  void on_event(ibv_event_type event) noexcept override { report(event); }
};

struct SrqRequest {
  std::uint64_t user_handle = 0;
  Srq::Options options{};
  ibv_srq_attr size{};
  CardXrcDomain* xrc_domain = nullptr;
};

class CardSrq : public PostedQueue {
 public:
  static constexpr const char* kind = "SRQ";

  CardSrq(Session& session, const SrqRequest& request);
  ~CardSrq() override { static_cast<void>(srq_.retire()); }

  [[nodiscard]] Srq& srq() noexcept { return srq_; }
  /// What requests and firmware commands name it by.
  [[nodiscard]] std::uint32_t number() const noexcept {
    return srq_.xrc_domain() != nullptr ? srq_.number() : handle();
  }
  void check_can_be_destroyed() const override { srq_.refuse_if_used(kind); }

 private:
  CardSrq(Session& session, const SrqRequest& request, ReceiveQueue::Storage storage);

  Srq srq_;
  Use<CardXrcDomain*> xrc_domain_;
};

struct WqRequest {
  std::uint64_t user_handle = 0;
  const Domain* domain = nullptr;
  Cq* cq = nullptr;
  std::uint32_t depth = 0;
  std::uint32_t entries = 0;
  std::uint32_t flags = 0;
};

class CardWq : public PostedQueue {
 public:
  static constexpr const char* kind = "work queue";

  CardWq(Session& session, const WqRequest& request);
  ~CardWq() override { static_cast<void>(wq_.retire()); }

  [[nodiscard]] Wq& wq() noexcept { return wq_; }
  void check_can_be_destroyed() const override { wq_.refuse_if_used(kind); }
  virtual void modify(const ibv_wq_attr& wanted) { wq_.modify(wanted); }

  decltype(ibv_wq::post_recv) providers_post_recv = nullptr;

 private:
  CardWq(Session& session, const WqRequest& request, ReceiveQueue::Storage storage);

  Wq wq_;
};

class CardIndirectionTable final : public Object {
 public:
  static constexpr const char* kind = "table of work queues";

  CardIndirectionTable(Session& session, std::span<Wq* const> queues);
  void check_can_be_destroyed() const override { table.refuse_if_used(kind); }

  IndirectionTable table;
};

struct QpRequest {
  std::uint64_t user_handle = 0;
  QpOptions options{};  ///< its capacity is what the application asks for
  CardXrcDomain* xrc_domain = nullptr;
};

/// As it is, a QP with no queues: one that receives for XRC or RSS.
class CardQp : public PostedQueue {
 public:
  static constexpr const char* kind = "QP";

  /// It has no QP until `make` or `adopt`.
  CardQp(Session& session, std::uint64_t user_handle, CardXrcDomain* xrc_domain = nullptr);
  ~CardQp() override { retire(); }

  void make(QpOptions options);
  /// For an XRC receive QP that is opened.
  void adopt(std::shared_ptr<Qp> qp);

  [[nodiscard]] Qp& qp() const noexcept { return *qp_; }
  [[nodiscard]] std::weak_ptr<Qp> weak_qp() const noexcept { return qp_; }
  void check_can_be_destroyed() const override { qp_->check_can_be_destroyed(); }

  /// What the command that makes it reports.
  [[nodiscard]] virtual std::uint32_t first_number() const noexcept { return qp_->number(); }
  virtual void modify(const ibv_qp_attr& wanted, int mask, Command& command);
  [[nodiscard]] virtual ibv_qp_attr query() const noexcept { return qp_->query(); }

  /// As the application asked. The provider sees to it, so the engine's QP does not.
  bool signals_all = false;
  /// The provider's own, where it has made an extended QP.
  decltype(ibv_qp_ex::wr_start) providers_wr_start = nullptr;
  decltype(ibv_qp_ex::wr_complete) providers_wr_complete = nullptr;

 protected:
  /// Ends the engine's QP, which may call on the subclass until then. So each subclass's destructor begins
  /// with it.
  void retire() noexcept;

 private:
  std::shared_ptr<Qp> qp_;
  Use<CardXrcDomain*> xrc_domain_;
};

}  // namespace verbsmith::card
