// VERBSMITH_SRD_REORDER: holds an SRD QP's requests back, and lets them go in an order that a seed decides.
//
// They go when the program could first tell that they had not, as when it polls. So the order depends on its
// calls, and not on their timing.
#pragma once

#include <random>

#include "card/efa/entries.hpp"
#include "soft/engine/engine.hpp"

namespace verbsmith::card::efa {

class Reorderer final : private Timer {
 public:
  /// What a Reorderer lets its requests go to.
  class Outlet {
   public:
    virtual void enqueue(const Send& send, const Route& route) noexcept = 0;
    /// Follows the last `enqueue` of a `release_all`.
    virtual void start_sending() noexcept = 0;

   protected:
    ~Outlet() = default;
  };

  /// It is in `holding` while it has requests.
  Reorderer(Engine& engine, Outlet& outlet, List<Reorderer>& holding, std::uint64_t seed)
      : engine_(engine), outlet_(outlet), holding_(holding), random_(seed) {}

  [[nodiscard]] std::uint32_t size() const noexcept { return size_; }

  /// May enqueue one, to make room.
  void hold(const Send& send, const Route& route) noexcept;
  void release_all() noexcept;

 private:
  static constexpr std::uint32_t window = 16;

  struct Held {
    Send send;
    Route route{};
  };

  void release_one() noexcept;
  std::optional<Time> on_tick(Time now) noexcept override;

  Engine& engine_;
  Outlet& outlet_;
  List<Reorderer>& holding_;
  ListHook<Reorderer> hook_{this};
  std::mt19937_64 random_;
  std::array<Held, window + 1> held_;
  std::uint32_t size_ = 0;
  Time deadline_ = 0;
};

}  // namespace verbsmith::card::efa
