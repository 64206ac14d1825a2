// Fault rules at work. While one is in force, the layer wraps the engine's paths and is its FaultInjector;
// otherwise it costs nothing.
#pragma once

#include <list>

#include "soft/fabric/faults/active_rule.hpp"
#include "soft/fabric/faults/delay_line.hpp"
#include "soft/fabric/path_layer.hpp"

namespace verbsmith::soft {

class FaultLayer;

class FaultyPath final : public ForwardingPath {
 public:
  [[nodiscard]] Path* admit(Sender& sender, const Header& header) noexcept override;
  [[nodiscard]] std::byte* reserve(const Header& header) noexcept override;
  void commit(const Header& header, const std::byte* payload) noexcept override;
  void post(const Header& header, const std::byte* payload) noexcept override;
  void acknowledge(const Header& ack, bool is_awaited) noexcept override;
  [[nodiscard]] std::uint32_t single_copy_size(const Header& next, std::uint32_t available,
                                               std::uint32_t rest) noexcept override;
  void commit_single_copy(const Header& header, const std::byte* payload,
                          std::uint32_t key) noexcept override;
  [[nodiscard]] bool is_peer_behind(std::uint32_t destination, std::uint32_t position,
                                    bool awaits_responses) const noexcept override;

  FaultLayer* layer = nullptr;

 private:
  /// Calls `send`, unless a rule drops or delays the packet.
  void apply_rules(const Header& header, const std::byte* payload, auto send) noexcept;
};

class FaultLayer final : public PathLayer<FaultLayer, FaultyPath>,
                         private FaultInjector,
                         private DelayLine::Owner {
 public:
  /// What the rules do to one packet.
  struct Fate {
    bool is_dropped = false;
    bool is_duplicated = false;
    Time delay = 0;
  };

  FaultLayer(Engine& engine, Router& inner) noexcept
      : PathLayer(inner), engine_(engine), delay_line_(engine, *this) {}

  /// Puts another router below this layer.
  void wrap(Router& inner) noexcept;

  /// Puts rules in force, and returns an id for them. Refuses one whose device or port does not exist.
  std::uint64_t add(const std::vector<FaultRule>& rules, std::uint64_t seed);
  void remove(std::uint64_t id) noexcept;
  /// Lifts the rules for which `matches(const ActiveRule&)` holds, and returns how many they were.
  std::size_t remove_if(const std::function<bool(const ActiveRule&)>& matches) noexcept;
  [[nodiscard]] std::uint64_t hits(std::uint64_t id) const noexcept;
  [[nodiscard]] const std::list<ActiveRule>& rules() const noexcept { return rules_; }

  /// Whether a partition lies between this engine and the one that has `number`.
  [[nodiscard]] bool is_cut_off_from(std::uint32_t number) const noexcept;
  /// `listener` is called when a partition begins or ends. It must not call back into the engine.
  void set_partition_listener(std::function<void()> listener) noexcept {
    on_partition_ = std::move(listener);
  }

  /// Refuses if a rule fails this call. One that has no `device` counts only for the rules that name none.
  void check_call(const Device* device, std::string_view name);

  /// Counts a packet of up to `max_fragment` bytes, on its way to the engine that has `hop`.
  Fate judge(const Header& header, std::uint32_t hop) noexcept;
  /// How many of `limit` packets like this one can go before a rule strikes.
  [[nodiscard]] std::uint32_t packets_before_strike(const Header& header, std::uint32_t hop,
                                                    std::uint32_t limit) const noexcept;

  [[nodiscard]] DelayLine& delay_line() noexcept { return delay_line_; }

  /// A forked child keeps the rules, but not its parent's packets.
  void after_fork() noexcept;

 private:
  void on_post(const Qp& qp, SendRequest& request) noexcept override;
  bool forces_rnr_nak(const Qp& qp) noexcept override;
  bool is_cut_off(const Qp& qp, const Header& header) noexcept override;
  [[nodiscard]] bool cuts_off(const ibv_gid& address) const noexcept override;
  [[nodiscard]] Router& next_router() const noexcept override { return inner(); }
  void on_delay_line_empty() noexcept override { update_engine(); }

  void update_engine() noexcept;
  /// The QP that sends the packet; null if nothing of its can get to `hop`.
  [[nodiscard]] const Qp* sender_of(const Header& header, std::uint32_t hop) const noexcept;
  void check_target(const FaultRule& rule) const;
  /// Every rule of that kind counts the occasion if `counts(rule)`. Returns the first that strikes.
  const FaultRule* striking(FaultRule::Kind kind, auto counts) noexcept;

  Engine& engine_;
  std::function<void()> on_partition_;
  std::list<ActiveRule> rules_;
  std::uint64_t last_group_ = 0;
  DelayLine delay_line_;
};

}  // namespace verbsmith::soft
