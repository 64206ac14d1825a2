#include "driver/driver.hpp"

#include <dirent.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "driver/tables.hpp"
#include "support/environment.hpp"
#include "support/format.hpp"
#include "support/printable.hpp"

namespace verbsmith::driver {
namespace {

using support::format;
using support::setting;

[[noreturn]] void fail(int code, const std::string& message) {
  throw std::system_error(code, std::generic_category(), message);
}

/// The names in one of the kernel's device classes. SYSFS_PATH moves sysfs for libibverbs too.
std::string kernel_devices(std::string_view device_class) {
  const std::string path = format("{}/class/{}", setting("SYSFS_PATH", "/sys"), device_class);
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  std::string names;
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    if (name.starts_with('.') || name == "abi_version") continue;
    names += format("{}{}", names.empty() ? "" : ", ", name);
  }
  return names;
}

bool lists_a_device(const Verbs& verbs) {
  int count = 0;
  ibv_device** list = verbs.get_device_list(&count);
  if (list == nullptr) return false;
  verbs.free_device_list(list);
  return count > 0;
}

std::string why_unusable(const SystemDriver& system) {
  if (!system.failure.empty())
    return format("libibverbs cannot be loaded ({}): install rdma-core", system.failure);
  if (kernel_devices("infiniband_verbs").empty())
    return "programs cannot reach it: load the module ib_uverbs";
  if (access("/dev/infiniband", F_OK) != 0)
    return "/dev/infiniband is missing: in a container, pass it through";
  return "libibverbs lists none: install the device's provider (ibverbs-providers on Debian), and check the "
         "permissions in /dev/infiniband";
}

Driver choose() {
  const std::string_view wanted = setting("VERBSMITH_DRIVER", "auto");
  if (wanted == "soft") return soft_driver();
  if (wanted != "system" && wanted != "auto") {
    fail(EINVAL,
         format("VERBSMITH_DRIVER is '{}', but must be auto, system or soft", support::printable(wanted)));
  }

  const SystemDriver system = load_system_driver();
  if (wanted == "system") {
    if (system.failure.empty()) return system.driver;
    fail(ELIBACC, format("VERBSMITH_DRIVER is 'system', but {}", why_unusable(system)));
  }
  if (system.failure.empty() && lists_a_device(system.driver.verbs)) return system.driver;

  // Falling back here would let a program that was meant for the network talk only to its own host.
  const std::string present = kernel_devices("infiniband");
  if (!present.empty()) {
    fail(ENODEV, format("this host has RDMA hardware ({}), but {}; or set VERBSMITH_DRIVER=soft to use the "
                        "soft device",
                        present, why_unusable(system)));
  }
  return soft_driver();
}

}  // namespace

const Driver& get() {
  static Driver driver = choose();
  return driver;
}

const VerbsDriver& get_verbs() { return get(); }

}  // namespace verbsmith::driver
