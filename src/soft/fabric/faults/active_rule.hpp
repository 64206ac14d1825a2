// A fault rule in force: it counts its occasions, and times its outage.
#pragma once

#include <functional>

#include "soft/engine/engine.hpp"
#include "soft/fabric/faults/rule.hpp"

namespace verbsmith::soft {

class ActiveRule final : private Timer {
 public:
  /// `group` is the same for the rules that were added together. Each has a `seed` of its own.
  /// `on_partition` is called when one begins or ends.
  ActiveRule(Engine& engine, const std::function<void()>& on_partition, FaultRule rule, std::uint64_t group,
             std::uint64_t seed)
      : engine_(engine), on_partition_(on_partition), rule_(std::move(rule)), group_(group), seed_(seed) {}
  ActiveRule(const ActiveRule&) = delete;
  ActiveRule& operator=(const ActiveRule&) = delete;
  ~ActiveRule() override { end_outage(); }

  /// SplitMix64's finaliser.
  static std::uint64_t mix(std::uint64_t value) noexcept;

  /// Begins an outage that waits for no request, or starts its timer.
  void start() noexcept;
  void restart_timer() noexcept;

  [[nodiscard]] const FaultRule& rule() const noexcept { return rule_; }
  [[nodiscard]] std::uint64_t group() const noexcept { return group_; }
  [[nodiscard]] std::uint64_t hits() const noexcept { return hits_; }

  [[nodiscard]] bool concerns(const Device& device) const {
    return rule_.device.empty() || rule_.device == device.name();
  }
  /// `operations` has bits of FaultRule::operations. `peer` is a number of the engine at the other end.
  [[nodiscard]] bool concerns(const Qp& qp, unsigned operations, std::uint32_t peer) const;
  [[nodiscard]] bool is_partitioning() const noexcept {
    return in_outage_ && rule_.kind == FaultRule::Kind::partition;
  }

  /// Counts an occasion, and says whether to strike on it.
  bool strikes() noexcept;
  /// How many of the next `limit` occasions will pass before it strikes.
  [[nodiscard]] std::uint32_t occasions_before_strike(std::uint32_t limit) const noexcept;

  void begin_outage() noexcept;

 private:
  [[nodiscard]] bool strikes_on(std::uint64_t occasion) const noexcept;
  void end_outage() noexcept;
  void for_each_target(void (Device::*on_port)(std::uint8_t) noexcept,
                       void (Device::*on_device)() noexcept) const;
  void start_timer(std::uint32_t ms) noexcept;
  std::optional<Time> on_tick(Time now) noexcept override;

  Engine& engine_;
  const std::function<void()>& on_partition_;
  FaultRule rule_;
  std::uint64_t group_;
  std::uint64_t seed_;
  std::uint64_t occasions_ = 0;
  std::uint64_t hits_ = 0;
  bool in_outage_ = false;
  std::optional<Time> deadline_;
};

}  // namespace verbsmith::soft
