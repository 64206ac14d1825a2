#include "check/host.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "support/format.hpp"
#include "verbsmith/device.hpp"

namespace verbsmith::check {
namespace {

using enum Result;
using support::format;

constexpr const char* pass_through =
    "Start a container with `--device /dev/infiniband`, or in Kubernetes use an RDMA device plugin.";

std::string path_of(const std::string& node) { return "/dev/infiniband/" + node; }

Verdict missing_module(std::string_view module, std::string_view purpose) {
  return {failed, format("The kernel module {} is not loaded, so programs cannot {}.", module, purpose),
          format("Run `sudo modprobe {}`; for a container, on its host.", module)};
}

/// Never closes it: the library's driver has it open too.
Verdict diagnose_library(const char* soname, std::string_view package) {
  if (::dlopen(soname, RTLD_NOW | RTLD_LOCAL) != nullptr) return {passed, format("{} loads.", soname)};
  return {
      failed, format("{} cannot be loaded ({}).", soname, ::dlerror()),
      format("Install it: `sudo apt install {}` on Debian and Ubuntu, or your system's rdma-core.", package)};
}

Verdict card_without_device(const Card& card) {
  const std::string load = card.module.empty()
                               ? format("Load its driver, which `lspci -k -s {}` names.", card.address)
                               : format("Run `sudo modprobe {}`.", card.module);
  return {card.certain ? failed : warning,
          format("The card at PCI address {} {} RDMA, but the kernel shows no RDMA device: its module is not "
                 "loaded, or the device is in another network namespace.",
                 card.address, card.certain ? "can do" : "may be able to do"),
          load + " If no device appears, `dmesg` says why. To do without it, set VERBSMITH_DRIVER=soft."};
}

}  // namespace

Verdict diagnose_missing_hardware(bool required) {
  const std::vector<Card> found = cards();
  if (!found.empty()) {
    Verdict verdict = card_without_device(*std::ranges::max_element(found, {}, &Card::certain));
    if (required) verdict.result = failed;
    return verdict;
  }
  const std::string reason = format("This host has no RDMA hardware{}.",
                                    has_rdma_core() ? "" : ", and the kernel's RDMA modules are not loaded");
  const std::string soft_roce =
      "To reach other hosts without a NIC, add Soft-RoCE: `sudo modprobe rdma_rxe`, then "
      "`sudo rdma link add rxe0 type rxe netdev INTERFACE`.";
  return {required ? failed : unsupported, reason, soft_roce};
}

Verdict diagnose_verbs_module() {
  if (!has_verbs_module()) return missing_module("ib_uverbs", "use RDMA devices");
  return {passed, "ib_uverbs is loaded."};
}

Verdict diagnose_libibverbs() { return diagnose_library("libibverbs.so.1", "libibverbs1 ibverbs-providers"); }

Verdict diagnose_rdma_cm() {
  if (!has_cm_module()) return missing_module("rdma_ucm", "use the connection manager");
  for (const Verdict& verdict : {diagnose_node("rdma_cm"), diagnose_permissions("rdma_cm"),
                                 diagnose_library("librdmacm.so.1", "librdmacm1")}) {
    if (verdict.failed()) return verdict;
  }
  return {passed, "rdma_ucm is loaded, its node opens, librdmacm loads."};
}

Verdict diagnose_fork() {
  switch (fork_status()) {
    case ForkStatus::unneeded: return {passed, "A fork leaves registered memory intact."};
    case ForkStatus::enabled: return {passed, "Fork support is on: a child lacks the registered pages."};
    default: break;
  }
  return {warning,
          "After a fork, the device may go on using stale copies of the pages that a program has registered: "
          "the kernel or libibverbs is too old to rule that out.",
          "For programs that fork, set `RDMAV_FORK_SAFE=1`; or use Linux 5.12 and rdma-core 35, or newer."};
}

Verdict diagnose_node(const std::string& node) {
  if (node.empty()) {
    return {failed, "The kernel has the device, but offers programs no node for it.",
            "Look in `dmesg` for its driver's errors. Some devices serve only the kernel."};
  }
  const std::string path = path_of(node);
  struct stat status{};
  const int code = ::stat(path.c_str(), &status) == 0 ? 0 : errno;
  if (code == EACCES) {
    return {failed, "This user may not look into /dev/infiniband.", "Run `sudo chmod 755 /dev/infiniband`."};
  }
  if (code == 0 && S_ISCHR(status.st_mode)) return {passed, path + " is there."};
  return {
      failed,
      format("The kernel has the device, but {} is {}.", path, code == 0 ? "not a device node" : "missing"),
      format("{} On a host, run `sudo udevadm trigger --action=add`.", pass_through)};
}

Verdict diagnose_permissions(const std::string& node) {
  const std::string path = path_of(node);
  // Only opening it shows what a cgroup or a security module forbids.
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (descriptor >= 0) {
    ::close(descriptor);
    return {passed, "This user may read and write it."};
  }
  const int code = errno;
  if (::faccessat(AT_FDCWD, path.c_str(), R_OK | W_OK, AT_EACCESS) != 0 && errno == EACCES) {
    return {failed, format("User {} may not read and write {}.", ::geteuid(), path),
            format("Run `sudo chmod 666 {}`. The udev rules of the package rdma-core do that at each boot.",
                   path)};
  }
  return {failed, format("{} does not open, although its mode allows it ({}).", path, std::strerror(code)),
          format("Mounting the folder is not enough. {}", pass_through)};
}

Verdict diagnose_provider(const std::string& device, bool listed) {
  if (listed) return {passed, "libibverbs has a provider for it."};
  return {failed, format("libibverbs has no provider for {}, or one that does not suit this kernel.", device),
          "Install it: `sudo apt install ibverbs-providers` on Debian and Ubuntu, or your vendor's package. "
          "Each provider needs its file in /etc/libibverbs.d."};
}

}  // namespace verbsmith::check
