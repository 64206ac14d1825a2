#include "soft/fault/faults.hpp"

#include <charconv>
#include <list>

#include "soft/fault/delay_line.hpp"
#include "soft/fault/outage.hpp"
#include "soft/fault/rule.hpp"
#include "soft/soft.hpp"
#include "support/environment.hpp"

namespace verbsmith::soft {
namespace {

using Kind = FaultRule::Kind;

unsigned bit_of(Operation operation) {
  switch (operation) {
    case Operation::send: return FaultRule::send;
    case Operation::write:
    case Operation::atomic_write: return FaultRule::write;
    case Operation::read: return FaultRule::read;
    case Operation::compare_swap:
    case Operation::fetch_add: return FaultRule::atomic;
    default: return FaultRule::answer;
  }
}

unsigned bit_of(const SendRequest& request) {
  if (request.is_local()) return FaultRule::local;
  return bit_of(request.operation());
}

// SplitMix64's finaliser: the n-th draw depends on nothing but the seed and n.
std::uint64_t mix(std::uint64_t value) {
  value += 0x9e3779b97f4a7c15;
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

const Qp* find_qp(std::uint32_t number) {
  return static_cast<const Qp*>(Node::get().endpoints().find(number));
}

/// A rule in force.
class Fault final : private Timer, private ForkAware {
 public:
  Fault(FaultRule wanted, std::uint64_t group, std::uint64_t seed)
      : rule(std::move(wanted)), group(group), seed_(seed) {}
  ~Fault() override { end_outage(); }

  void start() noexcept {
    if (!rule.is_outage() || rule.nth) return;
    if (!rule.after_ms) return begin_outage();
    start_timer(*rule.after_ms);
  }

  [[nodiscard]] bool concerns(const Device& device) const {
    return rule.device.empty() || rule.device == device.name;
  }
  [[nodiscard]] bool concerns(const Qp& qp, unsigned operation) const {
    return (rule.operations & operation) != 0 && rule.qp_number.value_or(qp.number()) == qp.number() &&
           concerns(qp.owner->device);
  }

  /// Counts an occasion, and says whether to strike on it.
  bool strikes() noexcept {
    ++occasions_;
    if (rule.nth && (occasions_ < *rule.nth || occasions_ - *rule.nth >= rule.count)) return false;
    if (rule.rate && static_cast<double>(mix(seed_ + occasions_) >> 11) >= *rule.rate * 0x1p53) return false;
    ++hits;
    return true;
  }

  void begin_outage() noexcept {
    in_outage_ = true;
    hits = 1;
    each_target(take_port_down, remove_device);
    if (rule.ms) start_timer(*rule.ms);
  }

  const FaultRule rule;
  const std::uint64_t group;
  std::uint64_t hits = 0;

 private:
  void end_outage() noexcept {
    if (std::exchange(in_outage_, false)) each_target(bring_port_up, restore_device);
  }

  void each_target(void (*on_port)(Device&, std::uint8_t), void (*on_device)(Device&)) const {
    for (Device& device : devices()) {
      if (!concerns(device)) continue;
      if (rule.kind == Kind::remove_device) on_device(device);
      for (std::uint8_t port = 1; rule.kind == Kind::port_down && port <= device.ports.size(); ++port) {
        if (rule.port == 0 || rule.port == port) on_port(device, port);
      }
    }
  }

  void start_timer(std::uint32_t ms) noexcept {
    deadline_ = read_clock() + ms * millisecond;
    Node::get().start_timer(*this);
    Node::get().repair_after_fork(*this);
  }

  std::optional<Time> on_tick(Time now) noexcept override {
    if (now < *deadline_) return deadline_;
    deadline_.reset();
    in_outage_ ? end_outage() : begin_outage();
    return deadline_;
  }

  void after_fork() noexcept override {
    if (deadline_) Node::get().start_timer(*this);
  }

  std::uint64_t seed_;
  std::uint64_t occasions_ = 0;
  bool in_outage_ = false;
  std::optional<Time> deadline_;
};

class Faults final : public Disturbance {
 public:
  /// Needs the node's lock.
  static Faults& get() {
    static Faults& instance = *new Faults;
    return instance;
  }

  /// Every rule counts its occasions, whichever strikes. Returns the first that does.
  template <typename Counts>
  const Fault* striking(Kind kind, Counts counts) noexcept {
    const Fault* first = nullptr;
    for (Fault& fault : all) {
      if (fault.rule.kind == kind && counts(fault) && fault.strikes() && first == nullptr) first = &fault;
    }
    return first;
  }

  /// Stands aside once no rule is in force, and no packet that it holds could be overtaken.
  void step_aside_if_done() noexcept {
    if (all.empty() && !holds_packets()) Node::get().set_disturbance(nullptr);
  }

  bool admit(Endpoint& sender, std::uint32_t destination) noexcept override {
    return delay_line_.admit(sender, destination);
  }
  [[nodiscard]] bool awaits_receiver(std::uint32_t destination) const noexcept override {
    return delay_line_.awaits_receiver(destination);
  }
  [[nodiscard]] bool holds_packets() const noexcept override { return delay_line_.holds_packets(); }

  void send(const Packet& packet) noexcept override {
    const Qp* qp = find_qp(packet.header.source);
    if (qp == nullptr || qp->port().outages != 0) return;
    const auto counts = [&](const Fault& fault) {
      return fault.concerns(*qp, bit_of(packet.header.operation));
    };
    const bool dropped = striking(Kind::drop, counts) != nullptr;
    const bool duplicated = striking(Kind::duplicate, counts) != nullptr;
    const Fault* delayed = striking(Kind::delay, counts);
    if (dropped) return;
    delay_line_.send(packet, delayed != nullptr ? *delayed->rule.ms * millisecond : 0);
    if (duplicated) delay_line_.send(packet, 0);
  }

  bool lets_in(const Header& header) noexcept override {
    const Qp* qp = find_qp(header.destination);
    return qp == nullptr || qp->port().outages == 0;
  }

  bool forces_not_ready(const Header& header) noexcept override {
    const Qp& qp = *find_qp(header.destination);
    return striking(Kind::rnr, [&](const Fault& fault) { return fault.concerns(qp, ~0U); }) != nullptr;
  }

  std::list<Fault> all;
  std::uint64_t last_group = 0;

 private:
  DelayLine delay_line_{[this] { step_aside_if_done(); }};
};

/// A call that has no device counts only for the rules that name none.
void strike_verb(const Device* device, std::string_view name) {
  const auto counts = [&](const Fault& fault) {
    return fault.rule.verb == name &&
           (device == nullptr ? fault.rule.device.empty() : fault.concerns(*device));
  };
  if (const Fault* fault = Faults::get().striking(Kind::verb, counts)) {
    refuse(fault->rule.error, "a fault rule made {} fail", name);
  }
}

void check_target(const FaultRule& rule) {
  std::string known;
  bool found = rule.device.empty();
  for (Device& device : devices()) {
    known += support::format(" {}", device.profile.name);
    if (rule.device != device.name) continue;
    found = true;
    if (rule.port != 0) device.port(rule.port);
  }
  if (!found) refuse(ENODEV, "a fault rule names the device '{}'; the devices are:{}", rule.device, known);
  const auto has_port = [&](const Device& device) { return rule.port <= device.ports.size(); };
  if (std::ranges::none_of(devices(), has_port))
    refuse(EINVAL, "a fault rule names port {}, which no device has", rule.port);
}

std::uint64_t put_in_force(std::string_view text, std::uint64_t seed) {
  const auto rules = parse_fault_rules(text);
  for (const auto& rule : rules) check_target(rule);
  const ControlTurn turn;
  turn.node.join();  // for the timers
  turn.node.catch_up();
  Faults& faults = Faults::get();
  const auto group = ++faults.last_group;
  std::list<Fault> added;
  for (const auto& rule : rules) added.emplace_back(rule, group, mix(mix(seed) + added.size()));
  if (added.empty()) return group;
  detail::faults_were_used = true;
  turn.node.set_disturbance(&faults);
  for (Fault& fault : added) fault.start();
  faults.all.splice(faults.all.end(), added);
  return group;
}

}  // namespace

void start_faults_from_environment() {
  const std::string_view rules = support::setting("VERBSMITH_FAULTS");
  if (rules.empty()) return;
  const std::string_view text = support::setting("VERBSMITH_FAULT_SEED", "0");
  std::uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (error != std::errc{} || end != text.data() + text.size()) {
    refuse(EINVAL, "the fault seed must be a whole number of up to 64 bits, not '{}'", text);
  }
  put_in_force(rules, seed);
}

int add_faults(std::string_view rules, std::uint64_t seed, std::uint64_t& id) noexcept {
  return errno_result([&] { id = put_in_force(rules, seed); });
}

std::uint64_t count_fault_hits(std::uint64_t id) noexcept {
  const Turn turn;
  std::uint64_t hits = 0;
  for (const Fault& fault : Faults::get().all) hits += fault.group == id ? fault.hits : 0;
  return hits;
}

void remove_faults(std::uint64_t id) noexcept {
  const Uninterrupted uninterrupted;
  const Turn turn;
  if (turn.is_nested) return;
  turn.node.catch_up();
  Faults::get().all.remove_if([id](const Fault& fault) { return fault.group == id; });
  Faults::get().step_aside_if_done();
}

void check_verb(ibv_context* context, std::string_view name, bool needs_device) {
  refuse_if_interrupted();
  const Turn turn;
  const Context* owner = context == nullptr ? nullptr : &Context::of(context);
  if (needs_device && owner != nullptr && owner->handles->is_dead) {
    refuse(EIO, "{} has been removed", owner->device.profile.name);
  }
  strike_verb(owner == nullptr ? nullptr : &owner->device, name);
}

void check_opening(const Device& device) {
  const Turn turn;
  if (device.removals != 0) refuse(ENODEV, "{} has been removed", device.profile.name);
  strike_verb(&device, "ibv_open_device");
}

void detail::judge_request(const Qp& qp, SendRequest& request) noexcept {
  const auto counts = [&](const Fault& fault) { return fault.concerns(qp, bit_of(request)); };
  if (const Fault* fault = Faults::get().striking(Kind::fail, counts)) {
    request.status = fault->rule.status;
    request.is_rehearsal = true;
  }
  for (Fault& fault : Faults::get().all) {
    if (fault.rule.is_outage() && fault.rule.nth && counts(fault) && fault.strikes()) fault.begin_outage();
  }
}

}  // namespace verbsmith::soft
