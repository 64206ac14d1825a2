#include "soft/link/directory.hpp"

#include <algorithm>
#include <cstring>

namespace verbsmith::soft {
namespace {

// Bounds what peers can make this process store.
constexpr std::size_t max_entries = 1 << 18;

void announce(Link& link, const Directory::Entry& entry) {
  link.post({.operation = Operation::subscribe, .immediate = entry.id},
            std::as_bytes(std::span(&entry.subscription, 1)));
}

}  // namespace

void Directory::greet(Link& link) {
  unanswered_.push_back(&link);
  add_reader(link);
  link.post({.operation = Operation::hello});
}

void Directory::add_reader(Link& link) {
  // Two nodes that connect to each other at once have two links, and one of them is enough.
  if (std::ranges::count(readers_, link.peer_slot(), &Link::peer_slot) != 0) return;
  readers_.push_back(&link);
  for (const auto& entry : entries_) {
    if (entry.origin == nullptr) announce(link, entry);
  }
}

void Directory::insert(const Entry& entry) {
  const auto priority = [](const Entry& other) { return other.subscription.rule.priority; };
  entries_.insert(std::ranges::upper_bound(entries_, priority(entry), {}, priority), entry);
}

std::uint32_t Directory::subscribe(const Subscription& subscription) {
  const Entry entry{subscription, nullptr, ++last_id_};
  insert(entry);
  for (Link* reader : readers_) announce(*reader, entry);
  return entry.id;
}

void Directory::unsubscribe(std::uint32_t id) noexcept {
  std::erase_if(entries_, [id](const Entry& entry) { return entry.origin == nullptr && entry.id == id; });
  for (Link* reader : readers_) reader->post({.operation = Operation::unsubscribe, .immediate = id});
}

void Directory::receive(Link& link, const Packet& packet) {
  Entry entry{{}, &link, packet.header.immediate};
  switch (packet.header.operation) {
    case Operation::hello:
      add_reader(link);
      link.post({.operation = Operation::welcome});
      break;
    case Operation::welcome: std::erase(unanswered_, &link); break;
    case Operation::subscribe:
      if (packet.payload.size() != sizeof entry.subscription || entries_.size() >= max_entries) break;
      std::memcpy(&entry.subscription, packet.payload.data(), sizeof entry.subscription);
      // A node speaks for its own QPs only.
      if (entry.subscription.qp_number >> index_bits == link.peer_slot()) insert(entry);
      break;
    case Operation::unsubscribe:
      std::erase_if(entries_,
                    [&](const Entry& other) { return other.origin == &link && other.id == entry.id; });
      break;
    default: break;
  }
}

void Directory::forget(const Link& link) noexcept {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.origin == &link; });
  std::erase(readers_, &link);
  std::erase(unanswered_, &link);
}

}  // namespace verbsmith::soft
