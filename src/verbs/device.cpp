#include "verbsmith/device.hpp"

#include <endian.h>

#include "verbs/descriptor.hpp"
#include "verbs/resource.hpp"

namespace verbsmith {

using namespace detail;

std::vector<Device> devices() {
  int count = 0;
  ibv_device** const native_list = verbs().get_device_list(&count);
  if (native_list == nullptr) {
    const Failure failure(see_errno);
    if (failure.code() == ENOSYS) return {};  // the kernel has no RDMA support loaded
    throw failure.error(nullptr, "list the RDMA devices");
  }
  const std::shared_ptr<ibv_device*> list(native_list, verbs().free_device_list);
  std::vector<Device> found;
  found.reserve(count);
  for (ibv_device* device : std::span(native_list, count)) found.push_back(Device({list, device}));
  return found;
}

std::string_view driver_name() { return chosen_driver().name; }

void enable_fork_support() {
  const int result = verbs().fork_init();
  if (result == 0) return;
  throw Failure(result).error(nullptr, "enable fork support",
                              result == EINVAL ? Fault("memory has been registered already") : Fault());
}

ForkStatus fork_status() { return static_cast<ForkStatus>(verbs().is_fork_initialized()); }

Device Device::find(std::string_view name) {
  std::string known;
  for (const Device& device : devices()) {
    if (name.empty() || device.name() == name) return device;
    known += format("{}{}", known.empty() ? "" : ", ", device.name());
  }
  const std::string missing =
      name.empty() ? "there is no RDMA device" : format("there is no RDMA device '{}'", name);
  if (!known.empty()) throw Error(ENODEV, format("{}; the {} driver has {}", missing, driver_name(), known));
  throw Error(ENODEV, format("{}: the {} driver lists none; VERBSMITH_DRIVER=soft needs no hardware", missing,
                             driver_name()));
}

std::uint64_t Device::guid() const { return be64toh(verbs().get_device_guid(native())); }

int Device::index() const { return verbs().get_device_index(native()); }

Context Device::open() const { return open_with(verbs().open_device); }

Context Device::adopt_opened(ibv_context* opened) const {
  if (opened == nullptr) {
    const Failure failure(see_errno);
    Fault cause;
    if (failure.code() == EACCES) {
      cause =
          format("this user may not read and write /dev/infiniband/{}", std::string_view(native()->dev_name));
    }
    throw failure.error(nullptr, format("open {}", name()), cause);
  }
  make_nonblocking(opened->async_fd);
  return Context::adopt(opened, {device_});
}

Context Context::open(std::string_view device_name) { return Device::find(device_name).open(); }

Context Context::import_from(int command_fd) {
  ibv_context* imported = check(verbs().import_device(command_fd), nullptr, "import a context");
  make_nonblocking(imported->async_fd);
  return adopt(imported);
}

// A device lives for as long as a context that is open on it.
Device Context::device() const { return Device({std::make_shared<Context>(*this), live(*this)->device}); }

}  // namespace verbsmith
