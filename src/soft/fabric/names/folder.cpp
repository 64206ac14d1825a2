#include "soft/fabric/names/folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <memory>

#include "soft/os/unix_socket.hpp"
#include "soft/refusal.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::string_view subfolder_name = "/verbsmith";

[[noreturn]] void refuse_folder(std::string_view folder, const char* problem) {
  const int code = errno;
  refuse(code, "the fabric's folder {} {}: {}", folder, problem, std::strerror(code));
}

Descriptor open_folder(const std::string& path) {
  return Descriptor([&] { return ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC); });
}

/// Only the subfolder's owner, or root, can do this. For all others it stays as it is.
void copy_permissions(const struct stat& parent, const Descriptor& subfolder) {
  const auto may_write = [&](mode_t bits) { return (parent.st_mode & bits) == bits; };
  const bool has_group = ::fchown(subfolder.number(), parent.st_uid, parent.st_gid) == 0 ||
                         ::fchown(subfolder.number(), -1, parent.st_gid) == 0;
  // Those who cannot search the parent never get here. Leaving it to that also serves a parent with an ACL.
  const auto may_only_search = [&](mode_t search, mode_t write) {
    return (parent.st_mode & (search | write)) == search;
  };
  if (!may_only_search(S_IXGRP, S_IWGRP) && !may_only_search(S_IXOTH, S_IWOTH)) {
    ::fchmod(subfolder.number(), ACCESSPERMS);
    return;
  }
  const bool others = may_write(S_IWOTH | S_IXOTH);
  const bool group = has_group ? may_write(S_IWGRP | S_IXGRP) : others;
  ::fchmod(subfolder.number(), S_IRWXU | (group ? S_IRWXG : 0) | (others ? S_IRWXO : 0));
}

void make_lock_file(const Descriptor& subfolder) {
  const Descriptor file([&] {
    return ::openat(subfolder.number(), std::string(lock_file_name).c_str(),
                    O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0);
  });
  if (file) ::fchmod(file.number(), DEFFILEMODE);
}

// Under another name at first, so that nobody finds it without its permissions.
void make_subfolder(const std::string& parent, const struct stat& status, const std::string& path) {
  std::string draft = path + ".XXXXXX";
  if (::mkdtemp(draft.data()) == nullptr) refuse_folder(parent, "cannot be written to");
  const Descriptor made = open_folder(draft);
  make_lock_file(made);
  copy_permissions(status, made);
  if (::rename(draft.c_str(), path.c_str()) == 0) return;
  // Another process was quicker.
  ::unlinkat(made.number(), std::string(lock_file_name).c_str(), 0);
  ::rmdir(draft.c_str());
}

}  // namespace

std::string prepare_fabric_folder(std::string_view folder, std::size_t name_size) {
  // In a preload library that is loaded by `dlopen`, this is glibc's oldest `realpath`, which allocates
  // nothing.
  std::array<char, PATH_MAX> buffer{};
  const char* resolved = ::realpath(std::string(folder).c_str(), buffer.data());
  if (resolved == nullptr && errno == ENOENT) refuse(ENOENT, "the fabric's folder {} does not exist", folder);
  struct stat status{};
  if (resolved == nullptr || ::stat(resolved, &status) != 0) refuse_folder(folder, "cannot be used");
  if (!S_ISDIR(status.st_mode)) refuse(ENOTDIR, "the fabric's folder {} is not a folder", folder);
  const std::string parent = resolved;
  const std::size_t room = SocketName::max_size - subfolder_name.size() - 1 - name_size;
  if (parent.size() > room) {
    refuse(ENAMETOOLONG,
           "the fabric's folder {} is too long for a socket's name: it has {} bytes of at most {}", parent,
           parent.size(), room);
  }
  if (::faccessat(AT_FDCWD, parent.c_str(), W_OK | X_OK, AT_EACCESS) != 0)
    refuse_folder(parent, "is not writable");

  const std::string path = parent + std::string(subfolder_name);
  if (::access(path.c_str(), F_OK) != 0) make_subfolder(parent, status, path);
  const Descriptor subfolder = open_folder(path);
  if (subfolder) {
    copy_permissions(status, subfolder);
    make_lock_file(subfolder);
  } else if (errno != EACCES) {
    refuse_folder(path, "cannot be used");
  }
  if (::faccessat(AT_FDCWD, path.c_str(), R_OK | W_OK | X_OK, AT_EACCESS) != 0) {
    refuse(EACCES, "{} is not writable, though its parent is: have its owner join the fabric, or remove it",
           path);
  }
  return path + '/';
}

}  // namespace verbsmith::soft
