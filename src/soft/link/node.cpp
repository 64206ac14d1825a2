// A node's place on the fabric. Its making of progress is in node_progress.cpp.
#include "soft/link/node.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>

#include "soft/link/helper.hpp"
#include "soft/log.hpp"
#include "soft/stay_loaded.hpp"

namespace verbsmith::soft {
namespace {

// A node that is stopped in a debugger answers late. Its subscriptions count from then on.
constexpr Time welcome_patience = 2 * second;
constexpr std::uint32_t usable_slots = node_slots - 2;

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

void refuse_if_interrupted() {
  if (Node::is_interrupted()) refuse(EDEADLK, "a signal handler has interrupted this thread in another verb");
}

Node& Node::create() noexcept {
  // Not on the heap, since `get` has no way to report that memory has run out. Never destroyed, since the
  // helper may outlive static destructors.
  alignas(Node) static std::array<std::byte, sizeof(Node)> storage;
  stay_loaded();
  static Node* const node = [] {
    watch_forks();
    Worker::set_up([]() noexcept { return !is_interrupted(); });
    auto* made = new (storage.data()) Node;
    instance_ = made;
    ::pthread_atfork([] { get().forks_in_handler_ = !get().lock_.lock(); },
                     [] {
                       if (!get().forks_in_handler_) get().lock_.unlock();
                     },
                     [] { get().start_child(); });
    return made;
  }();
  return *node;
}

void Node::start_child() noexcept {
  lock_.forget_other_threads();
  if (forks_in_handler_) {
    // The interrupted verb goes on if the handler returns. It needs its objects, but must not reach a peer.
    for (const auto& link : links_) link->cut_off();
    lock_.repair_later([]() noexcept { get().leave_after_fork(); });
  } else {
    leave_after_fork();
    lock_.unlock();
  }
}

void Node::leave_after_fork() noexcept {
  const Uninterrupted uninterrupted;
  slot_ = node_slots;
  endpoints_.clear();
  directory_ = {};
  welcome_deadline_.reset();
  routes_.fill(nullptr);
  links_.clear();
  processors_ = {};
  timers_.clear();
  helper_.reset();
  attended_ = shown_attended_ = helper_at_work_ = ticking_ = crowded_ = false;
  polled_ = false;

  List<ForkAware> waiting;
  fork_aware_.move_to(waiting);
  while (ForkAware* object = waiting.pop_front()) {
    repair_after_fork(*object);
    object->after_fork();
  }
}

std::uint32_t Node::join() {
  if (helper_ && helper_->has_descriptors()) return slot_;
  // If the application has closed the descriptors, its QPs go on in the same slot. Otherwise, starting
  // anywhere keeps a dead process's QP numbers from coming back soon.
  const std::uint32_t previous = slot_;
  const auto start = helper_ ? previous - 1 : static_cast<std::uint32_t>(read_clock() / microsecond);
  leave();
  for (std::uint32_t tries = 0; tries < usable_slots; ++tries) {
    const std::uint32_t slot = 1 + (start % usable_slots + tries) % usable_slots;
    if (auto listener = bind_name(name_of(slot))) {
      lock_.allow_favours();
      helper_ = Helper::start(*this, std::move(listener));
      if (slot != previous) endpoints_.clear();
      if (!timers_.empty()) keep_ticking();
      return slot_ = slot;
    }
  }
  refuse_full_fabric();
}

std::shared_ptr<Worker> Node::leave_if_idle() noexcept {
  catch_up();
  const bool is_idle = timers_.empty() && std::ranges::none_of(links_, &Link::has_backlog);
  return is_idle ? leave() : nullptr;
}

std::shared_ptr<Worker> Node::leave() noexcept {
  const auto helper = std::exchange(helper_, nullptr);
  if (!helper) return nullptr;
  helper->retire();
  while (!links_.empty()) drop_link(*links_.back());
  slot_ = node_slots;
  welcome_deadline_.reset();
  attended_ = shown_attended_ = ticking_ = false;
  return helper;
}

void Node::join_directory() {
  join();
  if (!welcome_deadline_) {
    for (std::uint32_t slot = 1; slot <= usable_slots; ++slot) {
      if (Link* link = connect(slot << index_bits)) {
        directory_.greet(*link);
        queue_flush(*link);
      }
    }
    welcome_deadline_ = read_clock() + welcome_patience;
  }
  wait_unlocked(*this, [this] {
    catch_up();
    return !directory_.awaits_welcome() || read_clock() >= *welcome_deadline_;
  });
}

std::uint32_t Node::subscribe(const Subscription& subscription) {
  const auto id = directory_.subscribe(subscription);
  for (const auto& link : links_) queue_flush(*link);
  return id;
}

void Node::unsubscribe(std::uint32_t id) noexcept {
  directory_.unsubscribe(id);
  for (const auto& link : links_) queue_flush(*link);
}

Link* Node::connect(std::uint32_t number) {
  const auto slot = slot_of(number);
  while (routes_[slot] != nullptr && !routes_[slot]->has_socket()) drop_link(*routes_[slot]);
  if (routes_[slot] != nullptr || slot == slot_ || !helper_) return routes_[slot];
  auto socket = connect_name(name_of(slot));
  return socket ? add_link(Link::offer(std::move(socket), slot_, slot)) : nullptr;
}

Link* Node::try_connect(std::uint32_t number) noexcept {
  const Uninterrupted uninterrupted;
  return pointer_result([&] { return connect(number); });
}

// A node reads all its links, but writes to a peer on one only, which keeps packets in order.
Link* Node::add_link(std::unique_ptr<Link> link) {
  if (!link) return nullptr;
  links_.reserve(links_.size() + 1);
  helper_->watch(link->descriptor());
  Link* added = links_.emplace_back(std::move(link)).get();
  added->set_attended(shown_attended_);
  if (routes_[added->peer_slot()] == nullptr) routes_[added->peer_slot()] = added;
  processors_.add_those_of(::getpid());
  processors_.add_those_of(added->peer_process());
  count_peers();
  return added;
}

void Node::count_peers() noexcept {
  crowded_ = std::ranges::count_if(links_, [&](const auto& link) {
               return routes_[link->peer_slot()] == link.get();
             }) >= processors_.count();
}

void Node::drop_link(Link& link) noexcept {
  catch_up();
  const auto slot = link.peer_slot();
  directory_.forget(link);
  link.queued_senders.move_to(to_transmit_);
  const bool was_route = routes_[slot] == &link;
  std::erase_if(links_, [&](const auto& other) { return other.get() == &link; });
  if (!was_route) return;
  const auto spare = std::ranges::find(links_, slot, &Link::peer_slot);
  routes_[slot] = spare == links_.end() ? nullptr : spare->get();
  count_peers();
}

void Node::log_stray(const Header& header) noexcept {
  if (!is_request(header.operation)) return;
  log_error("dropped a message of QP {:#x}: this process has no QP {:#x}", header.source, header.destination);
}

void Node::add_tap(Tap& tap) {
  taps_.push_back(&tap);
  diverts_ = true;
}

void Node::set_disturbance(Disturbance* disturbance) noexcept {
  disturbance_ = disturbance;
  diverts_ = disturbance != nullptr || !taps_.empty();
}

void Node::divert(const Packet& packet) noexcept {
  disturbance_ != nullptr ? disturbance_->send(packet) : emit(packet);
}

void Node::emit(const Packet& packet) noexcept {
  for (Tap* tap : taps_) tap->observe(packet);
  if (is_own(packet.header.destination)) {
    deliver(packet);
  } else if (Link* link = route(packet.header.destination)) {
    link->post(packet.header, packet.payload);
    queue_flush(*link);
  }
}

}  // namespace verbsmith::soft
