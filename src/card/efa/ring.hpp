// A queue in the card's memory, with its doorbell.
#pragma once

#include <atomic>

#include "card/uverbs/bar.hpp"

namespace verbsmith::card::efa {

class Ring {
 public:
  /// `count` is a power of two. The doorbell has a page of its own, behind the entries.
  Ring(Bar& bar, std::uint32_t count, std::size_t entry_size)
      : pages_(bar.allocate(count * entry_size + Bar::page_size())), count_(count), entry_size_(entry_size) {}

  [[nodiscard]] std::uint32_t count() const noexcept { return count_; }
  [[nodiscard]] std::span<std::byte> entries() const noexcept {
    return {pages_.data.get(), count_ * entry_size_};
  }
  [[nodiscard]] std::span<std::byte> at(std::uint32_t position) const noexcept {
    return entries().subspan((position & (count_ - 1)) * entry_size_, entry_size_);
  }

  [[nodiscard]] std::atomic_ref<std::uint32_t> doorbell() const noexcept {
    return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(pages_.data.get() + mapped_size()));
  }
  /// The count in the doorbell.
  [[nodiscard]] std::uint16_t rung() const noexcept {
    return static_cast<std::uint16_t>(doorbell().load(std::memory_order_acquire));
  }

  // For the provider's `mmap`.

  [[nodiscard]] std::uint64_t offset() const noexcept { return pages_.offset; }
  [[nodiscard]] std::size_t mapped_size() const noexcept { return pages_.size - page_size_; }
  [[nodiscard]] std::uint64_t doorbell_offset() const noexcept { return offset() + mapped_size(); }

 private:
  Bar::Pages pages_;
  std::uint32_t count_;
  std::size_t entry_size_;
  std::size_t page_size_ = Bar::page_size();
};

}  // namespace verbsmith::card::efa
