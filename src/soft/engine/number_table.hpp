// Gives out the QP or SRQ numbers of an engine, and finds their owners.
#pragma once

#include <vector>

#include "soft/refusal.hpp"
#include "soft/wire/packet.hpp"

namespace verbsmith::soft {

template <typename T>
class NumberTable {
 public:
  /// Numbers go round, so that a packet for a destroyed owner does not reach a new one.
  std::uint32_t add(T& owner) {
    owners_.resize(size);
    for (std::uint32_t tries = 0; tries < size; ++tries) {
      last_ = (last_ + 1) % size;
      if (owners_[last_] != nullptr) continue;
      owners_[last_] = &owner;
      ++count_;
      return slot_ << index_bits | last_;
    }
    refuse(ENOMEM, "all {} queue numbers of this process are in use", size);
  }

  [[nodiscard]] T* find(std::uint32_t number) const noexcept {
    return number >> index_bits == slot_ && !owners_.empty() ? owners_[number % size] : nullptr;
  }

  void remove(std::uint32_t number, const T& owner) noexcept {
    if (find(number) != &owner) return;
    owners_[number % size] = nullptr;
    --count_;
  }

  /// Has null for the numbers that are free.
  [[nodiscard]] const std::vector<T*>& owners() const noexcept { return owners_; }

  [[nodiscard]] std::uint32_t count() const noexcept { return count_; }

  /// Forgets all owners. Later numbers begin with `slot`.
  void restart(std::uint32_t slot) noexcept {
    slot_ = slot;
    owners_.clear();
    count_ = 0;
  }

 private:
  static constexpr std::uint32_t size = 1U << index_bits;

  std::vector<T*> owners_;
  std::uint32_t count_ = 0;
  std::uint32_t slot_ = 0;
  std::uint32_t last_ = 16;
};

}  // namespace verbsmith::soft
