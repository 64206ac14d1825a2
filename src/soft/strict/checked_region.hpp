// A region under strict mode: whether its pages are still those that were registered, and the device's
// accesses.
#pragma once

#include "soft/engine/checker.hpp"
#include "soft/strict/tracker.hpp"

namespace verbsmith::soft::strict {

class CheckedRegion final : public RegionCheck, public WatchedPages {
 public:
  CheckedRegion(Tracker& tracker, const Region& region);
  CheckedRegion(const CheckedRegion&) = delete;
  CheckedRegion& operator=(const CheckedRegion&) = delete;
  ~CheckedRegion() override { tracker_.pages.remove(*this); }

  /// Of the requests that name it, the oldest first.
  [[nodiscard]] List<Entry>& entries() noexcept { return entries_; }
  [[nodiscard]] Place& place() const noexcept { return place_; }
  [[nodiscard]] bool is_on_stack() const noexcept { return is_on_stack_; }

  /// How a page of these bytes was lost since the registration, if any was. For a request that uses them.
  [[nodiscard]] std::optional<Loss::Kind> staleness(Range bytes) noexcept {
    return is_sure() ? std::nullopt : find_staleness(bytes);
  }
  [[nodiscard]] std::string describe(Loss::Kind loss) const;
  /// False if reading them might fault.
  [[nodiscard]] bool can_read(Range bytes) const noexcept { return is_sure() || ask_if_readable(bytes); }

  void on_revoked() noexcept override;
  void keep_pages_of(const RegionCheck& earlier) noexcept override;
  [[nodiscard]] bool read(const std::byte* from, std::span<std::byte> to) const noexcept override;
  [[nodiscard]] bool write(std::byte* to, Bytes from, RemotePayload* remote) const noexcept override;
  [[nodiscard]] std::byte* word_at(std::byte* place, std::size_t size) const noexcept override;
  [[nodiscard]] bool lies_in_place(const std::byte* place, std::size_t size) const noexcept override;
  [[nodiscard]] bool orders_writes() const noexcept override {
    return tracker_.reporter.is_on(Rule::unordered_bytes);
  }

  /// Covers the bytes to which a card's provider may have yet to copy small messages.
  Range provider_writes;

 private:
  [[nodiscard]] bool is_sure() const noexcept {
    return is_watched.load(std::memory_order_relaxed) && !is_stale.load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool has_lost(Range bytes) const noexcept {
    tracker_.catch_up();
    return is_stale.load(std::memory_order_relaxed) && tracker_.pages.staleness(*this, bytes);
  }
  [[gnu::noinline]] std::optional<Loss::Kind> find_staleness(Range bytes) noexcept;
  [[nodiscard, gnu::noinline]] bool ask_if_readable(Range bytes) const noexcept;
  void compare_mappings();

  Tracker& tracker_;
  Place& place_;
  std::uint32_t key_;
  bool is_on_stack_ = false;
  /// Files and System V memory of which the kernel does not tell. They are looked up again now and then.
  std::vector<MappedArea> named_areas_;
  std::uint64_t uses_ = 0;
  List<Entry> entries_;
};

}  // namespace verbsmith::soft::strict
