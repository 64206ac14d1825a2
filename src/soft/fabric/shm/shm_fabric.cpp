// Taking a slot, and making and dropping links.
#include "soft/fabric/shm/shm_fabric.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "soft/fabric/host_gids.hpp"
#include "soft/os/interruptions.hpp"
#include "soft/wire/gid.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint32_t usable_slots = slot_count - 2;

std::string name_of(std::uint32_t slot) { return support::format("node/{}", slot); }

[[noreturn]] void refuse_full_fabric() {
  std::uint32_t foreign = 0;
  for (std::uint32_t slot = 1; slot <= usable_slots; ++slot) {
    if (!connect_name(name_of(slot)) && errno == ECONNREFUSED) ++foreign;
  }
  if (foreign != 0) {
    refuse(EADDRINUSE,
           "some other user or program holds {} of the fabric's {} socket names; set VERBSMITH_FABRIC to use "
           "other names",
           foreign, usable_slots);
  }
  refuse(ENOSPC, "the fabric is full: {} processes use it; VERBSMITH_FABRIC names another", usable_slots);
}

}  // namespace

ShmFabric::ShmFabric(Engine& engine, Host& host) noexcept
    : engine_(engine), host_(host), local_(engine), directory_(engine.subscriptions()) {
  paths_.front() = paths_.back() = &nowhere_;
}

void ShmFabric::join(std::optional<std::uint32_t> preferred) {
  // Starting anywhere keeps a dead process's QP numbers from coming back soon.
  const auto start = preferred ? *preferred - 1 : static_cast<std::uint32_t>(engine_.now() / microsecond);
  for (std::uint32_t tries = 0; tries < usable_slots; ++tries) {
    const std::uint32_t slot = 1 + (start % usable_slots + tries) % usable_slots;
    Descriptor listener = bind_name(name_of(slot));
    if (!listener) continue;
    if (::listen(listener.get(), SOMAXCONN) != 0) refuse_errno("join the fabric");
    host_.watch(listener.get());
    listener_ = std::move(listener);
    slot_ = slot;
    paths_[slot] = &local_;
    return engine_.set_slot(slot);
  }
  refuse_full_fabric();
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
  awaiting_offer_.clear();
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

bool ShmFabric::reaches(const ibv_gid& address) const {
  return std::ranges::any_of(host_gids(), [&](const auto& entry) { return same_gid(entry.gid, address); });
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
  auto socket = connect_name(name_of(slot));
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
  while (auto socket = accept_member(listener_)) {
    host_.watch(socket.get());
    awaiting_offer_.push_back(std::move(socket));
  }
  accept_failed_ = false;
}

void ShmFabric::take_up_offer(int descriptor) {
  const auto waiting = std::ranges::find(awaiting_offer_, descriptor, &Descriptor::number);
  // Another thread may have dealt with the event, and its descriptor may be a new socket's by now.
  if (waiting == awaiting_offer_.end() || !slot_) return;
  pollfd offer{waiting->get(), POLLIN};
  if (::poll(&offer, 1, 0) != 1) return;
  host_.unwatch(descriptor);
  auto socket = std::move(*waiting);
  awaiting_offer_.erase(waiting);
  add_link(Link::take_up(std::move(socket), *slot_));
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
  for (const auto& path : links_) engine_.scheduler().queue_flush(*path);
}

void ShmFabric::withdraw(std::uint32_t id) noexcept {
  directory_.withdraw(id);
  for (const auto& path : links_) engine_.scheduler().queue_flush(*path);
}

}  // namespace verbsmith::soft
