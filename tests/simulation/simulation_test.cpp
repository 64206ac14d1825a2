// Several engines and their connection managers in one thread, on a simulated clock and a network that
// misbehaves. A run depends on nothing but its seed.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <iostream>

#include "simulation/connection.hpp"
#include "support/environment.hpp"

namespace verbsmith::simulation {
namespace {

using FastPaths = soft::Engine::FastPaths;

constexpr std::uint64_t default_seeds = 10'000;

Conditions random_conditions(Random& random, bool is_mild) {
  Conditions conditions{.loss = random.below(12),
                        .duplication = random.below(12),
                        .reordering = random.below(12),
                        .latency = random.percent(50) ? 5 * microsecond : 60 * microsecond,
                        .window = random.percent(30) ? random.between(1, 6) : 1000,
                        .has_single_copy = random.percent(50),
                        .delays_acks = random.percent(50)};
  // Too few to use up a QP's seven retries.
  if (is_mild) conditions.mishaps = 3;
  if (!is_mild && random.percent(30)) conditions.longest_reordering = 40 * millisecond;
  return conditions;
}

void add_disasters(Network& network) {
  Random& random = network.world.random;
  const auto any_host = [&]() -> Host& { return network.hosts[random.below(network.hosts.size())]; };
  const auto any_time = [&] {
    return random.below(random.percent(50) ? 400 * microsecond : 10 * millisecond);
  };
  if (Host& host = any_host(); random.percent(15)) host.after(any_time(), [&host] { host.die(); });
  if (random.percent(25)) {
    Host& one = any_host();
    Host& other = any_host();
    const Time duration = random.below(200 * millisecond);
    one.after(any_time(), [&, duration] { network.partition(one, other, duration); });
  }
  if (Host& host = any_host(); random.percent(25)) {
    host.add_fault_rules(
        "drop:rate=0.04,op=any duplicate:rate=0.04,op=any delay:ms=2,rate=0.04,op=any rnr:rate=0.05",
        random.next());
  }
}

/// Returns the trace. Throws a Violation.
std::uint64_t simulate(std::uint64_t seed, FastPaths fast_paths, Tally& tally) {
  World world(seed, tally);
  Random& random = world.random;
  const bool is_mild = random.percent(40);
  Network network(world, random_conditions(random, is_mild));
  for (unsigned count = random.between(2, 3); count != 0; --count) network.add_host(fast_paths);
  {
    std::deque<Connection> connections;
    for (unsigned count = random.between(1, 3); count != 0; --count) {
      const std::size_t client = random.below(network.hosts.size());
      const std::size_t server = (client + (random.percent(85) ? 1 : 0)) % network.hosts.size();
      connections.emplace_back(network.hosts[client], network.hosts[server], is_mild);
    }
    if (!is_mild) add_disasters(network);
    world.run();
    for (Connection& connection : connections) connection.check_outcome();
  }
  for (Host& host : network.hosts) host.check_nothing_is_left();
  return world.trace();
}

std::optional<std::uint64_t> number_in(const char* setting) {
  const std::string text(support::setting(setting));
  return text.empty() ? std::nullopt : std::optional(std::stoull(text));
}

/// Empty if all is well.
std::string violation_of(std::uint64_t seed, Tally& tally) {
  try {
    const std::uint64_t trace = simulate(seed, FastPaths::yes, tally);
    require(simulate(seed, FastPaths::no, tally) == trace,
            "the fast paths and the general paths do the same");
    return {};
  } catch (const Violation& violation) {
    return violation.what();
  } catch (const soft::Refusal& refusal) {
    return "no call is refused: " + refusal.detail;
  }
}

/// What must have happened in some run, or the invariants have held for too little.
constexpr std::array coverage{"loss",
                              "duplicate",
                              "reordering",
                              "partition",
                              "death",
                              "fault rules",
                              "full path",
                              "PSN 0",
                              "RNR NAK",
                              "sequence NAK",
                              "single-copy transfer",
                              "revoked payload",
                              "failed request",
                              "flushed request",
                              "connection",
                              "rejection",
                              "disconnect",
                              "SEND",
                              "SEND_WITH_IMM",
                              "RDMA_WRITE",
                              "RDMA_WRITE_WITH_IMM",
                              "RDMA_READ",
                              "ATOMIC_FETCH_AND_ADD",
                              "ATOMIC_CMP_AND_SWP",
                              "ATOMIC_WRITE",
                              "FLUSH",
                              "fast path",
                              "piggybacked ACK",
                              "replaced ACK"};

[[noreturn]] void fail(const std::string& why) {
  std::cerr << why << '\n';
  ::_exit(1);
}

/// Ends the process, with 0 if all is well. `seed` tells how far it got.
[[noreturn]] void run_seeds(volatile std::uint64_t& seed) {
  constexpr unsigned seconds_for_a_seed = 60;
  const auto only = number_in("VERBSMITH_SIMULATION_SEED");
  const std::uint64_t count = only ? 1 : number_in("VERBSMITH_SIMULATION_SEEDS").value_or(default_seeds);
  Tally tally;
  for (std::uint64_t done = 0; done != count; ++done) {
    seed = only.value_or(1 + done);
    ::alarm(seconds_for_a_seed);
    if (const std::string violation = violation_of(seed, tally); !violation.empty())
      fail("broken: " + violation);
  }
  // Some are too rare to expect in a shorter run.
  for (const char* kind : coverage) {
    if (count >= default_seeds && tally[kind] == 0) fail(std::string("no run had any ") + kind);
  }
  std::exit(0);  // NOLINT(concurrency-mt-unsafe): there is one thread, and LeakSanitizer checks at exit
}

// In a child process, so that a crash or a hang has its seed printed too.
TEST(Simulation, KeepsEveryInvariant) {
  void* shared =
      ::mmap(nullptr, sizeof(std::uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(shared, MAP_FAILED);
  volatile std::uint64_t& seed = *static_cast<std::uint64_t*>(shared);
  EXPECT_EXIT(run_seeds(seed), testing::ExitedWithCode(0), "")
      << "replay it with VERBSMITH_SIMULATION_SEED=" << std::to_string(seed);
}

TEST(Simulation, ReplaysASeedExactly) {
  Tally tally;
  for (std::uint64_t seed = 1; seed <= 100; ++seed) {
    const std::uint64_t trace = simulate(seed, FastPaths::yes, tally);
    EXPECT_NE(simulate(seed + 1, FastPaths::yes, tally), trace);
    EXPECT_EQ(simulate(seed, FastPaths::yes, tally), trace);
  }
}

}  // namespace
}  // namespace verbsmith::simulation
