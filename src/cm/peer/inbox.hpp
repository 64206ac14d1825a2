// Puts fragments together, and keeps the messages until the application takes them.
#pragma once

#include <algorithm>
#include <deque>
#include <optional>

#include "cm/peer/storage.hpp"

namespace verbsmith::detail {

class Inbox {
 public:
  struct Entry {
    std::uint64_t number = 0;
    Message message;
  };

  void begin(std::size_t size) {
    unfinished_ = message_with_room(size);
    missing_ = size;
  }

  /// False if no message lacks that many bytes.
  [[nodiscard]] bool append(std::span<const std::byte> bytes) {
    if (!unfinished_ || bytes.size() > missing_) return false;
    unfinished_->insert(unfinished_->end(), bytes.begin(), bytes.end());
    missing_ -= bytes.size();
    if (missing_ == 0) {
      put({next_number_++, std::move(*unfinished_)});
      unfinished_.reset();
    }
    return true;
  }

  /// One that was taken returns to its old place.
  void put(Entry entry) {
    const std::size_t cost = cost_of(entry);
    const auto place = std::ranges::upper_bound(entries_, entry.number, {}, &Entry::number);
    entries_.insert(place, std::move(entry));
    backlog_ += cost;
  }

  [[nodiscard]] Entry take() noexcept {
    Entry entry = std::move(entries_.front());
    entries_.pop_front();
    backlog_ -= cost_of(entry);
    return entry;
  }

  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }
  /// How much of the next message has come.
  [[nodiscard]] std::size_t arrived() const noexcept { return unfinished_ ? unfinished_->size() : 0; }
  /// The memory that the whole messages take.
  [[nodiscard]] std::size_t backlog() const noexcept { return backlog_; }

 private:
  static std::size_t cost_of(const Entry& entry) noexcept { return sizeof entry + entry.message.size(); }

  std::deque<Entry> entries_;
  std::optional<Message> unfinished_;
  std::size_t missing_ = 0;
  std::size_t backlog_ = 0;
  std::uint64_t next_number_ = 0;
};

}  // namespace verbsmith::detail
