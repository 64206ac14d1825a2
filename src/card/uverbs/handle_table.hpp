// From a handle to its object. Each post and poll looks one up.
#pragma once

#include <array>
#include <atomic>
#include <deque>

#include "card/card.hpp"

namespace verbsmith::card {

class Object;

/// Its blocks never move, so that a reader needs no lock. They are never freed either: objects outlive
/// `exit`.
class HandleTable {
 public:
  std::uint32_t add(Object& object) {
    if (free_ == nullptr) free_ = new std::deque<std::uint32_t>;
    std::uint32_t handle = highest_ + 1;
    // A handle waits for a while before it is used again, so that a stale one is refused.
    if (free_->size() > block_size) {
      handle = free_->front();
      free_->pop_front();
    } else {
      if (handle == block_size * block_size) refuse(ENOMEM, "the card has its limit of {} objects", handle);
      if (blocks_[handle / block_size] == nullptr) blocks_[handle / block_size] = new Block{};
      highest_ = handle;
    }
    entry(handle) = &object;
    return handle;
  }

  void remove(std::uint32_t handle) noexcept {
    entry(handle) = nullptr;
    errno_result([&] { free_->push_back(handle); });
  }

  [[nodiscard]] Object* find(std::uint32_t handle) const noexcept {
    return handle / block_size < block_size && blocks_[handle / block_size] != nullptr ? entry(handle).load()
                                                                                       : nullptr;
  }

 private:
  static constexpr std::uint32_t block_size = 1 << 12;
  using Block = std::array<std::atomic<Object*>, block_size>;

  [[nodiscard]] std::atomic<Object*>& entry(std::uint32_t handle) const noexcept {
    return (*blocks_[handle / block_size].load())[handle % block_size];
  }

  std::array<std::atomic<Block*>, block_size> blocks_{};
  std::deque<std::uint32_t>* free_ = nullptr;
  std::uint32_t highest_ = 0;
};

}  // namespace verbsmith::card
