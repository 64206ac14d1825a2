// The parts of the commands that the kernel's mlx5 driver reads and answers.
#pragma once

#include <bitset>

#include "card/mlx5/devx/methods.hpp"
#include "card/uverbs/session.hpp"

namespace verbsmith::card::mlx5 {

/// As powers of two: a DCI's streams, and how many of them may fail before it does.
inline constexpr std::uint8_t max_log_streams = 8;
inline constexpr std::uint8_t max_log_failed_streams = 4;

/// The physical ports that a QP can prefer. Both lead to the same fabric.
inline constexpr std::uint8_t lag_ports = 2;

class Mlx5Session final : public Session {
 public:
  explicit Mlx5Session(Device& device);

  void describe_context(Command& command) override;
  void describe_device(Command& command) override;
  void describe_domain(Command& command, const Domain& domain) override;
  std::unique_ptr<CardAddress> create_address(const Domain& domain, const ibv_ah_attr& attributes,
                                              Command& command) override;
  std::shared_ptr<std::byte[]> place_device_memory(std::size_t size, Command& command) override;
  bool serve_driver_method(Command& command) override;
  void update_clock() noexcept override;

  // In create_queues.cpp.

  std::unique_ptr<CardCq> create_cq(CqRequest request, Command& command) override;
  std::unique_ptr<CardQp> create_qp(QpRequest request, Command& command) override;
  std::unique_ptr<CardSrq> create_srq(SrqRequest request, Command& command) override;
  std::unique_ptr<CardWq> create_wq(WqRequest request, Command& command) override;

 private:
  std::optional<devx::Methods> devx_;  ///< if the context was opened with it
  Bar::Pages clock_;
  Bar::Pages clock_info_;
  /// The pages that device memory can be mapped from.
  std::shared_ptr<std::bitset<256>> device_pages_ = std::make_shared<std::bitset<256>>();
};

}  // namespace verbsmith::card::mlx5
