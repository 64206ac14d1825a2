// A link's socket: the offer that makes the link, and then its doorbell.
#include "soft/fabric/shm/link.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "soft/log.hpp"
#include "soft/os/clock.hpp"
#include "soft/os/unix_socket.hpp"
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

// Once, since its QPs try again and again.
void warn_of_version(std::uint32_t version) noexcept {
  static std::atomic<bool> has_warned = false;
  if (has_warned.exchange(true)) return;
  warn(
      "a process on this fabric runs another version of Verbsmith, so nothing passes between the two: its "
      "packets have format {}, and ours {}",
      version, wire_version);
}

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

  const Greeting greeting{.slot = own_slot};
  if (!send_with_file(socket, std::as_bytes(std::span(&greeting, 1)), memory.get())) {
    if (errno == EPIPE || errno == ECONNRESET) return std::nullopt;
    refuse_errno("offer a link to another process");
  }
  return Ends{std::move(socket), std::move(rings), true, own_slot, peer_slot};
}

std::optional<Link::Ends> Link::take_up(Descriptor socket, std::uint32_t own_slot) {
  Greeting greeting;
  Descriptor memory;
  const long size = receive_with_file(socket, std::as_writable_bytes(std::span(&greeting, 1)), memory);
  if (!memory) return std::nullopt;
  const auto [version, peer_slot] = greeting;
  if (version != wire_version) {
    warn_of_version(version);
    greeting = {.slot = own_slot};
    ::send(socket.get(), &greeting, sizeof greeting, MSG_NOSIGNAL);
    return std::nullopt;
  }
  if (size != sizeof(Greeting) || peer_slot == 0 || peer_slot >= slot_count - 1 || peer_slot == own_slot ||
      !is_safe_to_map(memory)) {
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
  peer_process_ = peer_of(socket_).value_or(ucred{}).pid;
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
    // A reset is reported ahead of what the peer sent before it closed.
    if (size < 0 && errno == ECONNRESET) continue;
    if (size < 0) return errno == EAGAIN;
    if (size == sizeof greeting && greeting.version != wire_version) warn_of_version(greeting.version);
    if (size != sizeof greeting || greeting.version != wire_version || greeting.slot != peer_slot_)
      return false;
  }
}

// Both processes then see the end of the socket, and drop the link.
void Link::hang_up() noexcept { ::shutdown(socket_.get(), SHUT_RDWR); }

}  // namespace verbsmith::soft
