// The C library's functions by which the real libibverbs talks to the kernel, beyond those for files.

#include <linux/netlink.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>

#include <rdma/rdma_user_ioctl_cmds.h>

#include "card/uverbs/node.hpp"
#include "preload/emulated_card.hpp"
#include "preload/export.hpp"
#include "preload/originals.hpp"
#include "preload/paths.hpp"

namespace verbsmith::preload {
namespace {

constinit Original<int(int)> next_close("close");
constinit Original<int(int, unsigned long, ...)> next_ioctl("ioctl");
constinit Original<int(int, int, int)> next_socket("socket");

// Signal handlers and the children of `vfork` call these, and must not be the first.
[[gnu::constructor]] void look_up_kernel_functions() {
  next_close.look_up();
  next_ioctl.look_up();
  next_socket.look_up();
}

}  // namespace

const card::Card* emulated_card() noexcept { return card::chosen_card(); }

int open_card(unsigned device, int flags) noexcept { return card::open_node(device, flags); }

extern "C" {

[[gnu::used]] static int ioctl_hook(int descriptor, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  const auto argument = va_arg(rest, std::uintptr_t);
  va_end(rest);
  if (static_cast<unsigned>(request) == RDMA_VERBS_IOCTL) {
    const int error = card::serve_ioctl(descriptor, argument);
    if (error != ENOTTY) return error == 0 ? 0 : fail_with(error);
  }
  return next_ioctl(descriptor, request, argument);
}

[[gnu::used]] static int close_hook(int descriptor) {
  if (card::is_watched_for_close(descriptor)) card::note_close(descriptor);
  // An allocator may close a file while it starts, and `dlsym` would call it.
  return next_close.known() != nullptr ? next_close(descriptor)
                                       : static_cast<int>(::syscall(SYS_close, descriptor));
}

// Without this socket libibverbs lists the devices of sysfs, and so finds ours in place of the machine's.
[[gnu::used]] static int socket_hook(int family, int type, int protocol) {
  return family == AF_NETLINK && protocol == NETLINK_RDMA ? fail_with(EPROTONOSUPPORT)
                                                          : next_socket(family, type, protocol);
}

// libibverbs would ask the kernel through that socket. No page is pinned, and libfabric aborts at a fork if
// it thinks otherwise.
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }
}

}  // namespace verbsmith::preload

VERBSMITH_UNVERSIONED_ALIASES(ioctl_hook, ioctl)
VERBSMITH_UNVERSIONED_ALIASES(close_hook, close)
VERBSMITH_UNVERSIONED_ALIASES(socket_hook, socket)
VERBSMITH_VERSION(ibv_is_fork_initialized, "IBVERBS_1.13")
