#include "soft/fabric/shm/survey.hpp"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "soft/fabric/names/names.hpp"
#include "soft/os/clock.hpp"
#include "soft/os/unix_socket.hpp"
#include "soft/refusal.hpp"
#include "soft/wire/packet.hpp"

namespace verbsmith::soft {
namespace {

// Enough for the most QPs and regions that a process can have.
constexpr off_t max_status_size = 64 << 20;

std::optional<Status> read_status(const Descriptor& file) {
  struct stat facts{};
  if (!file || ::fstat(file.number(), &facts) != 0 || !S_ISREG(facts.st_mode) ||
      facts.st_size > max_status_size)
    return std::nullopt;
  std::string bytes(facts.st_size, '\0');
  if (::pread(file.number(), bytes.data(), bytes.size(), 0) != facts.st_size) return std::nullopt;
  return decode_status(bytes);
}

void read_reply(Member& member) {
  Descriptor file;
  ManagementReply& reply = member.reply;
  const long size = receive_with_file(member.socket, std::as_writable_bytes(std::span(&reply, 1)), file);
  if (size < 0 && errno == EAGAIN) return;
  if (size == sizeof reply && reply.magic == management_magic && reply.version == management_version)
    member.status = read_status(file);
  if (!member.status) reply = {};
  member.outcome = member.status ? Member::Outcome::replied
                   : size > 0    ? Member::Outcome::unreadable
                                 : Member::Outcome::gone;
  member.socket.reset();
}

}  // namespace

std::string node_name(std::uint32_t slot) { return support::format("node/{}", slot); }
std::string status_name(std::uint32_t slot) { return support::format("status/{}", slot); }

Survey::Survey(const ManagementRequest& request, const std::function<bool(std::uint32_t)>& is_wanted) {
  for (std::uint32_t slot = 1; slot < slot_count - 1; ++slot) {
    if (!is_wanted(slot)) continue;
    Descriptor socket = names().connect(node_name(slot));
    if (!socket && errno != EAGAIN) continue;
    Member& member = members_.emplace_back(Member{.slot = slot, .socket = std::move(socket)});
    if (!member.socket) continue;
    member.pid = peer_of(member.socket).value_or(ucred{}).pid;
    ::send(member.socket.number(), &request, sizeof request, MSG_NOSIGNAL);
  }
}

void Survey::wait(Time patience, const std::function<bool(const Member&)>& is_enough) {
  std::vector<pollfd> sockets(members_.size());
  for (Time deadline = read_clock() + patience; read_clock() < deadline;) {
    if (std::ranges::none_of(members_, [](const Member& member) { return bool(member.socket); })) return;
    for (std::size_t index = 0; index < members_.size(); ++index) {
      sockets[index] = {members_[index].socket.number(), POLLIN};
    }
    const timespec rest = as_timespec(std::max<Time>(deadline - read_clock(), 0));
    if (::ppoll(sockets.data(), sockets.size(), &rest, nullptr) <= 0) continue;
    for (std::size_t index = 0; index < members_.size(); ++index) {
      if (sockets[index].revents == 0) continue;
      read_reply(members_[index]);
      if (is_enough && is_enough(members_[index])) return;
      deadline = read_clock() + patience;
    }
  }
}

std::vector<Member> Survey::finish() {
  for (Member& member : members_) {
    member.socket.reset();
    if (member.outcome == Member::Outcome::silent)
      member.status = read_status(names().open_published(status_name(member.slot), member.pid));
    if (member.outcome != Member::Outcome::gone) continue;
    // A version that knows no such request just hangs up.
    const std::string name = node_name(member.slot);
    if (names().is_any_held({&name, 1})) member.outcome = Member::Outcome::unreadable;
  }
  std::erase_if(members_, [](const Member& member) { return member.outcome == Member::Outcome::gone; });
  return std::move(members_);
}

}  // namespace verbsmith::soft
