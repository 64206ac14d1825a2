#include "soft/strict/checked_region.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "soft/engine/region.hpp"
#include "soft/engine/scatter_list.hpp"
#include "soft/strict/report/kernel_rules.hpp"

namespace verbsmith::soft::strict {

CheckedRegion::CheckedRegion(Tracker& tracker, const Region& region)
    : tracker_(tracker), place_(tracker.place_at_leisure()), key_(region.key()) {
  is_on_demand = region.allows(IBV_ACCESS_ON_DEMAND);
  start = region.memory_at(region.start());
  end = start + region.length();
  // The program cannot unmap a device's memory, and an on-demand region follows whatever it does.
  is_watched = region.is_on_device();
  if (region.is_on_device()) return;
  tracker.catch_up();
  if (is_on_demand) {
    tracker.pages.add_for_frees(*this);
    return;
  }
  const auto areas = mapped_areas(start, end);
  check_file_mappings(tracker.reporter, place_, region.access(), areas);
  const std::span<const MappedArea> known = areas ? std::span(*areas) : std::span<const MappedArea>();
  is_on_stack_ = !areas || std::ranges::count(known, "[stack]", &MappedArea::name) != 0;
  named_areas_.assign(known.begin(), known.end());
  const auto problem = tracker.pages.add(*this, known);
  const bool can_compare = !known.empty() && std::ranges::count(known, 0U, &MappedArea::inode) == 0;
  if (!problem || !can_compare) named_areas_ = {};
  if (!problem || (can_compare && tracker.pages.is_reading())) return;
  tracker.reporter.say_off(Rule::stale_registration, tracker.pages.is_reading() ? " for some memory" : "",
                           *problem);
}

std::string CheckedRegion::describe(Loss::Kind loss) const {
  return support::format(
      "the memory was {} after it had been registered, as the region with key {:#x} of {} bytes at {:#x}",
      Loss::name_of(loss), key_, size(), start);
}

void CheckedRegion::compare_mappings() {
  const auto now = mapped_areas(start, end);
  if (!now) return;
  for (const MappedArea& old : named_areas_) {
    Range rest = within({old.start, old.end});
    const auto lose_until = [&](std::uintptr_t address) {
      if (address > rest.start) tracker_.pages.mark({{rest.start, address}, Loss::Kind::unmapped});
    };
    for (const MappedArea& area : *now) {
      const bool is_same = area.inode == old.inode && area.name.starts_with(old.name) &&
                           area.start - area.offset == old.start - old.offset;
      if (!is_same || !rest.overlaps({area.start, area.end})) continue;
      lose_until(area.start);
      rest.start = std::min(area.end, rest.end);
    }
    lose_until(rest.end);
  }
}

std::optional<Loss::Kind> CheckedRegion::find_staleness(Range bytes) noexcept {
  if (is_on_demand) return std::nullopt;
  constexpr std::uint64_t interval = 4096;
  constexpr std::uint64_t uses_that_all_look = 256;
  if (!named_areas_.empty()) {
    ++uses_;
    if (uses_ <= uses_that_all_look || uses_ % interval == 0)
      tracker_.attempt([this] { compare_mappings(); });
  } else if (!is_watched) {
    tracker_.reporter.say_off(
        Rule::stale_registration, " for some memory",
        "it was registered before a fork, or before the program closed the device's descriptors");
  }
  return is_stale ? tracker_.pages.staleness(*this, bytes) : std::nullopt;
}

bool CheckedRegion::ask_if_readable(Range bytes) const noexcept {
  if (is_stale && tracker_.pages.staleness(*this, bytes)) return false;
  if (is_watched) return true;
  // Not `prefetch`, whose refusal would be taken for the reason of the program's call.
  constexpr int populate_read = 22;
  constexpr std::uint64_t most_to_fault_in = std::uint64_t{64} << 20;
  const Range pages = bytes.widened(::getpagesize());
  const int callers_errno = errno;
  static const bool can_populate = ::syscall(SYS_madvise, 0L, 0L, populate_read) == 0;  // from Linux 5.14
  // `msync` tells only that they are mapped, which is enough for pages that were readable when registered.
  const bool is_readable =
      can_populate && pages.size() <= most_to_fault_in
          ? ::syscall(SYS_madvise, pages.start, pages.size(), populate_read) == 0
          : !is_on_demand && ::syscall(SYS_msync, pages.start, pages.size(), MS_ASYNC) == 0;
  if (is_on_demand && !can_populate)
    tracker_.reporter.say_off(Rule::buffer_changed, " for on-demand regions",
                              "there is no MADV_POPULATE_READ");
  errno = callers_errno;
  return is_readable;
}

void CheckedRegion::on_revoked() noexcept {
  tracker_.catch_up();
  if (entries_.empty()) return;
  const Finding::Stack cause{"deregistered", &tracker_.place_at_leisure()};
  tracker_.begin_poll();
  while (Entry* entry = entries_.front()) {
    tracker_.charge(*entry,
                    {"the program deregistered a request's region before it had polled the completion",
                     Rule::region_deregistered, cause});
    tracker_.verify_once(*entry);
    tracker_.detach(*entry);
  }
}

void CheckedRegion::keep_pages_of(const RegionCheck& earlier) noexcept {
  const auto& other = static_cast<const CheckedRegion&>(earlier);
  if (!is_on_demand && !other.is_on_demand) tracker_.pages.copy_losses(other, *this);
}

// A NIC would succeed with the old pages. So where there are no new ones, reads give zeros and writes vanish.
bool CheckedRegion::read(const std::byte* from, std::span<std::byte> to) const noexcept {
  if (is_on_demand) return on_demand().read(from, to);
  if (!has_lost(Range::of(from, to.size()))) return copy_out({const_cast<std::byte*>(from)}, to);
  if (!on_demand().read(from, to)) std::ranges::fill(to, std::byte{0});
  return true;
}

[[gnu::flatten]] bool CheckedRegion::write(std::byte* to, Bytes from, RemotePayload* remote) const noexcept {
  if (from.empty()) return true;
  const Range bytes = Range::of(to, from.size());
  if (has_lost(bytes) || is_on_demand) [[unlikely]] {
    if (is_on_demand && can_read(bytes))
      return tracker_.let_device_write(bytes, [&] { return on_demand().write(to, from, remote); });
    tracker_.void_snapshots(bytes);
    return on_demand().write(to, from, remote) || (!is_on_demand && remote == nullptr);
  }
  return tracker_.let_device_write(bytes, [&] {
    return orders_writes() ? tracker_.scrambler.write(to, from, remote) : copy_in({to}, from, remote);
  });
}

std::byte* CheckedRegion::word_at(std::byte* place, std::size_t size) const noexcept {
  const Range bytes = Range::of(place, size);
  const bool may_fault = has_lost(bytes) || is_on_demand;
  std::byte* const word = may_fault ? on_demand().word_at(place, size) : place;
  word != nullptr ? tracker_.expect_atomic(bytes) : tracker_.void_snapshots(bytes);
  return word;
}

bool CheckedRegion::lies_in_place(const std::byte* place, std::size_t size) const noexcept {
  return !is_on_demand && !has_lost(Range::of(place, size));
}

}  // namespace verbsmith::soft::strict
