#include "soft/fabric/shm/directory.hpp"

#include <algorithm>
#include <cstring>

namespace verbsmith::soft {
namespace {

// Bounds what peers can make this process store.
constexpr std::size_t max_entries = 1 << 18;

void post_entry(Link& link, const Subscriptions::Entry& entry) noexcept {
  link.post({.type = Directory::subscribe, .immediate = entry.id},
            std::as_bytes(std::span(&entry.subscription, 1)));
}

void post_notice(Link& link, const SharedQpNotice& notice) noexcept {
  link.post({.type = Directory::shared_qp}, std::as_bytes(std::span(&notice, 1)));
}

}  // namespace

void Directory::greet(Link& link) {
  unanswered_.push_back(&link);
  add_reader(link);
  link.post({.type = hello});
}

void Directory::add_reader(Link& link) {
  // Two processes that connect to each other at once have two links, and one of them is enough.
  if (std::ranges::count(readers_, link.peer_slot(), &Link::peer_slot) != 0) return;
  readers_.push_back(&link);
  for (const auto& entry : table_.entries()) {
    if (entry.is_own()) post_entry(link, entry);
  }
  for (const SharedQpNotice& notice : shared_qps_.own_holds()) post_notice(link, notice);
}

void Directory::announce(const SharedQpNotice& notice) noexcept {
  for (Link* reader : readers_) post_notice(*reader, notice);
}

void Directory::announce(const Subscriptions::Entry& entry) noexcept {
  for (Link* reader : readers_) post_entry(*reader, entry);
}

void Directory::withdraw(std::uint32_t id) noexcept {
  for (Link* reader : readers_) reader->post({.type = unsubscribe, .immediate = id});
}

void Directory::receive(Link& link, const Packet& packet) {
  const PacketType type = packet.header.type;
  Subscriptions::Entry entry{{}, &link, packet.header.immediate};
  if (type == hello) {
    add_reader(link);
    link.post({.type = welcome});
  } else if (type == welcome) {
    std::erase(unanswered_, &link);
  } else if (type == shared_qp) {
    SharedQpNotice notice;
    if (packet.payload.size() != sizeof notice) return;
    std::memcpy(&notice, packet.payload.data(), sizeof notice);
    shared_qps_.receive(&link, notice);
  } else if (type == unsubscribe) {
    table_.remove(&link, entry.id);
  } else if (packet.payload.size() == sizeof entry.subscription && table_.entries().size() < max_entries) {
    std::memcpy(&entry.subscription, packet.payload.data(), sizeof entry.subscription);
    // A process speaks for its own QPs only.
    if (entry.subscription.qp_number >> index_bits == link.peer_slot()) table_.add(entry);
  }
}

void Directory::forget(const Link& link) noexcept {
  table_.remove_all_of(&link);
  shared_qps_.forget(&link);
  std::erase(readers_, &link);
  std::erase(unanswered_, &link);
}

}  // namespace verbsmith::soft
