#include "soft/fabric/faults/fault_layer.hpp"

#include "soft/wire/gid.hpp"

#include "soft/engine/queue_pair.hpp"
#include "soft/fabric/faults/failable_calls.hpp"

namespace verbsmith::soft {
namespace {

using FaultKind = FaultRule::Kind;

unsigned bit_of(const rules::Opcode& opcode) noexcept { return 1U << static_cast<unsigned>(opcode.kind); }

unsigned bit_of(const Header& header) noexcept {
  return is_request(header.type) ? bit_of(request_info(header.type)) : FaultRule::ack_or_response;
}

std::uint32_t fragments_in(std::uint32_t size) noexcept { return (size + max_fragment - 1) / max_fragment; }

}  // namespace

Path* FaultyPath::admit(Sender& sender, const Header& header) noexcept {
  DelayLine& line = layer->delay_line();
  if (!line.holds_packets_for(hop_to(header.destination))) return ForwardingPath::admit(sender, header);
  return line.admit(sender, hop_to(header.destination)) ? this : nullptr;
}

std::byte* FaultyPath::reserve(const Header& header) noexcept {
  return layer->delay_line().holds_packets_for(hop_to(header.destination)) ? nullptr
                                                                           : inner().reserve(header);
}

void FaultyPath::apply_rules(const Header& header, const std::byte* payload, auto send) noexcept {
  const FaultLayer::Fate fate = layer->judge(header, hop_to(header.destination));
  if (fate.is_dropped) return;
  DelayLine& line = layer->delay_line();
  if (fate.delay != 0 || line.holds_packets_for(hop_to(header.destination))) {
    line.hold(hop_to(header.destination), header, payload, fate.delay);
    if (fate.is_duplicated) line.hold(hop_to(header.destination), header, payload, 0);
  } else {
    send();
    if (fate.is_duplicated) inner().post(header, payload);
  }
}

void FaultyPath::commit(const Header& header, const std::byte* payload) noexcept {
  apply_rules(header, payload, [&] { inner().commit(header, payload); });
}

void FaultyPath::post(const Header& header, const std::byte* payload) noexcept {
  apply_rules(header, payload, [&] { inner().post(header, payload); });
}

void FaultyPath::acknowledge(const Header& ack, bool is_awaited) noexcept {
  apply_rules(ack, nullptr, [&] { inner().acknowledge(ack, is_awaited); });
}

// Rules count each `max_fragment` of a message, however it travels. So a single-copy transfer ends before the
// fragment that a rule will strike, and that one goes as a packet of its own.
std::uint32_t FaultyPath::single_copy_size(const Header& next, std::uint32_t available,
                                           std::uint32_t rest) noexcept {
  const std::uint32_t size = layer->delay_line().holds_packets_for(hop_to(next.destination))
                                 ? 0
                                 : inner().single_copy_size(next, available, rest);
  const std::uint32_t unharmed = std::min(
      size, layer->packets_before_strike(next, hop_to(next.destination), fragments_in(size)) * max_fragment);
  return unharmed >= min_single_copy ? unharmed : 0;
}

void FaultyPath::commit_single_copy(const Header& header, const std::byte* payload,
                                    std::uint32_t key) noexcept {
  for (std::uint32_t fragment = fragments_in(header.length); fragment != 0; --fragment)
    layer->judge(header, hop_to(header.destination));
  inner().commit_single_copy(header, payload, key);
}

bool FaultyPath::is_peer_behind(std::uint32_t destination, std::uint32_t position,
                                bool awaits_responses) const noexcept {
  if (layer->is_cut_off_from(hop_to(destination))) return false;
  return layer->delay_line().awaits_receiver(hop_to(destination)) ||
         inner().is_peer_behind(destination, position, awaits_responses);
}

const FaultRule* FaultLayer::striking(FaultKind kind, auto counts) noexcept {
  const FaultRule* first = nullptr;
  for (ActiveRule& active : rules_) {
    if (active.rule().kind == kind && counts(active) && active.strikes() && first == nullptr)
      first = &active.rule();
  }
  return first;
}

// The layer stays while it holds packets, which others must not overtake.
void FaultLayer::update_engine() noexcept {
  const bool is_active = !rules_.empty() || delay_line_.holds_packets();
  engine_.set_router(is_active ? *this : inner());
  engine_.set_faults(is_active ? static_cast<FaultInjector*>(this) : nullptr);
}

void FaultLayer::wrap(Router& inner) noexcept {
  set_inner(inner);
  update_engine();
}

void FaultLayer::check_target(const FaultRule& rule) const {
  std::string known;
  bool found = rule.device.empty();
  for (const Device& device : engine_.devices()) {
    known += support::format(" {}", device.name());
    if (rule.device != device.name()) continue;
    found = true;
    if (rule.port != 0) device.port(rule.port);
  }
  if (!found) refuse(ENODEV, "a fault rule names the device '{}'; the devices are:{}", rule.device, known);
  const auto has_port = [&](const Device& device) { return rule.port <= device.ports().size(); };
  if (std::ranges::none_of(engine_.devices(), has_port))
    refuse(EINVAL, "a fault rule names port {}, which no device has", rule.port);
}

std::uint64_t FaultLayer::add(const std::vector<FaultRule>& rules, std::uint64_t seed) {
  for (const auto& rule : rules) check_target(rule);
  // What has arrived came before the rules.
  engine_.fabric().catch_up();
  const auto group = ++last_group_;
  std::list<ActiveRule> added;
  for (const auto& rule : rules) {
    added.emplace_back(engine_, on_partition_, rule, group,
                       ActiveRule::mix(ActiveRule::mix(seed) + added.size()));
  }
  for (ActiveRule& active : added) active.start();
  rules_.splice(rules_.end(), added);
  update_engine();
  return group;
}

void FaultLayer::remove(std::uint64_t id) noexcept {
  remove_if([id](const ActiveRule& active) { return active.group() == id; });
}

std::size_t FaultLayer::remove_if(const std::function<bool(const ActiveRule&)>& matches) noexcept {
  engine_.fabric().catch_up();
  const std::size_t count = rules_.remove_if(std::cref(matches));
  update_engine();
  return count;
}

bool FaultLayer::is_cut_off_from(std::uint32_t number) const noexcept {
  return std::ranges::any_of(rules_, [&](const ActiveRule& active) {
    return active.is_partitioning() && engine_.fabric().is_at(*active.rule().peer, number);
  });
}

bool FaultLayer::cuts_off(const ibv_gid& address) const noexcept {
  return std::ranges::any_of(rules_, [&](const ActiveRule& active) {
    return active.is_partitioning() && same_gid(*active.rule().peer, address);
  });
}

// An ACK that rides on another packet does not say who sent it.
bool FaultLayer::is_cut_off(const Qp& qp, const Header& header) noexcept {
  return is_cut_off_from(is_request(header.type) ? header.source : qp.next_hop());
}

const Qp* FaultLayer::sender_of(const Header& header, std::uint32_t hop) const noexcept {
  const Qp* qp = engine_.find_qp(header.source);
  return qp == nullptr || qp->port().is_down() || is_cut_off_from(hop) ? nullptr : qp;
}

std::uint64_t FaultLayer::hits(std::uint64_t id) const noexcept {
  std::uint64_t hits = 0;
  for (const ActiveRule& active : rules_) hits += active.group() == id ? active.hits() : 0;
  return hits;
}

void FaultLayer::check_call(const Device* device, std::string_view name) {
  const std::string_view plain_name = plain_form_of(name);
  const auto counts = [&](const ActiveRule& active) {
    return active.rule().verb == plain_name &&
           (device == nullptr ? active.rule().device.empty() : active.concerns(*device));
  };
  if (const FaultRule* rule = striking(FaultKind::verb, counts))
    refuse(rule->error, "a fault rule made {} fail", name);
}

FaultLayer::Fate FaultLayer::judge(const Header& header, std::uint32_t hop) noexcept {
  const Qp* qp = sender_of(header, hop);
  if (qp == nullptr) return {.is_dropped = true};
  if (header.destination == no_qp && is_connectionless(header.service)) return {};
  const auto counts = [&](const ActiveRule& active) { return active.concerns(*qp, bit_of(header), hop); };
  Fate fate{.is_dropped = striking(FaultKind::drop, counts) != nullptr,
            .is_duplicated = striking(FaultKind::duplicate, counts) != nullptr};
  if (const FaultRule* rule = striking(FaultKind::delay, counts))
    fate.delay = rule->ms.value_or(0) * millisecond;
  return fate;
}

std::uint32_t FaultLayer::packets_before_strike(const Header& header, std::uint32_t hop,
                                                std::uint32_t limit) const noexcept {
  const Qp* qp = sender_of(header, hop);
  if (qp == nullptr) return 0;
  for (const ActiveRule& active : rules_) {
    const FaultKind kind = active.rule().kind;
    const bool acts_on_packets =
        kind == FaultKind::drop || kind == FaultKind::duplicate || kind == FaultKind::delay;
    if (acts_on_packets && active.concerns(*qp, bit_of(header), hop))
      limit = active.occasions_before_strike(limit);
  }
  return limit;
}

void FaultLayer::on_post(const Qp& qp, SendRequest& request) noexcept {
  const std::uint32_t peer = qp.type() == IBV_QPT_UD ? request.remote_number : qp.next_hop();
  const auto counts = [&](const ActiveRule& active) {
    return active.concerns(qp, bit_of(request.info()), peer);
  };
  if (const FaultRule* rule = striking(FaultKind::fail, counts)) {
    request.status = rule->status;
    request.has_injected_status = true;
  }
  for (ActiveRule& active : rules_) {
    if (active.rule().is_outage() && active.rule().nth && counts(active) && active.strikes())
      active.begin_outage();
  }
}

bool FaultLayer::forces_rnr_nak(const Qp& qp) noexcept {
  return striking(FaultKind::rnr, [&](const ActiveRule& active) {
           return active.concerns(qp, ~0U, qp.next_hop());
         }) != nullptr;
}

void FaultLayer::after_fork() noexcept {
  delay_line_.clear();
  for (ActiveRule& active : rules_) active.restart_timer();
  update_engine();
}

}  // namespace verbsmith::soft
