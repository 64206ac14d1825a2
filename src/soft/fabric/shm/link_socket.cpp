// A link's socket: the offer that makes the link, and then its doorbell.
#include "soft/fabric/shm/link.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "soft/os/clock.hpp"
#include "soft/refusal.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::size_t rings_size = 2 * sizeof(RingMemory);

/// Every message on the socket: the offer, which carries the rings' descriptor, and each ring of the
/// doorbell.
struct Greeting {
  std::uint32_t version = wire_version;
  std::uint32_t slot = 0;
};

struct Offer {
  Offer() = default;
  Offer(const Offer&) = delete;
  Offer& operator=(const Offer&) = delete;

  Greeting greeting;
  iovec data{&greeting, sizeof greeting};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = CMSG_LEN(sizeof(int))};
};

Link::Rings map_rings(const Descriptor& memory) {
  void* address = ::mmap(nullptr, rings_size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (address == MAP_FAILED) refuse_errno("map a link's rings");
  return Link::Rings(static_cast<RingMemory*>(address));
}

// A peer that could shrink the memory could kill this process with SIGBUS.
bool is_safe_to_map(const Descriptor& memory) {
  struct stat status{};
  const int seals = ::fcntl(memory.get(), F_GET_SEALS);
  return seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && ::fstat(memory.get(), &status) == 0 &&
         static_cast<std::size_t>(status.st_size) == rings_size;
}

}  // namespace

void Link::Unmap::operator()(RingMemory* rings) const noexcept { ::munmap(rings, rings_size); }

std::optional<Link::Ends> Link::offer(Descriptor socket, std::uint32_t own_slot, std::uint32_t peer_slot) {
  const Descriptor memory([] { return ::memfd_create("verbsmith-link", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (!memory || ::ftruncate(memory.get(), rings_size) != 0 ||
      ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    refuse_errno("make a link's rings");
  }
  auto rings = map_rings(memory);

  Offer offer;
  offer.greeting.slot = own_slot;
  const cmsghdr rights{.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  const int fd = memory.get();
  std::memcpy(offer.control.data(), &rights, sizeof rights);
  std::memcpy(offer.control.data() + CMSG_LEN(0), &fd, sizeof fd);
  if (::sendmsg(socket.get(), &offer.message, MSG_NOSIGNAL) < 0) {
    if (errno == EPIPE || errno == ECONNRESET) return std::nullopt;
    refuse_errno("offer a link to another process");
  }
  return Ends{std::move(socket), std::move(rings), true, own_slot, peer_slot};
}

std::optional<Link::Ends> Link::take_up(Descriptor socket, std::uint32_t own_slot) {
  Offer offer;
  const auto size = ::recvmsg(socket.get(), &offer.message, MSG_CMSG_CLOEXEC);
  const cmsghdr* rights = size < 0 ? nullptr : CMSG_FIRSTHDR(&offer.message);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS || rights->cmsg_len != CMSG_LEN(sizeof(int))) {
    return std::nullopt;
  }
  int fd = -1;
  std::memcpy(&fd, offer.control.data() + CMSG_LEN(0), sizeof fd);
  const Descriptor memory([fd] { return fd; });
  const auto [version, peer_slot] = offer.greeting;
  if (size != sizeof(Greeting) || version != wire_version || peer_slot == 0 || peer_slot >= slot_count - 1 ||
      peer_slot == own_slot || !is_safe_to_map(memory)) {
    return std::nullopt;
  }
  return Ends{std::move(socket), map_rings(memory), false, own_slot, peer_slot};
}

Link::Link(Ends ends)
    : socket_(std::move(ends.socket)),
      rings_(std::move(ends.rings)),
      writer_(rings_.get()[ends.offered ? 0 : 1]),
      reader_(rings_.get()[ends.offered ? 1 : 0]),
      own_slot_(ends.own_slot),
      peer_slot_(ends.peer_slot),
      secret_(static_cast<std::uint64_t>(read_clock()) * 0x9e3779b97f4a7c15 + own_slot_) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0) peer_process_ = peer.pid;
  if (peer_process_ == 0) reader_.refuse_single_copy();
}

void Link::cut_off() noexcept {
  // NOLINTNEXTLINE(bugprone-unused-return-value): a forked child in a signal handler has nobody to tell
  ::mmap(rings_.get(), rings_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

// The raw system call, because send() is a point of cancellation. If the socket is full, the doorbell is
// ringing already.
void Link::ring_doorbell() noexcept {
  const Greeting greeting{.slot = own_slot_};
  ::syscall(SYS_sendto, socket_.get(), &greeting, sizeof greeting, MSG_NOSIGNAL | MSG_DONTWAIT, nullptr, 0);
}

bool Link::read_doorbell() noexcept {
  const int socket = socket_.get();
  for (Greeting greeting;;) {
    const auto size = ::recv(socket, &greeting, sizeof greeting, MSG_DONTWAIT);
    if (size < 0) return errno == EAGAIN;
    if (size != sizeof greeting || greeting.version != wire_version || greeting.slot != peer_slot_)
      return false;
  }
}

// Both processes then see the end of the socket, and drop the link.
void Link::hang_up() noexcept { ::shutdown(socket_.get(), SHUT_RDWR); }

}  // namespace verbsmith::soft
