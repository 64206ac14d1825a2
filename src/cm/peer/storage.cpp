#include "cm/peer/storage.hpp"

#include <sys/mman.h>
#include <sys/random.h>

#include <atomic>
#include <cerrno>
#include <memory>

#include "verbsmith/cm/operation.hpp"
#include "verbsmith/fork.hpp"

namespace verbsmith::detail {
namespace {

/// malloc reuses smaller blocks by itself, and larger ones are too much to sit on.
constexpr std::size_t smallest_spare = std::size_t{64} << 10;
constexpr std::size_t largest_spare = std::size_t{32} << 20;
constexpr std::size_t huge_page = std::size_t{2} << 20;

/// Under no lock, which a fork could leave held.
std::atomic<Message*> spare = nullptr;

}  // namespace

void prefer_huge_pages(void* memory, std::size_t size) noexcept {
  if (std::align(huge_page, huge_page, memory, size) != nullptr) {
    ::madvise(memory, size / huge_page * huge_page, MADV_HUGEPAGE);
  }
}

Message message_with_room(std::size_t size) {
  if (size >= smallest_spare) {
    const std::unique_ptr<Message> old(spare.exchange(nullptr));
    if (old && size <= old->capacity() && old->capacity() <= 2 * size) return std::move(*old);
  }
  Message message;
  message.reserve(size);
  prefer_huge_pages(message.data(), size);
  return message;
}

void recycle(Message message) {
  if (message.capacity() < smallest_spare || message.capacity() > largest_spare) return;
  message.clear();
  delete spare.exchange(new (std::nothrow) Message(std::move(message)));
}

MemoryRegion allocate_unguessable(const ProtectionDomain& pd, std::size_t size) {
  std::uint64_t random = 0;
  if (::getrandom(&random, sizeof random, GRND_NONBLOCK) < 0) throw Error(errno, "no random numbers");
  // Only a hint, far from the heap and the stack. The kernel picks another address if it cannot use it.
  constexpr std::uint64_t lowest = std::uint64_t{1} << 45;
  void* const hint = reinterpret_cast<void*>(static_cast<std::uintptr_t>(lowest + random % lowest));
  void* const address = ::mmap(hint, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) throw Error(ENOMEM, "no memory for a landing area");
  const std::span bytes(static_cast<std::byte*>(address), size);
  const std::shared_ptr<void> pages(address, [size](void* mapped) { ::munmap(mapped, size); });
  // The members of a pair go in reverse order.
  const auto owner = std::make_shared<std::pair<std::shared_ptr<void>, std::shared_ptr<void>>>(
      pages, keep_from_children(bytes));
  return pd.register_memory(bytes, Access::local_write | Access::remote_write, {.keep_alive = {owner}});
}

}  // namespace verbsmith::detail
