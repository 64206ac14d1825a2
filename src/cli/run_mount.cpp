// `verbsmith run --mount-sysfs`: the soft devices' files as real ones, in a mount namespace of the command's
// own.

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <system_error>

#include "cli/run.hpp"

namespace verbsmith::cli::launch {
namespace {

namespace device_tree = support::device_tree;
using Path = std::filesystem::path;

void require(bool has_worked, const std::string& action) {
  if (!has_worked) throw std::system_error(errno, std::generic_category(), "cannot " + action);
}

/// Writes over what is there, so that a reader who keeps the file open never finds it empty.
void put_text(const Path& path, std::string_view text, int flags = O_CREAT) {
  // Not with `open`: within another run, that is the preload library's, which writes no file of the tree.
  const auto file = support::Descriptor::unmarked([&] {
    return static_cast<int>(
        ::syscall(SYS_openat, AT_FDCWD, path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0444));
  });
  require(file && ::write(file.get(), text.data(), text.size()) >= 0, "write " + path.string());
  if (flags == O_CREAT) {
    require(::ftruncate(file.get(), static_cast<off_t>(text.size())) == 0 && ::fchmod(file.get(), 0444) == 0,
            "write " + path.string());
  }
}

void put_folder(const Path& path) {
  require((::mkdir(path.c_str(), 0) == 0 || errno == EEXIST) && ::chmod(path.c_str(), 0755) == 0,
          "make " + path.string());
}

void bind_mount(const Path& source, const Path& target) {
  // A listing shows the type of what is covered. Since Linux 5.8 anyone may make the character device 0:0.
  if (std::filesystem::is_directory(source)) {
    put_folder(target);
  } else if (!std::filesystem::is_character_file(source) || ::mknod(target.c_str(), S_IFCHR, 0) != 0) {
    put_text(target, "");
  }
  require(::mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr) == 0,
          "mount " + source.string());
}

/// Nothing can be added to sysfs or to the machine's /dev. So `folder` is covered with a tmpfs, in which each
/// of its entries is mounted again, but for those that the tree replaces.
void make_extensible(const Path& folder) {
  // The tmpfs is filled elsewhere, while the folder can still be seen. Nothing needs /proc meanwhile.
  const Path stage = "/proc";
  require(::mount("verbsmith", stage.c_str(), "tmpfs", MS_NOSUID, "mode=755") == 0, "mount a tmpfs");
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const Path& source = entry.path();
    const Path target = stage / source.filename();
    if (source.filename().string().starts_with("infiniband") || source == device_tree::pci_root ||
        source == "/dev/.machine")
      continue;
    if (entry.is_symlink() && source != "/dev/ptmx") {
      std::filesystem::copy_symlink(source, target);
    } else if (source == "/dev/ptmx") {
      // The kernel looks for pts beside this node, on the node's own mount.
      bind_mount(folder, stage / ".machine");
      std::filesystem::create_symlink(".machine/ptmx", target);
    } else {
      bind_mount(source, target);
    }
  }
  require(::mount(stage.c_str(), folder.c_str(), nullptr, MS_MOVE, nullptr) == 0,
          "mount over " + folder.string());
}

struct TreeEntry {
  std::string path;
  mode_t type;
  std::string text;
};

std::vector<TreeEntry> entries_below(device_tree::Walk* walk, const char* folder) {
  std::vector<TreeEntry> entries;
  const auto collect = [](void* list, const char* path, mode_t type, const char* text) {
    static_cast<std::vector<TreeEntry>*>(list)->push_back({path, type, text});
  };
  errno = walk(folder, collect, &entries);
  require(errno == 0, std::string("read ") + folder);
  return entries;
}

}  // namespace

void enter_mount_namespace() try {
  if (::unshare(CLONE_NEWNS) != 0) {
    const auto user = std::to_string(::geteuid());
    const auto group = std::to_string(::getegid());
    require(::unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0, "make a user namespace");
    put_text("/proc/self/setgroups", "deny", 0);
    put_text("/proc/self/uid_map", user + ' ' + user + " 1", 0);
    put_text("/proc/self/gid_map", group + ' ' + group + " 1", 0);
  }
  require(::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0, "keep its mounts to itself");
} catch (const std::system_error& error) {
  fail(status_usage, std::string("--mount-sysfs ") + error.what() +
                         "; without it, programs that use the C library still see the files");
}

MountedTree::MountedTree(const Path& library) {
  void* loaded = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (loaded != nullptr)
    walk_ = reinterpret_cast<device_tree::Walk*>(::dlsym(loaded, device_tree::walk_symbol));
  if (walk_ == nullptr) fail(status_usage, ::dlerror());
  try {
    for (const char* folder : {"/sys/class", "/sys/devices", "/dev"}) make_extensible(folder);
    for (const char* root :
         {device_tree::pci_root, device_tree::devices, device_tree::verbs_devices, device_tree::nodes})
      copy(root);
  } catch (const std::system_error& error) {
    fail(status_usage, std::string("--mount-sysfs ") + error.what());
  }
}

void MountedTree::copy(const char* folder) {
  for (const auto& [path, type, text] : entries_below(walk_, folder)) {
    if (type == S_IFDIR) put_folder(path);
    if (type == S_IFREG) put_text(path, text);
    if (type == S_IFLNK) std::filesystem::create_symlink(text, path);
    if (type == S_IFCHR) bind_mount(device_tree::node_stand_in, path);
    if (type == S_IFDIR && (path.ends_with("/counters") || path.ends_with("/hw_counters")))
      counter_folders_.push_back(path);
  }
}

void MountedTree::refresh_counters() noexcept {
  for (const auto& folder : counter_folders_) {
    try {
      for (const auto& [path, type, text] : entries_below(walk_, folder.c_str())) {
        if (type == S_IFREG) put_text(path, text);
      }
    } catch (const std::exception&) {
      continue;  // they stay as they were, which is no reason to end the command
    }
  }
}

}  // namespace verbsmith::cli::launch
