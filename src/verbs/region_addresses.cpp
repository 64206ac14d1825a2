#include "verbs/region_addresses.hpp"

#include <pthread.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <tuple>

#include "support/format.hpp"
#include "verbs/mutex.hpp"
#include "verbsmith/work_request.hpp"

namespace verbsmith::detail {
namespace {

/// Addresses that can be read without asking the kernel. As it begins, all zeros, it admits them all: a key
/// that no region of ours ever had is the program's own business.
class ReadableRange {
 public:
  [[nodiscard]] bool admits(std::uint64_t address) const noexcept {
    return address - first_.load(order) <= ~inverted_span_.load(order);
  }

  void set(std::uint64_t first, std::uint64_t last) noexcept {
    first_.store(first, order);
    inverted_span_.store(~(last - first), order);
  }
  void clear() noexcept { set(UINT64_MAX, UINT64_MAX); }

 private:
  static constexpr auto order = std::memory_order_relaxed;

  std::atomic<std::uint64_t> first_ = 0;
  std::atomic<std::uint64_t> inverted_span_ = 0;
};

constexpr std::size_t bucket_count = 4096;

/// A key is an index, then 8 bits that vary.
std::size_t bucket_of(std::uint32_t lkey) noexcept { return (lkey ^ lkey >> 8) % bucket_count; }

/// Each is of a living region. Keys that share a bucket cost each other a look at the directory.
constinit std::array<ReadableRange, bucket_count> readable_ranges;

/// Also true where the kernel will not say.
bool is_readable(std::uint64_t address) {
  char byte = 0;
  const iovec local{&byte, 1};
  const iovec remote{reinterpret_cast<void*>(address), 1};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) >= 0 || errno != EFAULT;
}

}  // namespace

constinit std::atomic<std::size_t> relocated_regions = 0;

/// The living regions, by their keys.
class RegionDirectory {
 public:
  /// Never destroyed, since a static handle may outlive any other static.
  static RegionDirectory& get() {
    static RegionDirectory* const instance = [] {
      auto* created = new RegionDirectory;
      const auto unlock = [] { get().mutex_.unlock(); };
      pthread_atfork([] { get().mutex_.lock(); }, unlock, unlock);
      return created;
    }();
    return *instance;
  }

  void add(AddressRecord& record) noexcept {
    const std::lock_guard lock(mutex_);
    record.next_ = std::exchange(buckets_[bucket_of(record.lkey_)], &record);
    if (record.relocated_) ++relocated_regions;
    publish(record);
  }

  void remove(const AddressRecord& record) noexcept {
    const std::lock_guard lock(mutex_);
    AddressRecord** link = &buckets_[bucket_of(record.lkey_)];
    while (*link != &record) link = &(*link)->next_;
    *link = record.next_;
    if (record.relocated_) --relocated_regions;
    readable_ranges[bucket_of(record.lkey_)].clear();
  }

  /// Whether the entry lies in a living region's own bytes. If so, the next one there needs no look.
  bool vouches_for(const ibv_sge& entry) {
    const std::lock_guard lock(mutex_);
    for (const AddressRecord* record = buckets_[bucket_of(entry.lkey)]; record != nullptr;
         record = record->next_) {
      if (record->lkey_ != entry.lkey || record->relocated_ || entry.addr - record->iova_ >= record->size_)
        continue;
      publish(*record);
      return true;
    }
    return false;
  }

  bool is_relocated(const ibv_device* device, std::uint32_t lkey) {
    const std::lock_guard lock(mutex_);
    for (const AddressRecord* record = buckets_[bucket_of(lkey)]; record != nullptr; record = record->next_) {
      if (record->lkey_ == lkey && record->device_ == device && record->relocated_) return true;
    }
    return false;
  }

 private:
  static void publish(const AddressRecord& record) noexcept {
    ReadableRange& range = readable_ranges[bucket_of(record.lkey_)];
    if (record.relocated_ || record.size_ == 0) return range.clear();
    range.set(record.iova_, record.iova_ + record.size_ - 1);
  }

  Uninterrupted<std::mutex> mutex_;
  std::array<AddressRecord*, bucket_count> buckets_{};
};

namespace {

/// The kernel's answer is not kept: memory that no region holds may be unmapped at any time.
[[gnu::cold, gnu::noinline]] void probe(const ibv_sge& entry) {
  if (entry.lkey == 0 || entry.length == 0 || RegionDirectory::get().vouches_for(entry)) return;
  const std::uint64_t last = entry.addr + entry.length - 1;
  const bool spans_pages = (entry.addr ^ last) >= static_cast<std::uint64_t>(getpagesize());
  if (is_readable(entry.addr) && (!spans_pages || is_readable(last))) return;
  throw Error(EFAULT, support::format(
                          "cannot send {} bytes inline: there is no memory at {:#x}. Their region is gone, "
                          "or has an iova that is not its address",
                          entry.length, entry.addr));
}

}  // namespace

void AddressRecord::update(const ibv_mr& region, const RegionView& view) noexcept {
  // An implicit or a null region has no bytes, but takes any address as it is.
  const bool relocated =
      view.size != SIZE_MAX &&
      (view.bytes.empty() || view.iova != reinterpret_cast<std::uintptr_t>(view.bytes.data()));
  const ibv_device* device = region.context != nullptr ? region.context->device : nullptr;
  const auto next = std::tuple(device, region.lkey, view.iova, view.size, relocated);
  auto recorded = std::tie(device_, lkey_, iova_, size_, relocated_);
  if (on_record_ && recorded == next) return;
  withdraw();
  recorded = next;
  on_record_ = true;
  RegionDirectory::get().add(*this);
}

void AddressRecord::withdraw() noexcept {
  if (on_record_) RegionDirectory::get().remove(*this);
}

void check_inline(const ibv_sge* entries, int count) {
  for (; count > 0; --count, ++entries) {
    if (!readable_ranges[bucket_of(entries->lkey)].admits(entries->addr)) [[unlikely]]
      probe(*entries);
  }
}

void refuse_scatter_to_iova(const ibv_context* context, const ibv_sge* entries, int count, const char* what) {
  for (std::uint64_t offset = 0; count > 0 && offset < room_in_mlx5_entry; --count, ++entries) {
    offset += entries->length;
    if (entries->length == 0 || readable_ranges[bucket_of(entries->lkey)].admits(entries->addr) ||
        !RegionDirectory::get().is_relocated(context->device, entries->lkey)) {
      continue;
    }
    throw Error(
        EINVAL,
        support::format("cannot post {}: its region has an iova that is not its address, and libmlx5 would "
                        "copy a small message to {:#x}. Register the region before creating the QP, or set "
                        "MLX5_SCATTER_TO_CQE=0",
                        what, entries->addr));
  }
}

}  // namespace verbsmith::detail
