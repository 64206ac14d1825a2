// A queue pair: its queues, its attributes and its state. Its Transport moves the data.
#pragma once

#include <memory>
#include <vector>

#include "soft/device/completion_counter.hpp"
#include "soft/device/path.hpp"
#include "soft/device/send_queue.hpp"
#include "soft/device/shared_queues.hpp"

namespace verbsmith::soft {

class Qp;

class Transport {
 public:
  virtual ~Transport() = default;

  // See Endpoint. Packets come only in the states that receive.
  virtual void receive(const Packet& packet) noexcept = 0;
  virtual void transmit() noexcept = 0;
  virtual void answer() noexcept {}

  virtual void begin_receiving() noexcept {}  ///< on the way from INIT to RTR
  virtual void begin_sending() noexcept {}    ///< on the way from RTR or SQE to RTS

  /// Abandons all work, and flushes a receive that is being filled.
  virtual void halt() noexcept = 0;

  /// True while a request has begun but is not complete.
  [[nodiscard]] virtual bool is_sending() const noexcept = 0;

  /// Writes what changes with traffic, for `ibv_query_qp`.
  virtual void report(ibv_qp_attr& /*attributes*/) const noexcept {}
};

/// What the application holds. An XRC receive QP may have several.
struct QpHandle : ibv_qp_ex, EventSource {
  QpHandle() noexcept : ibv_qp_ex{} {}

  static QpHandle& of(ibv_qp* qp) noexcept {
    return *static_cast<QpHandle*>(reinterpret_cast<ibv_qp_ex*>(qp));
  }

  Qp* target = nullptr;
  std::shared_ptr<Context> owner;
  Use<Xrcd*> xrcd;
};

struct Ah : ibv_ah {
  std::shared_ptr<Context> owner;
  DomainUse domain;
  Quota quota;
  Path path;
};

struct ReceiveScaling {
  Use<IndirectionTable*> table;
  std::uint64_t fields = 0;
  std::array<std::uint8_t, 40> key{};
};

/// The requests between `ibv_wr_start` and `ibv_wr_complete`. They are staged apart from the send queue,
/// so that building them needs no lock of the node.
struct SendBatch {
  BatchLock lock;
  QueueMemory memory;
  std::uint64_t operations = 0;  ///< the ibv_qp_create_send_ops_flags that the QP was made with
  std::uint32_t count = 0;
  std::uint32_t nested = 0;  ///< starts that came within the batch
  int error = 0;
};

class Qp final : public QpHandle, public Endpoint {
 public:
  /// Slots of a send queue that only rendezvous use.
  static constexpr std::uint32_t device_slots = 64;

  Qp() noexcept { target = this; }

  static Qp& of(ibv_qp* qp) noexcept { return *QpHandle::of(qp).target; }

  [[nodiscard]] std::uint32_t number() const noexcept { return qp_base.qp_num; }
  [[nodiscard]] ibv_qp_type type() const noexcept { return qp_base.qp_type; }
  [[nodiscard]] ibv_qp_state state() const noexcept { return attributes.qp_state; }
  [[nodiscard]] bool is_reliable() const noexcept {
    return type() == IBV_QPT_RC || type() == IBV_QPT_XRC_SEND || type() == IBV_QPT_XRC_RECV;
  }
  [[nodiscard]] bool is_receiving() const noexcept { return state() >= IBV_QPS_RTR && state() < IBV_QPS_ERR; }
  [[nodiscard]] bool is_in_rts_or_sqd() const noexcept {
    return state() == IBV_QPS_RTS || state() == IBV_QPS_SQD;
  }

  /// The first port until the QP is given one.
  [[nodiscard]] Port& port() const noexcept {
    return owner->device.ports[attributes.port_num == 0 ? 0 : attributes.port_num - 1];
  }

  /// True for a QP that came through fork, or whose context was closed. It can only be destroyed.
  [[nodiscard]] bool is_inert() const noexcept { return Node::get().endpoints().find(number()) != this; }
  void refuse_if_inert() const;

  /// From its SRQ, or from its own queue.
  bool take_receive(Receive& receive) noexcept { return srq ? srq->take(receive) : receives.take(receive); }

  /// Completes and removes the oldest send.
  void complete_send(ibv_wc_status status) noexcept;

  /// Fails the oldest send, and with it the send queue or, if it is reliable, the whole QP.
  void fail_send(ibv_wc_status status) noexcept;

  void complete(Cq& cq, const Completion& completion, bool solicited = false) noexcept {
    if (!cq.push(completion, solicited)) [[unlikely]] {
      note_overrun();
    }
  }

  void complete_receive(Cq& cq, const Completion& completion, bool solicited = false) noexcept {
    counters.count(AttachedCounters::Work::receive, completion.plain.status == IBV_WC_SUCCESS,
                   completion.plain.byte_len);
    complete(cq, completion, solicited);
  }

  /// Flushes what was posted to a queue that has failed.
  void flush() noexcept;

  void enter_error() noexcept;
  void reset() noexcept;
  /// Takes the QP off the fabric for good.
  void retire() noexcept;

  /// Ends the draining of the send queue, if the last request that had begun is complete.
  void check_drained() noexcept;

  void raise(ibv_event_type event) noexcept;

  void receive(const Packet& packet) noexcept override {
    is_receiving() ? transport->receive(packet) : log_unready(packet.header);
  }
  void transmit() noexcept override;
  void answer() noexcept override { transport->answer(); }

  std::unique_ptr<Transport> transport;
  ibv_qp_attr attributes{};
  std::uint32_t protection = 0;
  SendQueue sends;
  ReceiveQueue receives;
  Use<Cq*> send_cq;
  Use<Cq*> receive_cq;
  Use<Srq*> srq;
  bool has_receive_queue = false;
  bool signals_all = false;
  std::uint32_t create_flags = 0;
  std::uint32_t max_tso_header = 0;
  std::uint32_t max_burst_size = 0;  ///< under a rate limit
  AttachedCounters counters;
  DomainUse domain;
  Quota quota;
  std::shared_ptr<const void> xrc_identity;
  ReceiveScaling scaling;
  std::unique_ptr<SendBatch> batch;  ///< only for an extended QP
  std::vector<QpHandle*> handles;    ///< those that get its events
  unsigned open_handles = 1;         ///< those, and the ones whose destruction is under way
  /// The ids of its multicast joins and flow rules.
  std::vector<std::uint32_t> subscriptions;

 private:
  [[gnu::cold]] void log_unready(const Header& header) const noexcept;
  void note_overrun() noexcept;
  void complete_rendezvous(const SendRequest& request, ibv_wc_status status) noexcept;
  void purge_completions() noexcept;

  bool has_overrun_ = false;
};

}  // namespace verbsmith::soft
