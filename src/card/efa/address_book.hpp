// The numbers by which entries name address handles. All handles of a protection domain to one GID have the
// same, so that a completion can name its sender by it.
#pragma once

#include <map>

#include "card/efa/formats.hpp"
#include "card/uverbs/session.hpp"

namespace verbsmith::card::efa {

class AddressBook {
 public:
  /// Returns the number, which needs one `remove` for each `add`.
  std::uint16_t add(const AddressHandle& address);
  void remove(std::uint16_t number) noexcept;

  /// Null if the domain has no such handle.
  [[nodiscard]] const Route* route_of(std::uint32_t protection, std::uint16_t number) const noexcept;
  /// Or `unknown_address`.
  [[nodiscard]] std::uint16_t number_of(std::uint32_t protection, const ibv_gid& gid) const noexcept;

 private:
  using Key = std::tuple<std::uint32_t, std::uint64_t, std::uint64_t>;

  struct Entry {
    Route route;
    std::uint32_t protection;
    std::uint32_t handles;
  };

  static Key key_of(std::uint32_t protection, const ibv_gid& gid) noexcept {
    return {protection, gid.global.subnet_prefix, gid.global.interface_id};
  }

  std::map<std::uint16_t, Entry> entries_;
  std::map<Key, std::uint16_t> numbers_;
  std::uint16_t next_ = 0;
};

class Address final : public CardAddress {
 public:
  Address(Session& session, AddressBook& book, const Domain& domain, const ibv_ah_attr& attributes)
      : CardAddress(session, domain, attributes), book_(book), number_(book.add(address)) {}
  ~Address() override { book_.remove(number_); }

  [[nodiscard]] std::uint16_t number() const noexcept { return number_; }

 private:
  AddressBook& book_;
  std::uint16_t number_;
};

}  // namespace verbsmith::card::efa
