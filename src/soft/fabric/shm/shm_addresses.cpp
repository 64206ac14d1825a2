// Delivery by address. A packet finds its process by the QP's number, so the sender first checks that the
// address leads there too.
#include "soft/fabric/shm/shm_fabric.hpp"

namespace verbsmith::soft {

bool ShmFabric::reaches(const ibv_gid& address) const { return ThisHost::get().has(address); }

bool ShmFabric::reaches_other_host(const ibv_gid& address) const { return other_host_has(engine_, address); }

const char* ShmFabric::advice() const { return advice_on_namespaces(); }

bool ShmFabric::ask_about(std::uint32_t slot, auto question) noexcept {
  const int callers_errno = errno;
  bool answer = false;
  PeerHost unlinked(slot);
  errno_result([&] {
    answer = question(slot == slot_ ? own_host_ : routes_[slot] ? routes_[slot]->host : unlinked);
  });
  errno = callers_errno;
  return answer;
}

bool ShmFabric::leads_to(const Route& route, std::uint32_t number) noexcept {
  const std::uint32_t slot = slot_of(number);
  if (slot == slot_ || (routes_[slot] != nullptr && routes_[slot]->host.is_known_as_this_host()))
    return !route.is_foreign;
  return ask_about(slot, [&](PeerHost& peer) {
    if (peer.is_this_host()) return !route.is_foreign;
    if (route.ethernet) return !is_loopback(route.source) && peer.has(engine_, route.destination);
    return peer.has(engine_, lid_address(route.destination_lid)) &&
           (!route.global || peer.has(engine_, route.destination));
  });
}

bool ShmFabric::is_at(const ibv_gid& address, std::uint32_t number) noexcept {
  return slot_of(number) != 0 &&
         ask_about(slot_of(number), [&](PeerHost& peer) { return peer.has(engine_, address); });
}

}  // namespace verbsmith::soft
