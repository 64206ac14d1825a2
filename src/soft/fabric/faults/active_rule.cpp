#include "soft/fabric/faults/active_rule.hpp"

#include "soft/engine/queue_pair.hpp"

namespace verbsmith::soft {

std::uint64_t ActiveRule::mix(std::uint64_t value) noexcept {
  value += 0x9e3779b97f4a7c15;
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

void ActiveRule::start() noexcept {
  if (!rule_.is_outage() || rule_.nth) return;
  rule_.after_ms ? start_timer(*rule_.after_ms) : begin_outage();
}

bool ActiveRule::concerns(const Qp& qp, unsigned operations, std::uint32_t peer) const {
  return (rule_.operations & operations) != 0 && rule_.qp_number.value_or(qp.number()) == qp.number() &&
         concerns(qp.device()) && (!rule_.peer || engine_.fabric().is_at(*rule_.peer, peer));
}

// A draw depends on nothing but the seed and the occasion, so it can be looked at in advance.
bool ActiveRule::strikes_on(std::uint64_t occasion) const noexcept {
  if (rule_.nth && (occasion < *rule_.nth || occasion - *rule_.nth >= rule_.count)) return false;
  return !rule_.rate || static_cast<double>(mix(seed_ + occasion) >> 11) < *rule_.rate * 0x1p53;
}

bool ActiveRule::strikes() noexcept {
  if (!strikes_on(++occasions_)) return false;
  ++hits_;
  return true;
}

std::uint32_t ActiveRule::occasions_before_strike(std::uint32_t limit) const noexcept {
  std::uint32_t count = 0;
  while (count < limit && !strikes_on(occasions_ + count + 1)) ++count;
  return count;
}

void ActiveRule::begin_outage() noexcept {
  in_outage_ = true;
  hits_ = 1;
  for_each_target(&Device::take_port_down, &Device::remove);
  if (rule_.ms) start_timer(*rule_.ms);
}

void ActiveRule::end_outage() noexcept {
  if (std::exchange(in_outage_, false)) for_each_target(&Device::bring_port_up, &Device::restore);
}

void ActiveRule::for_each_target(void (Device::*on_port)(std::uint8_t) noexcept,
                                 void (Device::*on_device)() noexcept) const {
  using Kind = FaultRule::Kind;
  if (rule_.kind == Kind::partition && on_partition_) on_partition_();
  for (Device& device : engine_.devices()) {
    if (!concerns(device)) continue;
    if (rule_.kind == Kind::remove_device) (device.*on_device)();
    for (std::uint8_t port = 1; rule_.kind == Kind::port_down && port <= device.ports().size(); ++port) {
      if (rule_.port == 0 || rule_.port == port) (device.*on_port)(port);
    }
  }
}

void ActiveRule::start_timer(std::uint32_t ms) noexcept {
  deadline_ = engine_.now() + ms * millisecond;
  restart_timer();
}

void ActiveRule::restart_timer() noexcept {
  if (deadline_) engine_.scheduler().start_timer(*this);
}

std::optional<Time> ActiveRule::on_tick(Time now) noexcept {
  if (!deadline_ || now < *deadline_) return deadline_;
  deadline_.reset();
  in_outage_ ? end_outage() : begin_outage();
  return deadline_;
}

}  // namespace verbsmith::soft
