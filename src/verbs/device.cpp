#include "verbsmith/device.hpp"

#include <endian.h>

#include "support/printable.hpp"
#include "verbs/default_device.hpp"
#include "verbs/descriptor.hpp"
#include "verbs/resource.hpp"

namespace verbsmith {

using namespace detail;

namespace {

/// Port 1 ranks highest, since every call takes it unless told otherwise.
enum class Readiness { unusable, down, other_port_active, first_port_active };

Readiness readiness(const Device& device) {
  try {
    const Context context = device.open();
    const int ports = context.query_device().phys_port_cnt;
    for (int port = 1; port <= ports; ++port) {
      if (context.query_port(port).state < IBV_PORT_ACTIVE) continue;
      return port == 1 ? Readiness::first_port_active : Readiness::other_port_active;
    }
    return Readiness::down;
  } catch (const Error&) {
    return Readiness::unusable;
  }
}

}  // namespace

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

Device detail::default_device(std::span<const Device> candidates) {
  if (candidates.size() == 1) return candidates.front();
  const Device* best = &candidates.front();
  Readiness best_readiness = Readiness::unusable;
  for (const Device& device : candidates) {
    const Readiness found = readiness(device);
    if (found == Readiness::first_port_active) return device;
    if (found <= best_readiness) continue;
    best = &device;
    best_readiness = found;
  }
  return *best;
}

Device Device::find(std::string_view name) {
  const std::vector<Device> all = devices();
  if (name.empty() && !all.empty()) return default_device(all);
  std::string known;
  for (const Device& device : all) {
    if (device.name() == name) return device;
    known += format("{}{}", known.empty() ? "" : ", ", device.name());
  }
  const std::string missing = name.empty() ? "there is no RDMA device"
                                           : format("there is no RDMA device '{}'", support::printable(name));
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
    Problem cause;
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
