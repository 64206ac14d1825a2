// The card's own memory, which a provider maps through the device's node. It is a sparse file in memory, and
// the node is that file, so `mmap` needs no hook.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>

#include "card/card.hpp"
#include "soft/os/descriptor.hpp"

namespace verbsmith::card {

/// Its members throw a Refusal, and need the engine's lock.
class Bar : public std::enable_shared_from_this<Bar> {
 public:
  /// A driver may use the pages below this as it likes.
  static constexpr std::size_t fixed_pages = 1 << 12;

  struct Pages {
    std::uint64_t offset = 0;  ///< for `mmap`
    std::size_t size = 0;
    std::shared_ptr<std::byte[]> data;  ///< the pages are zeroed and free again when this goes
  };

  explicit Bar(const Device& device);

  static std::size_t page_size() noexcept;

  /// A new descriptor for the application, or -1 with errno set.
  [[nodiscard]] int open(bool close_on_exec) const noexcept;
  [[nodiscard]] ino_t inode() const noexcept { return inode_; }

  /// Whole pages of zeros.
  Pages allocate(std::size_t size);
  /// Maps some of the fixed pages.
  Pages map(std::uint64_t first_page, std::size_t size);

 private:
  void grow(std::uint64_t end);
  Pages map_range(std::uint64_t offset, std::size_t size, bool is_allocated);

  Descriptor file_;
  ino_t inode_ = 0;
  int device_index_;
  std::uint64_t end_ = 0;
  std::multimap<std::size_t, std::uint64_t> free_;  ///< offsets, by size
};

}  // namespace verbsmith::card
