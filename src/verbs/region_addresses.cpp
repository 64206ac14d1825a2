#include "verbs/region_addresses.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>

#include "support/format.hpp"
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

/// Keys that share a range cost each other a system call, and nothing else.
ReadableRange& range_of(std::uint32_t lkey) noexcept {
  static constinit std::array<ReadableRange, 4096> ranges;
  return ranges[(lkey ^ lkey >> 8) % ranges.size()];  // a key is an index, then 8 bits that vary
}

constinit std::atomic<std::size_t> relocated_regions = 0;

/// Also true where the kernel will not say.
bool is_readable(std::uint64_t address) {
  char byte = 0;
  const iovec local{&byte, 1};
  const iovec remote{reinterpret_cast<void*>(address), 1};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) >= 0 || errno != EFAULT;
}

[[gnu::cold, gnu::noinline]] void probe(const ibv_sge& entry) {
  if (entry.lkey == 0 || entry.length == 0) return;
  if (!is_readable(entry.addr) || !is_readable(entry.addr + entry.length - 1)) {
    throw Error(EFAULT, support::format(
                            "cannot send {} bytes inline: there is no memory at {:#x}. Their region is gone, "
                            "or has an iova that is not its address",
                            entry.length, entry.addr));
  }
  const auto within_page = static_cast<std::uint64_t>(getpagesize()) - 1;
  range_of(entry.lkey).set(entry.addr & ~within_page, entry.addr | within_page);
}

}  // namespace

void AddressRecord::update(std::uint32_t lkey, const RegionView& view) noexcept {
  withdraw();
  lkey_ = lkey;
  // An implicit or a null region has no bytes, but takes any address as it is.
  relocated_ = view.size != SIZE_MAX &&
               (view.bytes.empty() || view.iova != reinterpret_cast<std::uintptr_t>(view.bytes.data()));
  if (relocated_) ++relocated_regions;
  if (relocated_ || view.size == 0) return range_of(lkey).clear();
  range_of(lkey).set(view.iova, view.iova + view.size - 1);
}

void AddressRecord::withdraw() noexcept {
  if (lkey_) range_of(*lkey_).clear();
  if (relocated_) --relocated_regions;
}

bool has_relocated_regions() noexcept { return relocated_regions != 0; }

void check_inline(const ibv_sge* entries, int count) {
  for (; count > 0; --count, ++entries) {
    if (!range_of(entries->lkey).admits(entries->addr)) [[unlikely]]
      probe(*entries);
  }
}

}  // namespace verbsmith::detail
