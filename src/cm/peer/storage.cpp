#include "cm/peer/storage.hpp"

#include <sys/mman.h>

#include <atomic>
#include <memory>

#include "verbsmith/cm/operation.hpp"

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

}  // namespace verbsmith::detail
