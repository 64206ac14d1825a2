#include "soft/os/user_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <mutex>

#include "soft/os/descriptor.hpp"
#include "soft/os/memory_map.hpp"
#include "soft/refusal.hpp"

namespace verbsmith::soft {
namespace {

// MADV_POPULATE_READ and MADV_POPULATE_WRITE of Linux 5.14, which older headers lack.
constexpr int populate_read = 22;
constexpr int populate_write = 23;
// Faulting in a larger range could exhaust the memory that a sparse mapping never meant to use.
constexpr std::size_t largest_to_populate = std::size_t{64} << 20;

/// Returns an errno. EINVAL may mean missing rights, or a kernel without the call.
int populate(std::uintptr_t address, std::size_t length, bool writable) noexcept {
  const std::uintptr_t lead = address % static_cast<std::uintptr_t>(::getpagesize());
  const int advice = writable ? populate_write : populate_read;
  return ::madvise(reinterpret_cast<void*>(address - lead), length + lead, advice) == 0 ? 0 : errno;
}

/// False if /proc cannot tell.
bool check_against_maps(std::uintptr_t address, std::uintptr_t end, bool writable) {
  const auto areas = mapped_areas(address, end);
  if (!areas) return false;
  for (const MappedArea& area : *areas) {
    if (area.start > address) break;
    if (!area.is_readable) refuse(EFAULT, "the memory at {:#x} is not readable", address);
    if (writable && !area.is_writable) {
      refuse(EFAULT, "the memory at {:#x} is read-only, and write access was asked for", address);
    }
    address = area.end;
  }
  if (address < end) refuse(EFAULT, "the memory at {:#x} is not mapped", address);
  return true;
}

}  // namespace

void check_mapped(std::uintptr_t address, std::size_t length, bool writable) {
  // The last page alone still shows a mapping that reaches past the end of its file.
  const bool whole = length <= largest_to_populate;
  const int error = whole ? populate(address, length, writable) : populate(address + length - 1, 1, writable);
  if (whole && error == 0) return;
  const bool mapped = check_against_maps(address, address + length, writable);
  if (error == EFAULT || (error == ENOMEM && !mapped)) {
    refuse(EFAULT, "some of the {} bytes at {:#x} are not mapped, or lie past the end of their file", length,
           address);
  }
  if (error == ENOMEM) refuse(ENOMEM, "there is no memory to back the {} bytes at {:#x}", length, address);
}

bool prefetch(std::uintptr_t address, std::size_t length, bool writable) noexcept {
  return errno_result([&] { check_mapped(address, length, writable); }) == 0;
}

bool copy_without_fault(std::byte* to, const std::byte* from, std::size_t length) noexcept {
  static Descriptor& buffer = *new Descriptor;  // NOLINT(bugprone-unhandled-exception-at-new)
  // Each caller holds a lock that fork waits for, so this one needs no fork handler.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (buffer.get() < 0) {
    errno_result([] { buffer = Descriptor([] { return ::memfd_create("verbsmith-copy", MFD_CLOEXEC); }); });
  }
  // The raw system calls are no points of cancellation, and no sanitizer checks their ranges first.
  const auto size = static_cast<long>(length);
  return ::syscall(SYS_pwrite64, buffer.number(), from, length, off_t{0}) == size &&
         ::syscall(SYS_pread64, buffer.number(), to, length, off_t{0}) == size;
}

// A NIC reaches a dma-buf through its exporter. The soft device can only map it.
DmaBufPages map_dma_buf(int descriptor, std::uint64_t offset, std::size_t length, bool writable) {
  constexpr long dma_buf_magic = 0x444d4142;
  // Programs pass -1 to learn whether the device has dma-bufs.
  if (descriptor < 0) refuse_probe(EBADF, "{} is no descriptor of a dma-buf", descriptor);
  struct stat file{};
  struct statfs system{};
  if (::fstat(descriptor, &file) != 0 || ::fstatfs(descriptor, &system) != 0)
    refuse(EBADF, "the descriptor {} is not open", descriptor);
  const bool is_memfd = system.f_type != dma_buf_magic;
  if (is_memfd && ::fcntl(descriptor, F_GET_SEALS) < 0)
    refuse(EINVAL, "the descriptor {} is neither a dma-buf nor a memfd", descriptor);
  const auto size = static_cast<std::uint64_t>(file.st_size);
  if (offset > size || length > size - offset)
    refuse(EINVAL, "{} bytes at offset {} do not fit in a dma-buf of {} bytes", length, offset, size);

  const std::size_t lead = offset % static_cast<unsigned>(::getpagesize());
  const std::size_t mapped = lead + length;
  void* pages = ::mmap(nullptr, mapped, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, descriptor,
                       static_cast<off_t>(offset - lead));
  if (pages == MAP_FAILED) {
    const int code = errno;
    if (code == ENOMEM) refuse_errno("map the dma-buf");
    if (writable && (code == EACCES || (code == EPERM && is_memfd)))
      refuse(code, "the dma-buf is read-only, and write access was asked for");
    refuse(EOPNOTSUPP, "the soft device takes only a dma-buf that the CPU can map, and mmap gave errno {}",
           code);
  }
  const std::shared_ptr<void> mapping(pages, [mapped](void* start) { ::munmap(start, mapped); });
  return {{mapping, static_cast<std::byte*>(pages) + lead}, is_memfd};
}

}  // namespace verbsmith::soft
