#include "card/efa/address_book.hpp"

#include "soft/strict/strict.hpp"

namespace verbsmith::card::efa {

// Numbers go round, so that a destroyed handle's stays invalid for long. `max_ah` leaves some free.
std::uint16_t AddressBook::add(const AddressHandle& address) {
  const Route& route = address.route();
  std::uint16_t number = number_of(address.protection(), route.destination);
  if (number == unknown_address) {
    while (number == unknown_address || entries_.contains(number)) number = next_++;
    // By way of a map of its own, so that nothing can throw between the two insertions.
    std::map<Key, std::uint16_t> name{{key_of(address.protection(), route.destination), number}};
    entries_.emplace(number, Entry{route, address.protection(), 0});
    numbers_.merge(name);
  }
  ++entries_.at(number).handles;
  return number;
}

void AddressBook::remove(std::uint16_t number) noexcept {
  const auto found = entries_.find(number);
  if (--found->second.handles != 0) return;
  if (strict::is_in_force()) strict::on_address_handle_destroyed(&found->second.route);
  numbers_.erase(key_of(found->second.protection, found->second.route.destination));
  entries_.erase(found);
}

const Route* AddressBook::route_of(std::uint32_t protection, std::uint16_t number) const noexcept {
  const auto found = entries_.find(number);
  return found != entries_.end() && found->second.protection == protection ? &found->second.route : nullptr;
}

std::uint16_t AddressBook::number_of(std::uint32_t protection, const ibv_gid& gid) const noexcept {
  const auto found = numbers_.find(key_of(protection, gid));
  return found != numbers_.end() ? found->second : unknown_address;
}

}  // namespace verbsmith::card::efa
