// Simulated time, and the one source of chance. Everything that happens in a run is an event of its World.
#pragma once

#include <functional>
#include <map>
#include <stdexcept>
#include <string>

#include "soft/time.hpp"

namespace verbsmith::simulation {

using soft::microsecond;
using soft::millisecond;
using soft::second;
using soft::Time;

struct Violation : std::logic_error {
  using std::logic_error::logic_error;
};

inline void require(bool holds, const char* invariant) {
  if (!holds) throw Violation(invariant);
}

/// SplitMix64. The standard library's distributions differ between implementations, so a seed would not
/// replay.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t value = state_ += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
  }
  std::uint32_t below(std::uint64_t bound) { return static_cast<std::uint32_t>(next() % bound); }
  std::uint32_t between(std::uint32_t least, std::uint32_t most) { return least + below(most - least + 1); }
  bool percent(unsigned chance) { return below(100) < chance; }

 private:
  std::uint64_t state_;
};

/// How often each kind of thing has happened.
using Tally = std::map<std::string, std::uint64_t, std::less<>>;

class World {
 public:
  World(std::uint64_t seed, Tally& tally) : random(seed), tally_(tally) {}

  [[nodiscard]] Time now() const { return now_; }

  /// Events of the same time run in the order in which they were set.
  void after(Time delay, std::function<void()> event) { events_.emplace(now_ + delay, std::move(event)); }

  /// Until no event is left.
  void run() {
    while (!events_.empty()) {
      auto next = events_.extract(events_.begin());
      now_ = next.key();
      require(now_ < 600 * second, "the traffic comes to an end");
      next.mapped()();
    }
  }

  void count(std::string_view what) {
    const auto found = tally_.find(what);
    ++(found != tally_.end() ? found->second : tally_[std::string(what)]);
  }

  /// Two runs have the same trace only if they recorded the same values at the same times.
  void record(std::initializer_list<std::uint64_t> values) {
    for (const std::uint64_t value : values) trace_ = Random(trace_ ^ value).next() + now_;
  }
  [[nodiscard]] std::uint64_t trace() const { return trace_; }

  Random random;

 private:
  Tally& tally_;
  Time now_ = second;
  std::multimap<Time, std::function<void()>> events_;
  std::uint64_t trace_ = 0;
};

}  // namespace verbsmith::simulation
