#include "soft/strict/memory/page_watch.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <sys/ioctl.h>
#include <climits>
#include <cstdio>
#include <cstring>

#include "soft/os/clock.hpp"
#include "soft/os/descriptor.hpp"
#include "soft/os/worker.hpp"
#include "soft/refusal.hpp"
#include "support/format.hpp"

namespace verbsmith::soft::strict {
namespace {

constexpr Range all_addresses{0, UINTPTR_MAX};

std::uintptr_t page_size() noexcept { return static_cast<std::uintptr_t>(::getpagesize()); }

/// Of `stale_pages`.
std::pair<std::ptrdiff_t, std::ptrdiff_t> page_numbers(const WatchedPages& pages, Range range) noexcept {
  const Range part = range.within(pages).widened(page_size());
  const std::uintptr_t first = pages.widened(page_size()).start;
  return {(part.start - first) / page_size(), (part.end - first) / page_size()};
}

/// No page is ever protected, so there are no faults to serve, and no privilege is needed.
int open_userfaultfd() noexcept {
  // The newer constants, which older headers lack.
  constexpr int user_mode_only = 1;
  constexpr std::uint64_t shared_memory = 1U << 12;
  constexpr std::uint64_t any_memory = 1U << 15;
  constexpr std::uint64_t events =
      UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP;
  for (const std::uint64_t features : {events | shared_memory | any_memory, events | shared_memory, events}) {
    long file = ::syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | user_mode_only);
    if (file < 0 && errno == EINVAL) file = ::syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return -1;
    uffdio_api handshake{.api = UFFD_API, .features = features};
    if (::syscall(SYS_ioctl, file, UFFDIO_API, &handshake) == 0) return static_cast<int>(file);
    const int error = errno;
    ::syscall(SYS_close, file);
    errno = error;
  }
  return -1;
}

/// MADV_REMOVE takes the pages of a shared mapping, and MADV_DONTNEED leaves them, but their events are the
/// same. The thread that has caused one waits in its call until that is read.
bool does_a_thread_punch_a_hole() noexcept {
  const long tasks = ::syscall(SYS_openat, AT_FDCWD, "/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  bool does = false;
  alignas(dirent64) std::array<char, 2048> entries{};
  for (long size = 0;
       !does && (size = ::syscall(SYS_getdents64, tasks, entries.data(), entries.size())) > 0;) {
    for (long at = 0; !does && at < size;) {
      const auto& task = *reinterpret_cast<const dirent64*>(&entries[at]);
      at += task.d_reclen;
      std::array<char, 320> text{};
      std::snprintf(text.data(), text.size(), "%s/syscall", task.d_name);
      const long file = ::syscall(SYS_openat, tasks, text.data(), O_RDONLY | O_CLOEXEC);
      if (file < 0) continue;
      // It may have sent its event, and not yet be asleep.
      for (int tries = 0; tries < 3; ++tries) {
        text.fill(0);
        ::syscall(SYS_pread64, file, text.data(), text.size() - 1, off_t{0});
        if (text[0] != 'r') break;
        ::sched_yield();
      }
      ::syscall(SYS_close, file);
      std::array<unsigned long, 4> call{};
      char* rest = text.data();
      for (unsigned long& word : call) word = std::strtoul(rest, &rest, 0);
      does = call[0] == SYS_madvise && call[3] == MADV_REMOVE;
    }
  }
  if (tasks >= 0) ::syscall(SYS_close, tasks);
  return does;
}

}  // namespace

const char* Loss::name_of(Kind kind) noexcept {
  constexpr std::array names{"unmapped", "moved by mremap", "discarded by madvise", "freed"};
  return names[static_cast<std::size_t>(kind)];
}

class PageWatch::Lock {
 public:
  explicit Lock(PageWatch& watch, std::uint64_t most_tries = UINT64_MAX) noexcept {
    for (; watch.is_locked_.exchange(true, std::memory_order_acquire); ::sched_yield()) {
      if (--most_tries == 0) return;
    }
    held_ = &watch;
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {
    if (held_ != nullptr) held_->is_locked_.store(false, std::memory_order_release);
  }
  explicit operator bool() const noexcept { return held_ != nullptr; }

 private:
  PageWatch* held_ = nullptr;
};

class PageWatch::Reader final : public Worker {
 public:
  explicit Reader(PageWatch& watch) noexcept : watch_(watch) {}

  /// Returns an errno.
  int start() {
    events_ = Descriptor(open_userfaultfd);
    if (!events_) return errno;
    wakeup_ = Descriptor([] { return ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
    if (!wakeup_) return errno;
    if (const int error = start_thread("verbsmith-pages")) return error;
    // A thread allocates as it starts.
    while (!is_ready_) ::sched_yield();
    return 0;
  }

  [[nodiscard]] bool is_reading() const noexcept { return !has_ended_ && events_.get() >= 0; }

  /// Returns an errno.
  [[nodiscard]] int watch(Range pages) const noexcept {
    uffdio_register wanted{.range = {pages.start, pages.size()}, .mode = UFFDIO_REGISTER_MODE_WP};
    return ::syscall(SYS_ioctl, events_.number(), UFFDIO_REGISTER, &wanted) == 0 ? 0 : errno;
  }

  /// Older kernels would also end the watch of another userfaultfd. Asking for ours first fails if there is
  /// one.
  void unwatch(Range pages) const noexcept {
    uffdio_range range{pages.start, pages.size()};
    if (watch(pages) == 0) ::syscall(SYS_ioctl, events_.number(), UFFDIO_UNREGISTER, &range);
  }

  /// The event of an unmapping is sent after the range is free again, so it could be taken for one of the
  /// next region there. Until it has been read, the kernel refuses this empty request with another errno.
  void await_events() const noexcept {
    for (const Time end = read_clock() + second; read_clock() < end; ::sched_yield()) {
      uffdio_zeropage nothing{};
      if (::syscall(SYS_ioctl, events_.number(), UFFDIO_ZEROPAGE, &nothing) == 0 || errno != EAGAIN) return;
    }
  }

 private:
  void run() noexcept override {
    is_ready_ = true;
    // Should the program close the descriptor, this wait alone would keep the file open, and its threads
    // waiting.
    constexpr int check_interval_ms = 1000;
    std::array<pollfd, 2> wanted{{{events_.number(), POLLIN, 0}, {wakeup_.number(), POLLIN, 0}}};
    while (::poll(wanted.data(), wanted.size(), check_interval_ms), !is_stopping() && events_.get() >= 0) {
      if (wanted[0].revents != 0) take_event();
      if (wanted[1].revents != 0) wanted[1].fd = -1;
    }
    watch_.unwatch_all();
    // Now, since nobody would read it; and not by `reset`, which takes a lock.
    if (const int file = events_.get(); file >= 0) ::syscall(SYS_close, file);
    has_ended_ = true;
  }

  void take_event() noexcept {
    const bool spares_shared = watch_.shared_regions_ == 0 || !does_a_thread_punch_a_hole();
    const Lock lock(watch_);
    // First, since the read lets the other thread go on.
    watch_.has_news_ = true;
    uffd_msg event{};
    if (::syscall(SYS_read, events_.number(), &event, sizeof event) != sizeof event) return;
    const Range removed{event.arg.remove.start, event.arg.remove.end};
    const auto [from, to, length] = event.arg.remap;
    if (event.event == UFFD_EVENT_UNMAP) watch_.record({removed, Loss::Kind::unmapped}, false);
    if (event.event == UFFD_EVENT_REMOVE) watch_.record({removed, Loss::Kind::discarded}, spares_shared);
    if (event.event == UFFD_EVENT_REMAP && from != to)
      watch_.record({{from, from + length}, Loss::Kind::moved}, false);
  }

  bool wake() noexcept override { return ::eventfd_write(wakeup_.get(), 1) == 0; }

  PageWatch& watch_;
  Descriptor events_;
  Descriptor wakeup_;
  std::atomic<bool> is_ready_ = false;
  std::atomic<bool> has_ended_ = false;
};

PageWatch::PageWatch() : process_(::getpid()) {
  constexpr std::size_t usual_most_regions = 1024;  // it cannot grow, which would allocate under the lock
  regions_.reserve(usual_most_regions);
  constexpr std::size_t most_losses = 65536;  // of which only the pages that get used take memory
  losses_.reserve(most_losses);
  taken_losses_.reserve(most_losses);
}

bool PageWatch::is_of_this_process() const noexcept { return process_ == ::getpid(); }

bool PageWatch::is_reading() const noexcept { return reader_ && reader_->is_reading(); }

std::optional<std::string> PageWatch::add(WatchedPages& pages, std::span<const MappedArea> areas) {
  const Range own = pages.widened(page_size());
  pages.stale_pages.resize(own.size() / page_size());
  pages.is_shared = std::ranges::any_of(areas, &MappedArea::is_shared);
  if (refusal_.empty() && !is_reading()) {
    if (reader_) reader_->join();
    reader_ = std::make_shared<Reader>(*this);
    if (const int error = reader_->start()) {
      reader_.reset();
      refusal_ = support::format("userfaultfd fails: {}", std::strerror(error));
    }
  }
  std::optional<std::string> problem;
  if (!reader_) {
    problem = refusal_;
  } else if (std::ranges::any_of(areas,
                                 [](const MappedArea& area) { return area.name.starts_with("/SYSV"); })) {
    problem = "shmdt has no event";
  } else {
    // Whole mappings, since watching a part would split one, and `mremap` refuses to span two.
    pages.mappings = areas.empty() ? own : Range{areas.front().start, areas.back().end};
    int error = reader_->watch(pages.mappings);
    if (error != 0) error = reader_->watch(pages.mappings = own);
    if (error != 0)
      problem = error == EBUSY ? "the program watches it with a userfaultfd of its own"
                               : support::format("userfaultfd cannot watch it: {}", std::strerror(error));
  }
  if (reader_) reader_->await_events();
  const Lock lock(*this);
  pages.is_watched = !problem;
  regions_.insert(pages);
  shared_regions_ += pages.is_shared ? 1 : 0;
  count_granules(pages, 1);
  return problem;
}

void PageWatch::add_for_frees(WatchedPages& pages) noexcept {
  const Lock lock(*this);
  regions_.insert(pages);
  count_granules(pages, 1);
}

void PageWatch::remove(WatchedPages& pages) noexcept {
  if (!pages.is_indexed()) return;
  {
    const Lock lock(*this);
    regions_.erase(pages);
    shared_regions_ -= pages.is_shared ? 1 : 0;
    count_granules(pages, -1);
  }
  if (!pages.is_watched) return;
  const int callers_errno = errno;
  try {
    release_mappings(pages);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): they stay watched
  }
  errno = callers_errno;
}

bool PageWatch::is_any_watched(Range range) const noexcept {
  bool is_any = false;
  regions_.for_each_overlapping(range, [&](const WatchedPages& pages) { is_any |= pages.is_watched; });
  return is_any;
}

// A watched mapping merges with no neighbour, so that `mremap` across both fails. It may have grown
// meanwhile, and letting go of a part would split it.
void PageWatch::release_mappings(const WatchedPages& pages) {
  if (is_any_watched(pages.mappings) || !is_reading() || !is_of_this_process()) return;
  const auto areas = mapped_areas(pages.mappings.start, pages.mappings.end);
  if (!areas) return reader_->unwatch(pages.mappings);
  for (const MappedArea& area : *areas) {
    if (!is_any_watched({area.start, area.end})) reader_->unwatch({area.start, area.end});
  }
}

void PageWatch::copy_losses(const WatchedPages& from, WatchedPages& to) noexcept {
  const Lock lock(*this);
  if (!from.is_stale || from.stale_pages.size() != to.stale_pages.size()) return;
  to.stale_pages = from.stale_pages;  // which does not allocate, at the same size
  to.latest_loss = from.latest_loss;
  to.is_stale = true;
}

void PageWatch::count_granules(Range range, int change) noexcept {
  const std::uintptr_t first = range.start >> granule_shift;
  const std::uintptr_t count = std::min(((range.end - 1) >> granule_shift) - first + 1, granules_.size());
  for (std::uintptr_t step = 0; step < count; ++step) granules_[(first + step) % granules_.size()] += change;
}

void PageWatch::record(const Loss& loss, bool spares_shared) noexcept {
  if (loss.range.size() == 0) return;
  bool matters = false;
  regions_.for_each_overlapping(loss.range, [&](WatchedPages& pages) {
    if (spares_shared && pages.is_shared) return;
    if (pages.is_on_demand && loss.kind != Loss::Kind::freed) return;
    matters = true;
    if (loss.kind == Loss::Kind::freed) return;
    const auto [first, end] = page_numbers(pages, loss.range);
    // A move is followed by the unmapping of what it has left.
    if (!pages.stale_pages[first]) pages.latest_loss = loss.kind;
    std::fill(pages.stale_pages.begin() + first, pages.stale_pages.begin() + end, true);
    pages.is_stale = true;
  });
  if (!matters) return;
  if (losses_.size() < losses_.capacity())
    losses_.push_back(loss);
  else
    untold_ = untold_.joined(loss.range);
  has_news_ = true;
}

void PageWatch::mark(const Loss& loss) noexcept {
  const Lock lock(*this);
  record(loss, false);
}

void PageWatch::note_free(Range block, std::uintptr_t caller) noexcept {
  const std::uintptr_t first = block.start >> granule_shift;
  const std::uintptr_t last = std::min(block.end >> granule_shift, first + granules_.size());
  for (std::uintptr_t granule = first;
       granules_[granule % granules_.size()].load(std::memory_order_relaxed) == 0; ++granule) {
    if (granule == last) return;
  }
  // The holder may be a thread that a fork has left behind, or one that this signal handler has interrupted.
  constexpr std::uint64_t tries_a_round = 1000;
  for (Time end = 0; end == 0 || (is_of_this_process() && read_clock() < end);) {
    if (const Lock lock(*this, tries_a_round); lock) return record({block, Loss::Kind::freed, caller}, false);
    if (end == 0) end = read_clock() + second;
  }
  has_missed_a_free_ = true;
  has_news_ = true;
}

std::optional<Loss::Kind> PageWatch::staleness(const WatchedPages& pages, Range range) noexcept {
  if (!range.overlaps(pages)) return std::nullopt;
  const auto [first, end] = page_numbers(pages, range);
  const Lock lock(*this);
  const auto begin = pages.stale_pages.begin();
  if (std::find(begin + first, begin + end, true) == begin + end) return std::nullopt;
  return pages.latest_loss;
}

PageWatch::News PageWatch::take_news() noexcept {
  const Lock lock(*this);
  taken_losses_.swap(losses_);
  losses_.clear();
  has_news_ = false;
  if (has_missed_a_free_.exchange(false)) untold_ = all_addresses;
  return {taken_losses_, std::exchange(untold_, {})};
}

void PageWatch::unwatch_all() noexcept {
  const Lock lock(*this);
  regions_.for_each_overlapping(all_addresses, [](WatchedPages& pages) { pages.is_watched = false; });
}

void PageWatch::rest() noexcept {
  if (!reader_ || !regions_.empty()) return;
  // A child that was made without fork's handlers keeps the file open, and an unmapping would wait for it to
  // read. `mremap` takes a watch along, so any mapping may have one.
  if (is_reading() && is_of_this_process()) {
    errno_result([this] {
      for (const MappedArea& area : mapped_areas(0, UINTPTR_MAX).value_or(std::vector<MappedArea>()))
        reader_->unwatch({area.start, area.end});
    });
    reader_->await_events();
  }
  reader_->stop();
  std::exchange(reader_, nullptr)->join();
}

void PageWatch::after_fork() noexcept {
  is_locked_ = false;
  reader_.reset();
  process_ = ::getpid();
  losses_.clear();
  untold_ = {};
  has_missed_a_free_ = false;
  unwatch_all();
}

}  // namespace verbsmith::soft::strict
