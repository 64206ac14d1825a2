#include "preload/stand_ins.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <system_error>

#include "preload/originals.hpp"
#include "support/device_tree.hpp"
#include "support/environment.hpp"

namespace verbsmith::preload {
namespace {

// A stand-in is known by its mode and by the nanoseconds of its time. The seconds hold the node's inode
// number.
constexpr mode_t file_mark = S_IFREG | S_ISVTX | 0444;
constexpr mode_t folder_mark = S_IFREG | S_ISVTX | 0440;
constexpr long time_mark = 507'507'507;

// In the name of a working directory's stand-in, spaces stand for slashes: no node has one in its name.
constexpr std::string_view name_start = "/verbsmith-cwd";
constexpr std::string_view name_end = ".XXXXXX";
constexpr std::string_view removed = " (deleted)";

enum class History : std::uint8_t { unknown, never_in_tree, has_been_in_tree };
constinit std::atomic<History> history = History::unknown;
constinit std::atomic<bool> has_opened_a_file = false;

class KeptErrno {
 public:
  KeptErrno() = default;
  KeptErrno(const KeptErrno&) = delete;
  KeptErrno& operator=(const KeptErrno&) = delete;
  ~KeptErrno() { errno = code_; }

 private:
  int code_ = errno;
};

struct stat make_status(mode_t type, ino_t inode) noexcept {
  constexpr int page = 4096;  // the size that sysfs gives to every file
  struct stat status{};
  status.st_dev = makedev(0, 0xf50f7);
  status.st_ino = inode;
  status.st_mode = type | (type == S_IFREG ? 0444 : type == S_IFDIR ? 0755 : type == S_IFCHR ? 0666 : 0777);
  status.st_nlink = 1;  // for a folder, this tells `find` that its subfolders are not counted
  status.st_size = type == S_IFREG ? page : 0;
  status.st_blksize = page;
  status.st_blocks = status.st_size / 512;  // or `cp` would take the file for one with a hole
  return status;
}

bool is_marked(mode_t mode, nlink_t links, long nanoseconds) noexcept {
  return links == 0 && (mode == file_mark || mode == folder_mark) && nanoseconds == time_mark;
}

bool is_open_node(mode_t mode, nlink_t links) noexcept {
  return links == 0 && mode == (S_IFREG | support::device_tree::open_node_mode);
}

/// It keeps the file's inode, by which the card tells one opening from another.
struct stat open_node_status(ino_t inode, off_t size) noexcept {
  namespace tree = support::device_tree;
  struct stat status = make_status(S_IFCHR, inode);
  status.st_rdev = makedev(tree::verbs_major, tree::first_verbs_minor + size % ::getpagesize());
  return status;
}

bool has_mark(int descriptor, mode_t mark) noexcept {
  const KeptErrno kept;
  struct stat status{};
  return original::fstat(descriptor, &status) == 0 && status.st_mode == mark &&
         is_marked(status.st_mode, status.st_nlink, status.st_mtim.tv_nsec);
}

/// Of 32 bits, since a stand-in's time must hold it.
ino_t inode_of(const std::string& path) noexcept {
  return static_cast<std::uint32_t>(std::hash<std::string>{}(path)) | 1U;
}

void mark_time(int descriptor, ino_t inode) noexcept {
  const std::array<timespec, 2> times{{{0, UTIME_OMIT}, {static_cast<time_t>(inode), time_mark}}};
  ::futimens(descriptor, times.data());
}

mode_t type_marked(mode_t mode) noexcept { return mode == folder_mark ? S_IFDIR : S_IFREG; }

/// The tree's path as the working directory's name spells it, in `buffer`; or nothing.
std::string_view spelled_working_folder(std::array<char, PATH_MAX>& buffer) noexcept {
  const KeptErrno kept;
  const auto size = original::readlinkat(AT_FDCWD, "/proc/thread-self/cwd", buffer.data(), buffer.size());
  std::string_view name(buffer.data(), std::max<ssize_t>(size, 0));
  if (!name.starts_with('/')) return {};
  name.remove_prefix(name.rfind('/'));
  const auto frame = name_start.size() + name_end.size() + removed.size();
  if (name.size() <= frame || !name.starts_with(name_start) || !name.ends_with(removed)) return {};
  return name.substr(name_start.size(), name.size() - frame);
}

/// Not inlined, so that its callers need little stack: a signal handler may have none to spare.
[[gnu::noinline]] bool has_spelled_working_folder() noexcept {
  std::array<char, PATH_MAX> buffer{};
  return !spelled_working_folder(buffer).empty();
}

bool is_working_folder_removed() noexcept {
  const KeptErrno kept;
  std::array<char, 2> too_short{};
  return ::syscall(SYS_getcwd, too_short.data(), too_short.size()) < 0 && errno == ENOENT;
}

}  // namespace

struct stat status_of(const std::string& path, const Node& node) {
  struct stat status = make_status(node.type, inode_of(path));
  status.st_rdev = node.device;
  if (node.type == S_IFLNK) status.st_size = static_cast<off_t>(node.text().size());
  return status;
}

struct statx extended(const struct stat& status) noexcept {
  struct statx result{};
  result.stx_mask = STATX_BASIC_STATS;
  result.stx_dev_major = major(status.st_dev);
  result.stx_dev_minor = minor(status.st_dev);
  result.stx_ino = status.st_ino;
  result.stx_mode = status.st_mode;
  result.stx_nlink = status.st_nlink;
  result.stx_rdev_major = major(status.st_rdev);
  result.stx_rdev_minor = minor(status.st_rdev);
  result.stx_size = status.st_size;
  result.stx_blksize = status.st_blksize;
  result.stx_blocks = status.st_blocks;
  return result;
}

int open_stand_in(const std::string& path, const Node& node, bool close_on_exec) {
  const bool is_folder = node.type == S_IFDIR;
  const std::string content = is_folder ? path : node.text();
  const int descriptor = ::memfd_create(path.c_str(), close_on_exec ? MFD_CLOEXEC : 0);
  if (descriptor < 0) return -1;
  if (::pwrite(descriptor, content.data(), content.size(), 0) < 0) {
    const KeptErrno kept;
    ::close(descriptor);
    return -1;
  }
  if (is_folder) original::lseek(descriptor, 0, SEEK_END);  // so that reading it gives nothing
  if (!is_folder) has_opened_a_file = true;
  // Where a sandbox refuses the marks, a file can still be read.
  ::fchmod(descriptor, (is_folder ? folder_mark : file_mark) & ALLPERMS);
  mark_time(descriptor, inode_of(path));
  return descriptor;
}

std::optional<std::string> file_of_stand_in(int descriptor) {
  if (!has_opened_a_file.load(std::memory_order_relaxed) || !has_mark(descriptor, file_mark))
    return std::nullopt;
  constexpr std::string_view prefix = "/memfd:";
  const auto link = "/proc/thread-self/fd/" + std::to_string(descriptor);
  std::string name(PATH_MAX, '\0');
  name.resize(std::max<ssize_t>(original::readlinkat(AT_FDCWD, link.c_str(), name.data(), name.size()), 0));
  if (!name.starts_with(prefix) || !name.ends_with(removed)) return std::nullopt;
  return name.substr(prefix.size(), name.size() - prefix.size() - removed.size());
}

void renew_stand_in(int descriptor, const std::string& path, const Node& node) {
  const std::string text = node.text();
  if (::pwrite(descriptor, text.data(), text.size(), 0) < 0 ||
      ::ftruncate(descriptor, static_cast<off_t>(text.size())) != 0)
    throw std::system_error(errno, std::generic_category());
  mark_time(descriptor, inode_of(path));
}

void disguise(struct stat& status) noexcept {
  if (is_open_node(status.st_mode, status.st_nlink)) status = open_node_status(status.st_ino, status.st_size);
  if (is_marked(status.st_mode, status.st_nlink, status.st_mtim.tv_nsec))
    status = make_status(type_marked(status.st_mode), status.st_mtim.tv_sec);
}

void disguise(struct statx& status) noexcept {
  if (is_open_node(status.stx_mode, status.stx_nlink))
    status = extended(open_node_status(status.stx_ino, static_cast<off_t>(status.stx_size)));
  if ((status.stx_mask & STATX_MTIME) != 0 &&
      is_marked(status.stx_mode, status.stx_nlink, status.stx_mtime.tv_nsec))
    status = extended(make_status(type_marked(status.stx_mode), status.stx_mtime.tv_sec));
}

bool is_folder_stand_in(int descriptor) noexcept { return has_mark(descriptor, folder_mark); }

std::optional<std::string> folder_of_stand_in(int descriptor) {
  if (!is_folder_stand_in(descriptor)) return std::nullopt;
  const KeptErrno kept;
  std::string path(PATH_MAX, '\0');
  path.resize(std::max<ssize_t>(original::pread(descriptor, path.data(), path.size(), 0), 0));
  return path;
}

int enter_folder(const std::string& path) {
  // Where the tree is mounted, children that bypass the C library should find themselves in it.
  if (original::faccessat(AT_FDCWD, support::device_tree::pci_root, F_OK, 0) == 0 &&
      original::chdir(path.c_str()) == 0) {
    return 0;
  }
  std::string name = path;
  std::ranges::replace(name, '/', ' ');
  for (const std::string_view parent :
       {std::string_view("/dev/shm"), support::setting("TMPDIR"), std::string_view("/tmp")}) {
    auto stand_in = std::string(parent).append(name_start).append(name).append(name_end);
    if (!parent.starts_with('/') || ::mkdtemp(stand_in.data()) == nullptr) continue;
    history = History::has_been_in_tree;
    ::chmod(stand_in.c_str(), 0555);  // for a process that becomes another user
    const int result = original::chdir(stand_in.c_str());
    const KeptErrno kept;
    ::rmdir(stand_in.c_str());
    return result;
  }
  return -1;
}

bool is_working_in_tree() noexcept {
  if (history.load(std::memory_order_relaxed) == History::never_in_tree) return false;
  const bool is_in_tree = is_working_folder_removed() && has_spelled_working_folder();
  auto unknown = History::unknown;
  history.compare_exchange_strong(unknown, is_in_tree ? History::has_been_in_tree : History::never_in_tree);
  return is_in_tree;
}

std::optional<std::string> working_folder_in_tree() {
  if (!is_working_in_tree()) return std::nullopt;
  std::array<char, PATH_MAX> buffer{};
  std::string path(spelled_working_folder(buffer));
  std::ranges::replace(path, ' ', '/');
  return path;
}

}  // namespace verbsmith::preload
