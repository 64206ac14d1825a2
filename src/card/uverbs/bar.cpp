#include "card/uverbs/bar.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/device_tree.hpp"
#include "support/fork.hpp"

namespace verbsmith::card {

Bar::Bar(const Device& device)
    : file_([] { return ::memfd_create("verbsmith-card", MFD_CLOEXEC); }, Descriptor::InChild::kept),
      device_index_(device.index()) {
  struct stat status{};
  if (!file_ || ::fstat(file_.number(), &status) != 0 ||
      ::fchmod(file_.number(), support::device_tree::open_node_mode) != 0)
    refuse_errno("make the card's memory");
  inode_ = status.st_ino;
  // From there a `write` fails, as one does that is no command.
  ::lseek(file_.number(), INT64_MAX, SEEK_SET);
  grow(fixed_pages * page_size());
}

std::size_t Bar::page_size() noexcept { return static_cast<std::size_t>(::getpagesize()); }

int Bar::open(bool close_on_exec) const noexcept {
  return ::fcntl(file_.get(), close_on_exec ? F_DUPFD_CLOEXEC : F_DUPFD, 0);
}

void Bar::grow(std::uint64_t end) {
  if (::ftruncate(file_.get(), static_cast<off_t>(end) + device_index_) != 0)
    refuse_errno("enlarge the card's memory");
  end_ = end;
}

Bar::Pages Bar::allocate(std::size_t size) {
  size = (size + page_size() - 1) / page_size() * page_size();
  if (auto freed = free_.extract(size)) return map_range(freed.mapped(), size, true);
  grow(end_ + size);
  return map_range(end_ - size, size, true);
}

Bar::Pages Bar::map(std::uint64_t first_page, std::size_t size) {
  return map_range(first_page * page_size(), (size + page_size() - 1) / page_size() * page_size(), false);
}

Bar::Pages Bar::map_range(std::uint64_t offset, std::size_t size, bool is_allocated) {
  void* data =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), static_cast<off_t>(offset));
  if (data == MAP_FAILED) refuse_errno("map the card's memory");
  const auto release = [=, bar = shared_from_this(), maker = support::ProcessMark()](std::byte* pages) {
    // A forked child shares the file with its parent, who is still using the pages.
    const bool is_own = !maker.inherited();
    if (is_own) ::madvise(pages, size, MADV_REMOVE);
    ::munmap(pages, size);
    if (is_own && is_allocated) errno_result([&] { bar->free_.emplace(size, offset); });
  };
  return {offset, size, {static_cast<std::byte*>(data), release}};
}

}  // namespace verbsmith::card
