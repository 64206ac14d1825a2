// Hosts, each with an engine, on a network that loses, repeats, delays and reorders their packets.
#pragma once

#include <deque>
#include <list>

#include "simulation/world.hpp"
#include "soft/fabric/faults/fault_layer.hpp"
#include "soft/fabric/local_path.hpp"

namespace verbsmith::simulation {

class Host;

struct Conditions {
  // In percent of the packets.
  unsigned loss = 0;
  unsigned duplication = 0;
  unsigned reordering = 0;

  /// How many packets in all may meet one of those.
  unsigned mishaps = ~0U;
  Time latency = 5 * microsecond;
  Time longest_reordering = 200 * microsecond;
  /// The packets that a path holds before its senders must wait.
  unsigned window = 1000;
  bool has_single_copy = false;
  /// An ACK then waits for a packet to piggyback it, as on a link in shared memory.
  bool delays_acks = false;
};

class Network {
 public:
  Network(World& world, const Conditions& conditions) : world(world), conditions(conditions) {}

  Host& add_host(soft::Engine::FastPaths fast_paths);
  /// Null for a slot that no host has.
  Host* host_at(std::uint32_t slot);

  /// Nothing passes between the two for that long.
  void partition(const Host& one, const Host& other, Time duration);
  /// When packets will pass again, which may be now.
  [[nodiscard]] Time end_of_partition(const Host& one, const Host& other) const;

  World& world;
  Conditions conditions;
  std::deque<Host> hosts;

 private:
  std::map<std::pair<const Host*, const Host*>, Time> partitions_;
};

/// From one host to another.
class SimulatedPath final : public soft::Path {
 public:
  SimulatedPath(Host& from, Host& to) : from_(from), to_(to) {}

  Path* admit(soft::Sender& sender, const soft::Header& header) noexcept override;
  void commit(const soft::Header& header, const std::byte* payload) noexcept override;
  void acknowledge(const soft::Header& ack, bool is_awaited) noexcept override;
  void send_fast(soft::Requester& requester) noexcept override;
  std::uint32_t single_copy_size(const soft::Header& next, std::uint32_t available,
                                 std::uint32_t rest) noexcept override;
  void commit_single_copy(const soft::Header& header, const std::byte* payload,
                          std::uint32_t key) noexcept override;
  void revoke_single_copies(std::uint32_t requester) noexcept override { revoke(requester, 0); }

  void revoke(std::uint32_t requester, std::uint32_t key);
  [[nodiscard]] bool is_idle() const;

 private:
  struct Flight final : soft::RemotePayload {
    Flight(const soft::Header& of, const std::byte* payload, std::uint32_t region);

    bool copy(std::byte* to, soft::Bytes from) noexcept override;
    [[nodiscard]] bool is_lost() const noexcept override { return has_failed; }

    soft::Header header;
    std::vector<std::byte> own_copy;
    const std::byte* bytes;
    std::uint32_t key;
    bool is_revoked = false;
    bool has_failed = false;
  };

  void send(const soft::Header& header, const std::byte* payload, std::uint32_t key);
  void send_delayed_ack();
  bool befalls(unsigned percent, const char* mishap);
  void land(std::list<Flight>::iterator flight, bool is_lost);

  Host& from_;
  Host& to_;
  std::list<Flight> in_flight_;
  soft::List<soft::Sender> waiting_;
  std::optional<soft::Header> delayed_ack_;
  bool prefers_single_copy_ = false;
  bool is_on_fast_path_ = false;
};

class Host final : private soft::Fabric, private soft::Clock {
 public:
  Host(Network& network, std::uint32_t slot, soft::Engine::FastPaths fast_paths);

  /// Runs `call` after `delay` as the application would, unless the host has died by then.
  void after(Time delay, std::function<void()> call);
  /// Ends a call into the engine.
  void finish_call();
  /// It does nothing more, and its memory can no longer be read.
  void die();
  [[nodiscard]] bool is_dead() const { return is_dead_; }

  void add_fault_rules(std::string_view rules, std::uint64_t seed);

  /// Once all of its objects are destroyed.
  void check_nothing_is_left();

  Network& network;
  World& world;
  const std::uint32_t slot;
  soft::Engine engine;
  std::shared_ptr<soft::Context> context;
  /// Called after anything has happened on this host.
  std::vector<std::function<void()>> pollers;
  std::vector<std::function<void()>> on_death;

 private:
  void tick(std::uint64_t serial);
  void set_timer(Time delay);

  [[nodiscard]] Time now() const noexcept override { return world.now(); }
  bool start_ticking() noexcept override;

  soft::Path& find_path(std::uint32_t number, bool may_connect) noexcept override;
  bool connect(std::uint32_t number) override {
    return soft::slot_of(number) != slot && is_connected(number);
  }
  [[nodiscard]] bool is_connected(std::uint32_t number) const noexcept override {
    return network.host_at(soft::slot_of(number)) != nullptr;
  }
  [[nodiscard]] bool reaches(const ibv_gid& /*address*/) const override { return true; }
  void revoke_single_copies(std::uint32_t key) noexcept override;
  // Packets arrive as events, and the traffic has no multicast.
  void catch_up() noexcept override {}
  void update_subscriptions() noexcept override {}
  void announce(const soft::Subscriptions::Entry& /*entry*/) noexcept override {}
  void withdraw(std::uint32_t /*id*/) noexcept override {}

  soft::LocalPath local_;
  soft::DroppingPath nowhere_;
  std::list<SimulatedPath> remote_;
  std::unique_ptr<soft::FaultLayer> faults_;
  std::uint64_t timer_serial_ = 0;
  bool is_dead_ = false;
};

}  // namespace verbsmith::simulation
