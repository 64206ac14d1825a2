// Reads receives from the application's ring. Nothing rings for them: only the doorbell record changes.
#pragma once

#include "card/mlx5/ring.hpp"
#include "card/uverbs/queues.hpp"

namespace verbsmith::card::mlx5 {

class ReceiveRing {
 public:
  enum class Order : std::uint8_t {
    of_a_qp,  ///< entries hold only data segments, and are used in turn
    cyclic,   ///< each begins with a link, which is not followed
    linked,
  };

  enum class Fetched : std::uint8_t { nothing, receives, nonsense };

  ReceiveRing() = default;
  /// Refuses entries that can hold no segment, or too many.
  ReceiveRing(const Ring& ring, Doorbell doorbell, Order order, std::uint32_t user_index);

  [[nodiscard]] std::uint32_t count() const noexcept { return ring_.count(); }
  [[nodiscard]] std::uint32_t most_segments() const noexcept;

  /// Posts the new ones to `queue`. With `nonsense`, it has logged that the record counts more than the ring
  /// holds.
  Fetched fetch(ReceiveQueue& queue) noexcept;
  void reset() noexcept { fetched_ = next_ = 0; }

 private:
  void fetch_one(ReceiveQueue& queue) noexcept;

  Ring ring_;
  Doorbell doorbell_;
  Order order_ = Order::of_a_qp;
  std::uint16_t fetched_ = 0;
  std::uint16_t next_ = 0;  ///< in a list
  std::uint32_t user_index_ = 0;
};

class SharedReceiveQueue : public CardSrq, private ReceiveSource {
 public:
  SharedReceiveQueue(Session& session, const SrqRequest& request, const ReceiveRing& ring);

  bool take_receives() noexcept final;

 private:
  void fetch_receives() noexcept final { take_receives(); }

  ReceiveRing ring_;
  bool has_failed_ = false;
};

class WorkQueue final : public CardWq, private ReceiveSource {
 public:
  WorkQueue(Session& session, const WqRequest& request, const ReceiveRing& ring);

  bool take_receives() noexcept override;
  void modify(const ibv_wq_attr& wanted) override;

 private:
  void fetch_receives() noexcept override;

  ReceiveRing ring_;
};

}  // namespace verbsmith::card::mlx5
