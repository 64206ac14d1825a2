// Puts fragments together, and keeps the messages until the application takes them.
#pragma once

#include <algorithm>
#include <deque>
#include <optional>

#include "cm/peer/storage.hpp"
#include "support/payload_copy.hpp"

namespace verbsmith::detail {

/// The message that is arriving may be diverted into the buffer of a `recv_into`. It has room of its own even
/// so, untouched, so that taking it back from there cannot fail.
class Inbox {
 public:
  struct Entry {
    std::uint64_t number = 0;
    Message message;
  };

  void begin(std::size_t size) {
    unfinished_ = message_with_room(size);
    size_ = size;
    arrived_ = 0;
    target_.reset();
    is_lost_ = false;
    was_diverted_ = false;
  }

  /// False if no message lacks that many bytes.
  [[nodiscard]] bool append(std::span<const std::byte> bytes) noexcept {
    if (!unfinished_ || bytes.size() > size_ - arrived_) return false;
    if (target_) {
      support::copy_bytes(*target_ + arrived_, bytes.data(), bytes.size());
    } else if (!is_lost_) {
      unfinished_->insert(unfinished_->end(), bytes.begin(), bytes.end());
    }
    arrived_ += bytes.size();
    return true;
  }

  /// The message that has just become whole, if any. It is empty if it was diverted.
  [[nodiscard]] std::optional<Entry> take_whole() noexcept {
    if (!unfinished_ || arrived_ != size_) return std::nullopt;
    std::optional<Entry> whole = Entry{next_number_++, std::move(*unfinished_)};
    unfinished_.reset();
    target_.reset();
    if (is_lost_) whole.reset();
    return whole;
  }

  /// False unless a message is arriving that fits. It is diverted only once, or each of a series of calls
  /// that time out would copy all that has come, there and back.
  [[nodiscard]] bool divert(std::span<std::byte> target) noexcept {
    if (!unfinished_ || was_diverted_ || size_ > target.size()) return false;
    was_diverted_ = true;
    std::ranges::copy(*unfinished_, target.begin());
    unfinished_->clear();
    target_ = target.data();
    return true;
  }

  /// Undoes `divert`.
  void take_back() noexcept {
    if (target_) unfinished_->assign(*target_, *target_ + arrived_);
    target_.reset();
  }

  /// Gives up a message that was diverted into a buffer that has gone.
  void lose_diverted() noexcept { is_lost_ = std::exchange(target_, std::nullopt).has_value(); }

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
  /// The length of the first whole message.
  [[nodiscard]] std::size_t next_size() const noexcept { return entries_.front().message.size(); }
  /// How much has come of the message that began last.
  [[nodiscard]] std::size_t arrived() const noexcept { return arrived_; }
  /// The memory that the whole messages take.
  [[nodiscard]] std::size_t backlog() const noexcept { return backlog_; }

 private:
  static std::size_t cost_of(const Entry& entry) noexcept { return sizeof entry + entry.message.size(); }

  std::deque<Entry> entries_;
  std::optional<Message> unfinished_;
  std::optional<std::byte*> target_;
  bool is_lost_ = false;
  bool was_diverted_ = false;
  std::size_t size_ = 0;
  std::size_t arrived_ = 0;
  std::size_t backlog_ = 0;
  std::uint64_t next_number_ = 0;
};

}  // namespace verbsmith::detail
