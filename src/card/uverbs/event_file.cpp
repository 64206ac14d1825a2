#include "card/uverbs/event_file.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace verbsmith::card {
namespace {

constexpr std::size_t longest_record = 256;

ino_t socket_inode(int descriptor) noexcept {
  struct stat status{};
  return ::fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

}  // namespace

EventFile::EventFile() {
  writer_ = Descriptor([this] {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return -1;
    number_ = ends[0];
    return ends[1];
  });
  if (!writer_) refuse_errno("open an event descriptor");
  inode_ = socket_inode(number_);
}

bool EventFile::is(int descriptor) const noexcept { return socket_inode(descriptor) == inode_; }

// The raw system call, because send() is a point of cancellation. A reader that has gone takes everything.
bool EventFile::try_to_send(Bytes record) const noexcept {
  const int callers_errno = errno;
  const bool is_full = ::syscall(SYS_sendto, writer_.get(), record.data(), record.size(),
                                 MSG_DONTWAIT | MSG_NOSIGNAL, nullptr, 0) < 0 &&
                       errno == EAGAIN;
  errno = callers_errno;
  return !is_full;
}

void EventFile::push_bytes(Bytes record) noexcept {
  if (backlog_.empty() && try_to_send(record)) return;
  errno_result([&] {
    backlog_.emplace_back(record.begin(), record.end());
    if (!watch_hook.linked()) Watcher::get().watch(*this);
    Watcher::get().note_backlog();
  });
}

bool EventFile::look() noexcept {
  while (!backlog_.empty() && try_to_send(backlog_.front())) backlog_.pop_front();
  if (!backlog_.empty()) Watcher::get().note_backlog();
  return false;
}

std::uint32_t EventFile::withdraw(std::uint64_t word) noexcept {
  // In a forked child the events are the parent's.
  if (writer_.get() < 0 || !is(number_)) return 0;
  std::size_t withdrawn = 0;
  errno_result([&] {
    std::deque<Record> unread;
    Record record(longest_record);
    for (ssize_t size = 0; (size = ::recv(number_, record.data(), record.size(), MSG_DONTWAIT)) > 0;)
      unread.emplace_back(record.begin(), record.begin() + size);
    backlog_.insert(backlog_.begin(), unread.begin(), unread.end());
    withdrawn = std::erase_if(backlog_, [&](const Record& each) {
      return each.size() >= sizeof word && std::memcmp(each.data(), &word, sizeof word) == 0;
    });
    look();
    if (!backlog_.empty()) Watcher::get().watch(*this);
  });
  return withdrawn;
}

}  // namespace verbsmith::card
