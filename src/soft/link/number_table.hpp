// Gives out the QP or SRQ numbers of a node, and finds their owners.
#pragma once

#include <vector>

#include "soft/link/wire.hpp"
#include "soft/refusal.hpp"

namespace verbsmith::soft {

template <typename T>
class NumberTable {
 public:
  /// Numbers go round, so that a packet for a destroyed owner does not reach a new one.
  std::uint32_t add(std::uint32_t slot, T& owner) {
    // What was made in another slot, as by the parent of a forked child, is not reachable in this one.
    if (std::exchange(slot_, slot) != slot) clear();
    owners_.resize(size);
    for (std::uint32_t tries = 0; tries < size; ++tries) {
      last_ = (last_ + 1) % size;
      if (owners_[last_] != nullptr) continue;
      owners_[last_] = &owner;
      ++count_;
      return slot << index_bits | last_;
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

  void clear() noexcept {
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
