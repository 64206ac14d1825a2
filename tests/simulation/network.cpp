#include "simulation/network.hpp"

#include <cstring>

#include "soft/engine/context.hpp"

namespace verbsmith::simulation {
namespace {

using soft::Header;

void count_kind(World& world, const Header& header) {
  if (header.has(Header::single_copy)) world.count("single-copy transfer");
  if (header.psn == 0) world.count("PSN 0");
  if (header.type != soft::PacketType::acknowledge) return;
  const soft::Syndrome syndrome{header.key};
  if (syndrome == soft::Syndrome::rnr_nak) world.count("RNR NAK");
  if (syndrome == soft::Syndrome::sequence_error) world.count("sequence NAK");
  if (syndrome == soft::Syndrome::resend) world.count("revoked payload");
}

}  // namespace

Host& Network::add_host(soft::Engine::FastPaths fast_paths) {
  return hosts.emplace_back(*this, static_cast<std::uint32_t>(hosts.size() + 1), fast_paths);
}

Host* Network::host_at(std::uint32_t slot) { return slot - 1 < hosts.size() ? &hosts[slot - 1] : nullptr; }

void Network::partition(const Host& one, const Host& other, Time duration) {
  partitions_[{&one, &other}] = partitions_[{&other, &one}] = world.now() + duration;
  world.count("partition");
}

Time Network::end_of_partition(const Host& one, const Host& other) const {
  const auto found = partitions_.find({&one, &other});
  return found == partitions_.end() ? world.now() : std::max(found->second, world.now());
}

SimulatedPath::Flight::Flight(const Header& of, const std::byte* payload, std::uint32_t region)
    : header(of), bytes(payload), key(region) {
  if (header.has(Header::single_copy)) return;
  own_copy.assign(payload, payload + header.length);
  bytes = own_copy.data();
}

bool SimulatedPath::Flight::copy(std::byte* to, soft::Bytes from) noexcept {
  has_failed = is_revoked;
  if (!has_failed) std::memcpy(to, from.data(), from.size());
  return !has_failed;
}

soft::Path* SimulatedPath::admit(soft::Sender& sender, const Header& /*header*/) noexcept {
  if (in_flight_.size() < from_.network.conditions.window) return this;
  sender.transmit_hook.unlink();
  waiting_.push_back(sender.transmit_hook);
  from_.world.count("full path");
  return nullptr;
}

void SimulatedPath::commit(const Header& header, const std::byte* payload) noexcept {
  send(header, payload, 0);
}

void SimulatedPath::acknowledge(const Header& ack, bool is_awaited) noexcept {
  if (!from_.network.conditions.delays_acks) return send(ack, nullptr, 0);
  if (delayed_ack_ && delayed_ack_->destination != ack.destination) send_delayed_ack();
  if (delayed_ack_) from_.world.count("replaced ACK");
  delayed_ack_ = ack;
  from_.world.after(is_awaited ? 10 * microsecond : millisecond, [this] { send_delayed_ack(); });
}

void SimulatedPath::send_delayed_ack() {
  if (const auto ack = std::exchange(delayed_ack_, std::nullopt)) send(*ack, nullptr, 0);
}

void SimulatedPath::send_fast(soft::Requester& requester) noexcept {
  is_on_fast_path_ = true;
  Path::send_fast(requester);
  is_on_fast_path_ = false;
}

std::uint32_t SimulatedPath::single_copy_size(const Header& /*next*/, std::uint32_t available,
                                              std::uint32_t rest) noexcept {
  // A real path changes its mind with the load, so a retry may cut the message differently.
  if (from_.world.random.percent(prefers_single_copy_ ? 10 : 40))
    prefers_single_copy_ = !prefers_single_copy_;
  return from_.network.conditions.has_single_copy && prefers_single_copy_
             ? soft::usual_single_copy_size(available, rest)
             : 0;
}

void SimulatedPath::commit_single_copy(const Header& header, const std::byte* payload,
                                       std::uint32_t key) noexcept {
  send(header, payload, key);
}

void SimulatedPath::revoke(std::uint32_t requester, std::uint32_t key) {
  for (Flight& flight : in_flight_) {
    const Header& header = flight.header;
    flight.is_revoked |= flight.key == key ||
                         (soft::is_request(header.type) ? header.source : header.destination) == requester;
  }
}

// A dead host's senders are never called again, and a fault rule's delay line outlives its QPs.
bool SimulatedPath::is_idle() const { return in_flight_.empty() && (waiting_.empty() || from_.is_dead()); }

bool SimulatedPath::befalls(unsigned percent, const char* mishap) {
  unsigned& left = from_.network.conditions.mishaps;
  if (left == 0 || !from_.world.random.percent(percent)) return false;
  --left;
  from_.world.count(mishap);
  return true;
}

void SimulatedPath::send(const Header& header, const std::byte* payload, std::uint32_t key) {
  World& world = from_.world;
  const Conditions& conditions = from_.network.conditions;
  if (delayed_ack_ && delayed_ack_->destination == header.destination) {
    world.count("piggybacked ACK");
    send_delayed_ack();
  }
  if (is_on_fast_path_) world.count("fast path");
  world.record({static_cast<std::uint64_t>(header.type), header.flags, header.destination, header.psn,
                header.length, header.offset, header.total, header.immediate, header.key});
  count_kind(world, header);
  for (int copies = befalls(conditions.duplication, "duplicate") ? 2 : 1; copies != 0; --copies) {
    const bool is_lost = befalls(conditions.loss, "loss");
    const Time extra =
        befalls(conditions.reordering, "reordering") ? world.random.below(conditions.longest_reordering) : 0;
    const auto flight = in_flight_.emplace(in_flight_.end(), header, payload, key);
    world.after(conditions.latency + extra, [this, flight, is_lost] { land(flight, is_lost); });
  }
}

void SimulatedPath::land(std::list<Flight>::iterator flight, bool is_lost) {
  const bool is_cut = from_.network.end_of_partition(from_, to_) > from_.world.now();
  if (!is_lost && !is_cut && !to_.is_dead()) {
    flight->is_revoked |= from_.is_dead();
    const Header& header = flight->header;
    to_.engine.receive(
        {header, {flight->bytes, header.length}, header.has(Header::single_copy) ? &*flight : nullptr, true});
    to_.finish_call();
  }
  in_flight_.erase(flight);
  if (waiting_.empty() || from_.is_dead()) return;
  while (soft::Sender* sender = waiting_.pop_front()) from_.engine.scheduler().queue_transmit(*sender);
  from_.finish_call();
}

Host::Host(Network& on, std::uint32_t own_slot, soft::Engine::FastPaths fast_paths)
    : network(on), world(on.world), slot(own_slot), engine(*this, *this, fast_paths), local_(engine) {
  static const soft::DeviceProfile profile = soft::default_profile();
  engine.set_slot(slot);
  paths_[slot] = &local_;
  context = std::make_shared<soft::Context>(engine.add_device(profile, {}));
}

void Host::after(Time delay, std::function<void()> call) {
  world.after(delay, [this, call = std::move(call)] {
    if (is_dead_) return;
    call();
    finish_call();
  });
}

void Host::finish_call() {
  engine.scheduler().settle();
  for (const auto& poll : pollers) poll();
}

void Host::die() {
  is_dead_ = true;
  world.count("death");
  for (const auto& call : on_death) call();
}

void Host::add_fault_rules(std::string_view rules, std::uint64_t seed) {
  faults_ = std::make_unique<soft::FaultLayer>(engine, engine.router());
  faults_->add(soft::parse_fault_rules(rules), seed);
  world.count("fault rules");
}

bool Host::start_ticking() noexcept {
  set_timer(millisecond);
  return true;
}

void Host::set_timer(Time delay) {
  after(delay, [this, serial = ++timer_serial_] { tick(serial); });
}

void Host::tick(std::uint64_t serial) {
  if (serial != timer_serial_) return;
  engine.scheduler().end_tick();
  const auto deadline = engine.run_timers();
  if (engine.scheduler().is_ticking()) {
    set_timer(millisecond);
  } else if (deadline) {
    set_timer(std::max(*deadline - now(), millisecond));
  }
}

soft::Path& Host::find_path(std::uint32_t number, bool /*may_connect*/) noexcept {
  Host* peer = network.host_at(soft::slot_of(number));
  if (peer == nullptr) return nowhere_;
  return *(paths_[peer->slot] = &remote_.emplace_back(*this, *peer));
}

void Host::revoke_single_copies(std::uint32_t key) noexcept {
  for (SimulatedPath& path : remote_) path.revoke(0, key);
}

void Host::check_nothing_is_left() {
  using enum soft::Device::Resource;
  for (const auto resource : {pd, mr, cq, qp, srq}) {
    require(context->device().in_use(resource) == 0, "destroying gives each resource back");
  }
  require(engine.qps().count() == 0, "destroying gives each QP number back");
  require(is_dead_ || !engine.has_timers(), "no timer outlives the traffic");
  require(std::ranges::all_of(remote_, &SimulatedPath::is_idle), "no sender is left waiting");
}

}  // namespace verbsmith::simulation
