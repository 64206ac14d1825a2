// Taking a slot, and making and dropping links.
#include "soft/fabric/shm/shm_fabric.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "soft/engine/efa_network.hpp"
#include "soft/fabric/shm/survey.hpp"
#include "soft/os/interruptions.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint32_t usable_slots = slot_count - 2;

[[noreturn]] void refuse_full_fabric(std::uint32_t slots) {
  std::uint32_t foreign = 0;
  for (std::uint32_t slot = 1; slot <= slots; ++slot) {
    if (!names().connect(node_name(slot)) && errno == ECONNREFUSED) ++foreign;
  }
  if (foreign != 0) {
    refuse(EADDRINUSE,
           "some other user or program holds {} of the fabric's {} socket names; set VERBSMITH_FABRIC to use "
           "other names",
           foreign, slots);
  }
  refuse(ENOSPC, "the fabric is full: {} processes use it; VERBSMITH_FABRIC names another", slots);
}

}  // namespace

ShmFabric::ShmFabric(Engine& engine, Host& host) noexcept
    : engine_(engine), host_(host), local_(engine), directory_(engine.subscriptions(), engine.shared_qps()) {
  paths_.front() = paths_.back() = &nowhere_;
}

void ShmFabric::join(std::optional<std::uint32_t> preferred) {
  const std::uint32_t slots = efa_network::has(engine_) ? efa_network::usable_slots : usable_slots;
  // Starting anywhere keeps a dead process's QP numbers from coming back soon.
  const auto start = preferred ? *preferred - 1 : static_cast<std::uint32_t>(engine_.now() / microsecond);
  for (std::uint32_t tries = 0; tries < slots; ++tries) {
    const std::uint32_t slot = 1 + (start % slots + tries) % slots;
    ListeningSocket listener = names().listen(node_name(slot));
    if (!listener.socket) continue;
    host_claim_ = announce_host(engine_, slot);
    host_.watch(listener.socket.get());
    listener_ = std::move(listener.socket);
    slot_claim_ = std::move(listener.claim);
    slot_ = slot;
    paths_[slot] = &local_;
    return engine_.set_slot(slot);
  }
  refuse_full_fabric(slots);
}

void ShmFabric::leave() noexcept {
  listener_.reset();
  // With no slot, the senders that were waiting at these links make no new ones.
  const auto slot = std::exchange(slot_, std::nullopt);
  while (has_links()) drop_link(*links_.back());
  slot_ = slot;
  forget();
}

void ShmFabric::forget() noexcept {
  for (const auto& path : links_) {
    directory_.forget(path->link());
    paths_[path->link().peer_slot()] = routes_[path->link().peer_slot()] = nullptr;
  }
  links_.clear();
  if (slot_) paths_[*std::exchange(slot_, std::nullopt)] = nullptr;
  listener_.reset();
  host_claim_ = {};
  slot_claim_ = {};
  awaiting_offer_.clear();
  requests_.clear();
  processors_ = {};
  is_marked_polling_ = follows_subscriptions_ = accept_failed_ = false;
}

void ShmFabric::cut_off() noexcept {
  for (const auto& path : links_) path->link().cut_off();
}

bool ShmFabric::has_backlog() const noexcept {
  return std::ranges::any_of(links_, [](const auto& path) { return path->link().has_backlog(); });
}

bool ShmFabric::is_idle() const noexcept {
  return !accept_failed_ &&
         std::ranges::all_of(links_, [](const auto& path) { return path->link().is_idle(); });
}

Path& ShmFabric::find_path(std::uint32_t number, bool may_connect) noexcept {
  if (!may_connect) return nowhere_;
  const Uninterrupted uninterrupted;
  Path* path = pointer_result([&] { return connect_to(slot_of(number)); });
  return path != nullptr ? *path : nowhere_;
}

// Null if no other process has that slot.
ShmPath* ShmFabric::connect_to(std::uint32_t slot) {
  while (routes_[slot] != nullptr && !routes_[slot]->link().has_socket()) drop_link(*routes_[slot]);
  if (routes_[slot] != nullptr || !slot_ || slot == slot_) return routes_[slot];
  auto socket = names().connect(node_name(slot));
  return socket ? add_link(Link::offer(std::move(socket), *slot_, slot)) : nullptr;
}

ShmPath* ShmFabric::add_link(std::optional<Link::Ends> ends) {
  if (!ends) return nullptr;
  auto path = std::make_unique<ShmPath>(engine_.scheduler(), host_, std::move(*ends));
  Link& link = path->link();
  links_.reserve(links_.size() + 1);
  host_.watch(link.descriptor());
  ShmPath* added = links_.emplace_back(std::move(path)).get();
  link.set_polling(is_marked_polling_);
  processors_.add_those_of(::getpid());
  processors_.add_those_of(link.peer_process());
  if (routes_[link.peer_slot()] == nullptr) set_route(link.peer_slot(), added);
  return added;
}

void ShmFabric::set_route(std::uint32_t slot, ShmPath* path) noexcept {
  paths_[slot] = routes_[slot] = path;
  const auto is_route = [&](const auto& each) { return routes_[each->link().peer_slot()] == each.get(); };
  host_.on_peers_changed(std::ranges::count_if(links_, is_route), processors_.count());
}

void ShmFabric::drop_link(ShmPath& path) noexcept {
  catch_up();
  const auto slot = path.link().peer_slot();
  directory_.forget(path.link());
  while (Sender* sender = path.link().queued_senders.pop_front()) engine_.scheduler().queue_transmit(*sender);
  const bool was_route = routes_[slot] == &path;
  std::erase_if(links_, [&](const auto& other) { return other.get() == &path; });
  if (!was_route) return;
  const auto spare =
      std::ranges::find(links_, slot, [](const auto& other) { return other->link().peer_slot(); });
  set_route(slot, spare == links_.end() ? nullptr : spare->get());
}

void ShmFabric::on_readable(int descriptor) {
  if (descriptor == listener_.number()) {
    if (errno_result([&] { accept_links(); }) != 0) engine_.scheduler().keep_ticking();
    return;
  }
  const auto path =
      std::ranges::find(links_, descriptor, [](const auto& each) { return each->link().descriptor(); });
  if (path == links_.end()) return take_up_offer(descriptor);
  if ((*path)->link().read_doorbell()) return;
  // Closing is not enough while a child between fork and exec has the socket too.
  host_.unwatch(descriptor);
  drop_link(**path);
}

void ShmFabric::accept_links() {
  accept_failed_ = true;
  while (auto socket = names().accept(listener_)) {
    host_.watch(socket.get());
    awaiting_offer_.push_back(std::move(socket));
  }
  accept_failed_ = false;
}

void ShmFabric::take_up_offer(int descriptor) {
  const auto waiting = std::ranges::find(awaiting_offer_, descriptor, &Descriptor::number);
  // Another thread may have dealt with the event, and its descriptor may be a new socket's by now.
  if (waiting == awaiting_offer_.end() || !slot_) return;
  std::uint32_t first_word = 0;
  if (::recv(waiting->get(), &first_word, sizeof first_word, MSG_PEEK) < 0 && errno == EAGAIN) return;
  host_.unwatch(descriptor);
  auto socket = std::move(*waiting);
  awaiting_offer_.erase(waiting);
  if (first_word == management_magic) return requests_.push_back(std::move(socket));
  add_link(Link::take_up(std::move(socket), *slot_));
}

Descriptor ShmFabric::take_request() noexcept {
  if (requests_.empty()) return {};
  Descriptor oldest = std::move(requests_.front());
  requests_.erase(requests_.begin());
  return oldest;
}

void ShmFabric::follow_subscriptions() {
  for (std::uint32_t slot = 1; slot <= usable_slots; ++slot) {
    if (ShmPath* path = connect_to(slot)) {
      directory_.greet(path->link());
      engine_.scheduler().queue_flush(*path);
    }
  }
  follows_subscriptions_ = true;
}

void ShmFabric::announce(const Subscriptions::Entry& entry) noexcept {
  directory_.announce(entry);
  flush_links_soon();
}

void ShmFabric::withdraw(std::uint32_t id) noexcept {
  directory_.withdraw(id);
  flush_links_soon();
}

void ShmFabric::announce_shared_qp(const SharedQpNotice& notice) noexcept {
  directory_.announce(notice);
  flush_links_soon();
}

void ShmFabric::flush_links_soon() noexcept {
  for (const auto& path : links_) engine_.scheduler().queue_flush(*path);
}

}  // namespace verbsmith::soft
