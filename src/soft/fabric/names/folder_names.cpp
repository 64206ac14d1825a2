// Names in a folder, which processes of any user and namespace can share.
//
// A name is a lock on a byte of one empty file, at an offset that is the name's hash. The kernel drops it
// with its holder. A listener or a published name also has a file, which whoever gets the name next replaces.
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <cstring>
#include <memory>

#include "soft/fabric/names/folder.hpp"
#include "soft/fabric/names/kinds.hpp"
#include "soft/os/unix_socket.hpp"
#include "soft/refusal.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::size_t socket_name_size = 15;  ///< hexadecimal digits of a key

/// The bytes of the lock file that stand for a name, by its key of 60 bits.
off_t owner_byte(std::uint64_t key) noexcept { return static_cast<off_t>(2 * key); }
/// Whoever removes or makes the name's file holds this one.
off_t file_byte(std::uint64_t key) noexcept { return owner_byte(key) + 1; }
/// A mark is a shared lock that starts here, and whose length tells its value.
off_t mark_byte(std::uint64_t key) noexcept { return static_cast<off_t>(key + (std::uint64_t{1} << 61)); }

/// False if another holder is in the way.
bool set_lock(const Descriptor& file, short type, off_t start, off_t length = 1, int command = F_OFD_SETLK) {
  struct flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
  while (::fcntl(file.number(), command, &range) != 0) {
    if (errno == EAGAIN || errno == EACCES) return false;
    if (errno != EINTR) refuse_errno("lock a name in the fabric's folder");
  }
  return true;
}

/// The length of another holder's lock on a byte, or 0.
off_t lock_length(const Descriptor& file, off_t start) {
  struct flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = 1};
  if (::fcntl(file.number(), F_OFD_GETLK, &range) != 0)
    refuse_errno("look for a name in the fabric's folder");
  return range.l_type == F_UNLCK ? 0 : range.l_len;
}

class FolderNames final : public Names {
 public:
  FolderNames(std::string_view folder, std::string fabric)
      : folder_(prepare_fabric_folder(folder, socket_name_size)), fabric_(std::move(fabric)) {
    remove_dead_files();
  }

  // With a descriptor of its own, since one descriptor's locks do not exclude each other.
  bool hold(Claim& claim, std::string_view name) override {
    Descriptor locks = open_locks();
    if (!set_lock(locks, F_WRLCK, owner_byte(key_of(name)))) return false;
    claim.descriptors.push_back(std::move(locks));
    return true;
  }

  bool is_any_held(std::span<const std::string> names) override {
    const Descriptor locks = open_locks();
    for (const std::string& name : names) {
      if (lock_length(locks, owner_byte(key_of(name))) != 0) return true;
    }
    return false;
  }

  ListeningSocket listen(std::string_view name) override {
    ListeningSocket listener;
    if (!hold_file(listener.claim, name)) return listener;
    const std::string& path = listener.claim.file;
    listener.socket = new_socket();
    if (!SocketName::file(path).bind(listener.socket)) refuse(EADDRINUSE, "{} is in the way", path);
    // The folder decides who comes this far. Another member could have put a symbolic link here.
    if (::fchmodat(AT_FDCWD, path.c_str(), DEFFILEMODE, AT_SYMLINK_NOFOLLOW) != 0)
      refuse_errno("open its socket to the fabric's other users");
    if (::listen(listener.socket.number(), SOMAXCONN) != 0) refuse_errno("listen");
    return listener;
  }

  Descriptor connect(std::string_view name) override {
    return SocketName::file(path_of(key_of(name))).connect();
  }

  Descriptor accept(const Descriptor& listener) override { return accept_next(listener); }

  void set_mark(Claim& claim, const Mark& mark, std::uint32_t value) override {
    if (claim.descriptors.empty()) claim.descriptors.push_back(open_locks());
    set_lock(claim.descriptors.front(), F_RDLCK, mark_byte(key_of(mark.name)), off_t{value} + 1);
  }

  std::optional<std::uint32_t> find_mark(const Mark& mark) override {
    const off_t length = lock_length(open_locks(), mark_byte(key_of(mark.name)));
    return length == 0 ? std::nullopt : std::optional(static_cast<std::uint32_t>(length - 1));
  }

  Claim publish(std::string_view name) override {
    constexpr mode_t readable = S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH;
    Claim claim;
    if (!hold_file(claim, name)) refuse(EADDRINUSE, "another process has the name {}", name);
    Descriptor file([&] { return ::open(claim.file.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0); });
    if (!file || ::fchmod(file.number(), readable) != 0) refuse_errno("make a file in the fabric's folder");
    claim.descriptors.push_back(std::move(file));
    return claim;
  }

  Descriptor open_published(std::string_view name, pid_t /*owner*/) override {
    if (lock_length(open_locks(), owner_byte(key_of(name))) == 0) return {};
    const std::string path = path_of(key_of(name));
    return Descriptor([&] { return ::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC); });
  }

 private:
  /// Holds a name, and clears the way for its file.
  bool hold_file(Claim& claim, std::string_view name) {
    if (!hold(claim, name)) return false;
    const std::uint64_t key = key_of(name);
    claim.file = path_of(key);
    // Waits for a process that has found the name free, and is about to remove the file.
    set_lock(claim.descriptors.front(), F_WRLCK, file_byte(key), 1, F_OFD_SETLKW);
    ::unlink(claim.file.c_str());
    return true;
  }

  [[nodiscard]] std::uint64_t key_of(std::string_view name) const {
    return name_hash(support::format("{}:{}/{}", fabric_.size(), fabric_, name)) >> 4;
  }

  [[nodiscard]] std::string path_of(std::uint64_t key) const {
    return support::format("{}{:0{}x}", folder_, key, socket_name_size);
  }

  [[nodiscard]] Descriptor open_locks() const {
    const std::string path = folder_ + std::string(lock_file_name);
    Descriptor locks([&] { return ::open(path.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC); });
    if (const int code = errno; !locks) refuse(code, "cannot open {}: {}", path, std::strerror(code));
    return locks;
  }

  // Most slots and ports are not used again soon, so their files would pile up.
  void remove_dead_files() const {
    const Descriptor locks = open_locks();
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(folder_.c_str()), ::closedir);
    while (const dirent* entry = listing ? ::readdir(listing.get()) : nullptr) {
      const std::string_view name = entry->d_name;
      std::uint64_t key = 0;
      const char* end = std::from_chars(name.data(), name.data() + name.size(), key, 16).ptr;
      if (name.size() != socket_name_size || *end != '\0' || lock_length(locks, owner_byte(key)) != 0 ||
          !set_lock(locks, F_WRLCK, file_byte(key)))
        continue;
      if (lock_length(locks, owner_byte(key)) == 0) ::unlink(path_of(key).c_str());
      set_lock(locks, F_UNLCK, file_byte(key));
    }
  }

  const std::string folder_;
  const std::string fabric_;
};

}  // namespace

Names* make_folder_names(std::string_view folder, std::string fabric) {
  return new FolderNames(folder, std::move(fabric));
}

}  // namespace verbsmith::soft
