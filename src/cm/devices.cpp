// The contexts that librdmacm opens, which last as long as the process.
#include <map>

#include "cm/state.hpp"

namespace verbsmith {
namespace {

struct SharedDevice {
  Context context;
  ProtectionDomain pd;
};

// librdmacm's own default PD goes with a device's last id, while regions and QPs here may outlive their ids.
// The process id is part of the key because a forked child must not work in its parent's PD.
template <typename Use>
auto with_device(ibv_context* native, Use use) {
  static std::mutex mutex;
  static auto& devices = *new std::map<std::pair<pid_t, ibv_context*>, SharedDevice>;
  const std::lock_guard lock(mutex);
  SharedDevice& device = devices[{::getpid(), native}];
  if (!device.context) {
    // librdmacm keeps its contexts over fork, but the kernel refuses a child's posts through them.
    device.context =
        detail::librdmacm_start().inherited() ? Context::open(native->device->name) : Context::borrow(native);
  }
  return use(device);
}

}  // namespace

const detail::ProcessMark& detail::librdmacm_start() {
  static const ProcessMark mark;
  return mark;
}

Context detail::shared_context(ibv_context* native) {
  return with_device(native, [](const SharedDevice& device) { return device.context; });
}

ProtectionDomain detail::shared_pd(ibv_context* native) {
  return with_device(native, [](SharedDevice& device) {
    if (!device.pd) device.pd = device.context.create_pd();
    return device.pd;
  });
}

std::vector<Context> cm_contexts() {
  detail::librdmacm_start();
  int count = 0;
  const std::unique_ptr<ibv_context*, void (*)(ibv_context**)> list(detail::cm().get_devices(&count),
                                                                    detail::cm().free_devices);
  if (!list) detail::throw_cm_failure(errno, "list the connection manager's devices");
  std::vector<Context> contexts;
  for (ibv_context* native : std::span(list.get(), count)) contexts.push_back(detail::shared_context(native));
  return contexts;
}

}  // namespace verbsmith
