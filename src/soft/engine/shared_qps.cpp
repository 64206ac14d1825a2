#include "soft/engine/shared_qps.hpp"

#include "soft/engine/queue_pair.hpp"

namespace verbsmith::soft {
namespace {

// Bounds what peers can make this engine store.
constexpr std::size_t max_shared_qps = 1 << 16;

bool is_shared(const Qp& qp) noexcept { return qp.xrc_domain() != nullptr && qp.xrc_domain()->name; }

bool is_qp_error(std::uint32_t event) noexcept {
  return event == IBV_EVENT_QP_FATAL || event == IBV_EVENT_QP_REQ_ERR || event == IBV_EVENT_QP_ACCESS_ERR;
}

}  // namespace

SharedQps::Entry* SharedQps::entry_of(const Qp& qp) noexcept {
  if (!is_shared(qp)) return nullptr;
  const auto found = entries_.find({qp.number(), *qp.xrc_domain()->name});
  return found != entries_.end() && found->second.copy.get() == &qp ? &found->second : nullptr;
}

void SharedQps::announce(Entry& entry) noexcept {
  entry.latest.is_held = entry.own_handles != 0 ? 1 : 0;
  engine_.fabric().announce_shared_qp(entry.latest);
}

void SharedQps::hold(const std::shared_ptr<Qp>& qp) {
  if (!is_shared(*qp)) return;
  const XrcDomainName& domain = *qp->xrc_domain()->name;
  Entry& entry = entries_[{qp->number(), domain}];
  if (entry.copy != qp) {
    entry.latest = {.domain = domain, .number = qp->number(), .revision = entry.latest.revision + 1};
    const auto replaced = std::exchange(entry.copy, qp);
  }
  if (entry.own_handles++ == 0) announce(entry);
}

void SharedQps::release(const Qp& qp) noexcept {
  Entry* entry = entry_of(qp);
  if (entry == nullptr || entry->own_handles == 0) return;
  if (--entry->own_handles != 0) return;
  announce(*entry);
  if (!entry->is_held()) entries_.extract({qp.number(), entry->latest.domain});
}

std::shared_ptr<Qp> SharedQps::find(const std::shared_ptr<const XrcDomain>& domain, std::uint32_t number) {
  const auto found = domain->name ? entries_.find({number, *domain->name}) : entries_.end();
  if (found == entries_.end() || !found->second.is_held()) return nullptr;
  Entry& entry = found->second;
  if (entry.copy && !entry.copy->is_orphaned()) return entry.copy;
  Device& device = engine_.devices().at(domain->name->device);
  QpPlan plan(device, {.type = IBV_QPT_XRC_RECV, .xrc_domain = domain}, {});
  EventListener& listener = *this;
  auto made = std::make_shared<Qp>(std::make_shared<Context>(device), plan, listener, number);
  entry.copy.swap(made);
  follow(entry);
  return entry.copy;
}

void SharedQps::follow(Entry& entry) noexcept {
  if (!entry.copy || entry.copy->is_orphaned()) return;
  is_following_ = true;
  if (is_qp_error(entry.latest.event) && entry.copy->is_receiving())
    entry.copy->raise(static_cast<ibv_event_type>(entry.latest.event));
  errno_result([&] { entry.copy->follow(entry.latest.attributes); });
  is_following_ = false;
}

void SharedQps::drop_copies(const XrcDomain& domain) noexcept {
  for (auto& [key, entry] : entries_) {
    if (entry.copy && entry.copy->xrc_domain() == &domain) entry.copy.reset();
  }
}

void SharedQps::on_changed(const Qp& qp, std::optional<ibv_event_type> event) noexcept {
  Entry* entry = is_following_ ? nullptr : entry_of(qp);
  if (entry == nullptr) return;
  ++entry->latest.revision;
  entry->latest.attributes = qp.attributes();
  entry->latest.event = event ? static_cast<std::uint32_t>(*event) : SharedQpNotice::no_event;
  announce(*entry);
}

// Its context was closed with the handles still open.
void SharedQps::on_retired(const Qp& qp) noexcept {
  Entry* entry = entry_of(qp);
  if (entry == nullptr || std::exchange(entry->own_handles, 0) == 0) return;
  announce(*entry);
  may_have_unheld_ = true;
}

Qp* SharedQps::copy_of(std::uint32_t number) const noexcept {
  for (auto at = entries_.lower_bound({number, {}}); at != entries_.end() && at->first.first == number;
       ++at) {
    const Entry& entry = at->second;
    if (entry.copy && entry.is_held() && !entry.copy->is_orphaned()) return entry.copy.get();
  }
  return nullptr;
}

Qp* SharedQps::receiver_of(const Header& request) noexcept {
  if (Qp* copy = copy_of(request.destination)) return copy;
  const Srq* srq = engine_.xrc_srqs().find(request.srq);
  if (srq == nullptr) return nullptr;
  return pointer_result([&] { return find(srq->shared_xrc_domain(), request.destination).get(); });
}

std::vector<Qp*> SharedQps::copies() const {
  std::vector<Qp*> found;
  for (const auto& [key, entry] : entries_) {
    if (entry.copy && !entry.copy->is_orphaned() && engine_.qps().find(key.first) != entry.copy.get())
      found.push_back(entry.copy.get());
  }
  return found;
}

// A QP looks itself up as it is destroyed, so it must have left the table by then.
void SharedQps::clear() noexcept { const auto gone = std::exchange(entries_, {}); }

std::vector<SharedQpNotice> SharedQps::own_holds() const {
  std::vector<SharedQpNotice> notices;
  for (const auto& [key, entry] : entries_) {
    if (entry.own_handles == 0) continue;
    notices.push_back(entry.latest);
    notices.back().is_held = 1;
  }
  return notices;
}

void SharedQps::receive(const void* origin, const SharedQpNotice& notice) {
  const Key key{notice.number, notice.domain};
  if (entries_.size() >= max_shared_qps && !entries_.contains(key)) return;
  Entry& entry = entries_[key];
  std::erase(entry.holders, origin);
  if (notice.is_held != 0) entry.holders.push_back(origin);
  may_have_unheld_ |= !entry.is_held();
  if (notice.revision <= entry.latest.revision) return;
  entry.latest = notice;
  follow(entry);
}

void SharedQps::forget(const void* origin) noexcept {
  for (auto& [key, entry] : entries_) may_have_unheld_ |= std::erase(entry.holders, origin) != 0;
}

void SharedQps::drop_unheld_now() noexcept {
  may_have_unheld_ = false;
  for (auto at = entries_.begin(); at != entries_.end();) {
    if (const auto current = at++; !current->second.is_held()) entries_.extract(current);
  }
}

}  // namespace verbsmith::soft
