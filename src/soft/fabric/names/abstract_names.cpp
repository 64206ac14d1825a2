// Names as abstract sockets, which only one user's processes in one network namespace reach, and which leave
// nothing behind.
//
// A process belongs to the user that it was when it first used a name. So a server that listens as root and
// then becomes another user stays on root's fabric.
#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <mutex>

#include "soft/fabric/names/kinds.hpp"
#include "soft/os/unix_socket.hpp"
#include "soft/refusal.hpp"

namespace verbsmith::soft {
namespace {

class AbstractNames final : public Names {
 public:
  explicit AbstractNames(std::string fabric) : fabric_(std::move(fabric)) {}

  // A held name listens and never accepts, so that others can see it without binding it themselves.
  bool hold(Claim& claim, std::string_view name) override {
    Descriptor socket = listen_at(own_user(), name, 0);
    if (!socket) return false;
    claim.descriptors.push_back(std::move(socket));
    return true;
  }

  bool is_any_held(std::span<const std::string> names) override {
    return is_any_listening(names.size(), [&](std::size_t index) { return names[index]; });
  }

  ListeningSocket listen(std::string_view name) override {
    return {listen_at(own_user(), name, SOMAXCONN), {}};
  }

  Descriptor connect(std::string_view name) override {
    const uid_t user = own_user();
    Descriptor socket = name_of(user, name).connect();
    if (socket && !is_member(user, socket)) {
      socket.reset();
      errno = ECONNREFUSED;
    }
    return socket;
  }

  Descriptor accept(const Descriptor& listener) override {
    const uid_t user = own_user();
    for (;;) {
      if (Descriptor socket = accept_next(listener); !socket || is_member(user, socket)) return socket;
    }
  }

  // A name has one holder, so each holder of a mark has a number.
  void set_mark(Claim& claim, const Mark& mark, std::uint32_t /*value*/) override {
    for (std::size_t holder = 0; holder < mark.most_holders; ++holder) {
      if (hold(claim, holder_name(mark, holder))) return;
    }
  }

  std::optional<std::uint32_t> find_mark(const Mark& mark) override {
    const auto name = [&](std::size_t holder) { return holder_name(mark, holder); };
    return is_any_listening(mark.most_holders, name) ? std::optional(0U) : std::nullopt;
  }

  // Others find it among the process's descriptors.
  Claim publish(std::string_view name) override {
    Claim claim;
    claim.descriptors.emplace_back([&] { return ::memfd_create(memory_name(name).c_str(), MFD_CLOEXEC); });
    if (!claim.descriptors.back()) refuse_errno("make a file in memory");
    return claim;
  }

  Descriptor open_published(std::string_view name, pid_t owner) override {
    const std::string wanted = support::format("/memfd:{} (deleted)", memory_name(name));
    std::string target(wanted.size() + 1, '\0');
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(
        ::opendir(support::format("/proc/{}/fd", owner).c_str()), ::closedir);
    while (const dirent* entry = listing ? ::readdir(listing.get()) : nullptr) {
      const int folder = ::dirfd(listing.get());
      if (::readlinkat(folder, entry->d_name, target.data(), target.size()) == std::ssize(wanted) &&
          target.starts_with(wanted))
        return Descriptor([&] { return ::openat(folder, entry->d_name, O_RDONLY | O_NONBLOCK | O_CLOEXEC); });
    }
    return {};
  }

 private:
  static std::string memory_name(std::string_view name) { return support::format("verbsmith-{}", name); }

  static std::string holder_name(const Mark& mark, std::size_t holder) {
    return support::format("mark/{:x}#{:x}", name_hash(mark.name), holder);
  }

  /// A process that is root listens at this name. The kernel remembers who began to listen, so the socket
  /// still proves membership once the process has become another user.
  static std::string proof_name(pid_t process) { return support::format("member/{}", process); }

  // With the length in front, no fabric's name can run into another's.
  [[nodiscard]] SocketName name_of(uid_t user, std::string_view name) const {
    return SocketName::abstract(
        support::format("verbsmith/{}/{}:{}/{}", user, fabric_.size(), fabric_, name));
  }

  [[nodiscard]] Descriptor listen_at(uid_t user, std::string_view name, int backlog) const {
    Descriptor socket = new_socket();
    if (!name_of(user, name).bind(socket)) return {};
    if (::listen(socket.number(), backlog) != 0) refuse_errno("listen");
    return socket;
  }

  // A full backlog counts, since a held name has no other.
  bool is_any_listening(std::size_t count, auto name_at) {
    const uid_t user = own_user();
    Descriptor socket = new_socket();
    for (std::size_t index = 0; index < count; ++index) {
      const int error = name_of(user, name_at(index)).try_connect(socket);
      if (error == ECONNREFUSED) continue;
      if (error == EAGAIN || is_member(user, socket)) return true;
      socket = new_socket();
    }
    return false;
  }

  /// The user whose fabric this process is on.
  uid_t own_user() {
    const std::lock_guard lock(mutex_);
    const uid_t current = ::geteuid();
    if (std::exchange(epoch_, fork_epoch()) != fork_epoch()) user_ = current;
    if (user_ != 0) return user_;
    if (current == 0) {
      if (proof_.get() < 0) proof_ = listen_at(0, proof_name(::getpid()), SOMAXCONN);
    } else if (proof_.get() >= 0) {
      // Those who looked at the proof would otherwise fill its backlog.
      while (accept_next(proof_)) {
      }
    }
    return user_;
  }

  [[nodiscard]] bool is_member(uid_t user, const Descriptor& socket) const {
    const auto peer = peer_of(socket);
    if (!peer || peer->uid == user) return peer.has_value();
    if (user != 0 || peer->pid == 0) return false;
    const auto prover = peer_of(name_of(0, proof_name(peer->pid)).connect());
    return prover && prover->uid == 0 && prover->pid == peer->pid;
  }

  const std::string fabric_;
  std::mutex mutex_;
  std::optional<unsigned> epoch_;
  uid_t user_ = 0;
  Descriptor proof_;
};

}  // namespace

Names* make_abstract_names(std::string fabric) { return new AbstractNames(std::move(fabric)); }

}  // namespace verbsmith::soft
