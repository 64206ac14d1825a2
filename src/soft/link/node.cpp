#include "soft/link/node.hpp"

#include <algorithm>

#include "soft/link/helper.hpp"
#include "soft/log.hpp"

namespace verbsmith::soft {
namespace {

// An application that polls a few times and then sleeps must not count as attending.
constexpr unsigned polls_to_attend = 16;
// With a CQ armed it may sleep with no further call, so it must first poll for as long as that would cost: a
// tick.
constexpr unsigned polls_to_attend_while_armed = 1 << 15;
constexpr unsigned polls_between_nudges = 128;
constexpr unsigned packets_of_a_stream = 16;
constexpr unsigned pauses_behind_a_stream = 96;
constexpr unsigned pauses_for_a_store = 48;
// A node that is stopped in a debugger answers late. Its subscriptions count from then on.
constexpr Time welcome_patience = 2 * second;
constexpr std::uint32_t usable_slots = node_slots - 2;

std::string name_of(std::uint32_t slot) { return support::format("node/{}", slot); }

}  // namespace

Node& Node::create() noexcept {
  // Not on the heap, since `get` has no way to report that memory has run out. Never destroyed, since the
  // helper may outlive static destructors.
  alignas(Node) static std::array<std::byte, sizeof(Node)> storage;
  static Node* const node = [] {
    watch_forks();
    auto* made = new (storage.data()) Node;
    instance_ = made;
    ::pthread_atfork([] { get().lock_.lock(); }, [] { get().lock_.unlock(); },
                     [] { get().leave_after_fork(); });
    return made;
  }();
  return *node;
}

void Node::leave_after_fork() noexcept {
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
  lock_.unlock_after_fork();
}

std::uint32_t Node::join() {
  if (helper_) return slot_;
  // Starting anywhere keeps a dead process's QP numbers from coming back soon.
  const auto start = static_cast<std::uint32_t>(read_clock() / microsecond);
  for (std::uint32_t tries = 0; tries < usable_slots; ++tries) {
    const std::uint32_t slot = 1 + (start % usable_slots + tries) % usable_slots;
    if (auto listener = bind_name(name_of(slot))) {
      lock_.allow_favours();
      helper_ = Helper::start(*this, std::move(listener));
      if (!timers_.empty()) keep_ticking();
      return slot_ = slot;
    }
  }
  refuse(ENOSPC, "the fabric is full: {} processes use it; VERBSMITH_FABRIC names another", usable_slots);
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
  if (routes_[slot] != nullptr || slot == slot_ || !helper_) return routes_[slot];
  auto socket = connect_name(name_of(slot));
  return socket ? add_link(Link::offer(std::move(socket), slot_, slot)) : nullptr;
}

Link* Node::try_connect(std::uint32_t number) noexcept {
  const Uncancellable uncancellable;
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

unsigned Node::progress(unsigned budget) noexcept {
  unsigned work = 0;
  // By index: answering a packet may add a link.
  for (std::size_t index = 0; index < links_.size(); ++index) {  // NOLINT(modernize-loop-convert)
    Link& link = *links_[index];
    if (link.send_held_back(false)) link.flush();
    const unsigned packets = link.read(budget, [&](const Packet& packet) {
      if (is_for_directory(packet.header.operation)) [[unlikely]] {
        errno_result([&] { directory_.receive(link, packet); });
      } else {
        if (asks_for_data(packet.header.operation)) was_asked_for_data_ = true;
        deliver(packet);
      }
    });
    if (packets != 0) {
      read_since_transmit_ += packets;
      caught_up_with_stream_ =
          read_since_transmit_ >= packets_of_a_stream && packets < budget && !link.peer_waits();
    }
    const unsigned done = packets + link.relieve();
    if (done != 0) queue_flush(link);
    work += done;
  }
  settle();
  return work;
}

void Node::take_held_back() noexcept {
  for (std::size_t index = 0; index < links_.size(); ++index) {  // NOLINT(modernize-loop-convert): as above
    if (const auto acknowledgement = links_[index]->take_held_back()) {
      progress(Link::whole_ring);
      deliver({acknowledgement.header(), {}});
      settle();
    }
  }
}

void Node::catch_up() noexcept {
  progress(Link::whole_ring);
  take_held_back();
  for (const auto& link : links_) {
    if (link->send_held_back(true)) link->flush();
  }
}

void Node::run_queued() noexcept {
  for (;;) {
    if (Endpoint* responder = to_answer_.pop_front()) {
      responder->answer();
    } else if (Endpoint* sender = to_transmit_.pop_front()) {
      sender->transmit();
    } else {
      break;
    }
  }
  while (Link* link = to_flush_.pop_front()) link->flush();
}

bool Node::is_polling_steadily() noexcept {
  if (armed_queues_ != 0 && polls_while_armed_ < polls_to_attend_while_armed) {
    ++polls_while_armed_;
    return false;
  }
  return polls_ >= polls_to_attend;
}

void Node::poll_links(bool has_completions) noexcept {
  if (!attended_ && !links_.empty() && is_polling_steadily()) {
    set_attended(true);
    keep_ticking();
  }
  if (attended_) polled_.store(true, std::memory_order_relaxed);
  if (timers_due_.load(std::memory_order_relaxed)) [[unlikely]] {
    run_timers(read_clock());
  }
  const bool looks = !has_completions || polls_ % packets_a_poll == 0;
  // A reader that watches the very slot being written makes each message wait for a cache line. After a
  // pause the writer is ahead again, and both run at full speed.
  if (looks && std::exchange(caught_up_with_stream_, false) && attended_) spin_pause(pauses_behind_a_stream);
  if ((looks && progress(packets_a_poll) != 0) || has_completions) {
    idle_polls_ = 0;
  } else if (++idle_polls_ % polls_between_nudges == 0 || should_yield()) {
    take_held_back();
    for (const auto& link : links_) link->nudge();
  }
}

void Node::set_attended(bool attended) noexcept {
  attended_ = shown_attended_ = attended;
  for (const auto& link : links_) link->set_attended(attended);
}

void Node::rest() noexcept {
  polls_ = idle_polls_ = 0;
  const bool was_attended = shown_attended_;
  set_attended(false);
  // Pairs with the fence in Link::flush. What comes after the catching up rings the bell.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  // A peer that saw us polling has used no fence, so its last packet may still be on its way from its core.
  // Should that take longer still, the ticks that follow any polling find it.
  if (was_attended) spin_pause(pauses_for_a_store);
  catch_up();
}

void Node::rest_and_wait() noexcept {
  rest();
  for (const auto& link : links_) link->nudge_once();
}

std::optional<Time> Node::run_timers(Time now) noexcept {
  timers_due_.store(false, std::memory_order_relaxed);
  std::optional<Time> next;
  const auto note = [&](std::optional<Time> deadline) {
    if (deadline && (!next || *deadline < *next)) next = deadline;
  };
  for (const auto& link : links_) note(link->on_tick(now));
  // An answer that has arrived must stop its timer first.
  catch_up();

  List<Timer> due;
  timers_.move_to(due);
  while (Timer* timer = due.pop_front()) {
    const auto deadline = timer->on_tick(now);
    if (deadline) timers_.push_back(timer->timer_hook);
    note(deadline);
  }
  settle();
  return next;
}

void Node::start_ticking() noexcept {
  if (!helper_) return;
  ticking_ = true;
  helper_->start_ticking();
}

}  // namespace verbsmith::soft
