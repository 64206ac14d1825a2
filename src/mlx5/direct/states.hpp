// What the handles of the direct data path's queues share. Each state is the bypass of its resource, and its
// stand-in carries out the ordinary calls under the CQ's mutex.
#pragma once

#include <mutex>
#include <unordered_map>
#include <vector>

#include "verbs/completion_state.hpp"
#include "verbs/qp_resource.hpp"
#include "verbsmith/mlx5/direct.hpp"

namespace verbsmith::detail::direct {

class Cq final : public Bypass<ibv_cq>, public CompletionRing {
 public:
  explicit Cq(const CompletionQueue& cq);

  /// The state of `cq`, which `resource` keeps alive; null if that is an ordinary CQ.
  static Cq* of(const Resource& resource, const ibv_cq* cq) noexcept;

  ibv_cq* stand_in() noexcept override { return &stand_in_; }
  std::unique_ptr<QpBypass> attach(QpResource& qp, const ibv_qp_init_attr_ex& attributes) override;

  /// Keeps entries for one queue's requests, for as long as it lives.
  class Reservation {
   public:
    Reservation() = default;
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

    /// Throws EINVAL if the CQ has too few left. `queue` names what they are for.
    void make(Cq& cq, std::uint32_t entries, const char* queue);

   private:
    Cq* cq_ = nullptr;
    std::uint32_t entries_ = 0;
  };

  // These need the mutex.

  void add(const Rings& rings);
  void remove(std::uint32_t qp_number) noexcept;
  /// Drops a QP's completions, which libmlx5 no longer does, and gives an SRQ its entries back.
  void purge(std::uint32_t qp_number) noexcept;
  void take_any(const mlx5_cqe64& entry, ibv_wc& result) noexcept;

  Pausing<std::mutex> mutex;

 private:
  std::unordered_map<std::uint32_t, Rings> qps_;
  std::uint32_t reserved_ = 0;
  ibv_cq stand_in_{};
};

class Srq final : public Bypass<ibv_srq>, public ReceiveRing {
 public:
  Srq(const SharedReceiveQueue& srq, Cq& cq);

  ibv_srq* stand_in() noexcept override { return &stand_in_; }
  std::unique_ptr<QpBypass> attach(QpResource& qp, const ibv_qp_init_attr_ex& attributes) override;

  Cq& cq;  ///< a parent of the SRQ

 private:
  std::vector<std::uint64_t> ids_;
  Cq::Reservation reservation_;
  ibv_srq stand_in_{};
};

class Qp final : public QpBypass {
 public:
  Qp(QpResource& resource, const ibv_qp_init_attr_ex& attributes);
  Qp(const Qp&) = delete;
  Qp& operator=(const Qp&) = delete;
  ~Qp() override;

  ibv_qp* stand_in() noexcept override { return &stand_in_; }
  [[nodiscard]] bool has_sends() const noexcept override { return send_cq_ != nullptr; }
  [[nodiscard]] std::uint32_t send_depth() const noexcept override { return send_depth_; }
  void follow_state() override;
  int destroy(const std::function<int()>& destroy_qp) noexcept override;

  /// Opens the rings that the QP's state allows. librdmacm changes that state without telling the library.
  void open_rings() noexcept;
  /// As ibv_post_send. `targets` is empty, or has one for each request.
  int post(ibv_send_wr* request, ibv_send_wr** refused, std::span<const Address> targets = {}) noexcept;
  int post(ibv_recv_wr* request, ibv_recv_wr** refused) noexcept;

  SendRing sends;
  ReceiveRing receives;

 private:
  void take_sends(const mlx5dv_qp& rings, const ibv_qp_init_attr_ex& attributes);
  void take_receives(const mlx5dv_qp& rings);
  /// Calls `action` under the mutexes of both CQs.
  template <typename Action>
  auto locked(Action action);
  // These need the mutexes.
  void join_cqs();
  void leave_cqs() noexcept;

  ibv_qp* native_;
  // Parents of the QP, each null unless that side is direct.
  Cq* send_cq_ = nullptr;
  Cq* receive_cq_ = nullptr;
  Srq* srq_ = nullptr;
  std::uint32_t joined_as_ = 0;  ///< the number by which the CQs know it; a DC target has none at first
  std::uint32_t send_depth_ = 0;
  std::vector<SendRing::Slot> slots_;
  std::vector<std::uint64_t> ids_;
  Cq::Reservation for_sends_, for_receives_;
  ibv_qp stand_in_{};
};

/// As ibv_post_recv, under the CQ's mutex.
int post_receives(ReceiveRing& ring, ibv_recv_wr* request, ibv_recv_wr** refused) noexcept;

/// Throws EOPNOTSUPP if that setting of libmlx5's is on, which changes the layout of the entries.
void refuse_signatures(const char* setting);

}  // namespace verbsmith::detail::direct
