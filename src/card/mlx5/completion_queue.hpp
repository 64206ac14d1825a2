// Writes completions into the application's ring, as CQEs.
#pragma once

#include <infiniband/mlx5dv.h>

#include "card/mlx5/ring.hpp"
#include "card/uverbs/queues.hpp"

namespace verbsmith::card::mlx5 {

class CompletionQueue : public CardCq {
 public:
  struct Layout {
    std::uint64_t buffer = 0;
    std::uint64_t record = 0;
    std::uint32_t entry_size = 0;
    bool has_real_time = false;  ///< its timestamps are seconds and nanoseconds of the wall clock
  };

  /// `request.entries` is one less than the ring has.
  CompletionQueue(Session& session, const CqRequest& request, const Layout& layout);

  [[nodiscard]] std::uint8_t room_for_messages() const noexcept final {
    return static_cast<std::uint8_t>(ring_.entry_size() / 2);
  }

  bool look() noexcept final;
  void take_arming() noexcept final;
  void resize(std::uint32_t entries, Command& command) final;

 private:
  bool write(const Completion& completion, bool solicited) noexcept final;
  void stage(Bytes message) noexcept final { staged_ = message; }
  [[nodiscard]] std::uint32_t unpolled() const noexcept final;

  [[nodiscard]] std::uint64_t timestamp() const noexcept;
  /// Clears the next entry, which the application passes over until `publish`.
  [[nodiscard]] mlx5_cqe64& begin_entry() const noexcept;
  void publish(mlx5_cqe64& entry, std::uint8_t kind, Bytes message) noexcept;

  Ring ring_;
  Doorbell consumed_;
  Doorbell arming_;
  std::uint32_t produced_ = 0;
  std::uint32_t after_solicited_ = 0;  ///< the position behind the latest solicited or failed completion
  std::uint32_t last_arming_;
  bool ignores_overrun_;
  bool has_real_time_;
  Bytes staged_;
};

}  // namespace verbsmith::card::mlx5
