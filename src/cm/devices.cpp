// The contexts that librdmacm opens. It closes that of a device which has gone as soon as no id and no list
// of its devices refers to it, and may then give the same address to the next.
#include <algorithm>
#include <map>

#include "cm/state.hpp"

namespace verbsmith {
namespace detail {
namespace {

/// The result of rdma_get_devices, which keeps each of its contexts open.
class DeviceList {
 public:
  DeviceList() {
    librdmacm_start();
    int count = 0;
    ibv_context** list = cm().get_devices(&count);
    if (list == nullptr) throw_cm_failure(errno, "list the connection manager's devices");
    contexts_ = std::span(list, count);
  }
  DeviceList(const DeviceList&) = delete;
  DeviceList& operator=(const DeviceList&) = delete;
  ~DeviceList() {
    if (!mark_.inherited()) cm().free_devices(contexts_.data());
  }

  [[nodiscard]] std::span<ibv_context*> contexts() const noexcept { return contexts_; }
  [[nodiscard]] bool has(ibv_context* native) const { return std::ranges::count(contexts_, native) != 0; }

 private:
  ProcessMark mark_;
  std::span<ibv_context*> contexts_;
};

Context handle_for(ibv_context* native, const std::shared_ptr<DeviceList>& list) {
  // librdmacm keeps its contexts over fork, but the kernel refuses a child's posts through them.
  return librdmacm_start().inherited() ? Context::open(native->device->name)
                                       : Context::borrow(native, {list});
}

}  // namespace

const ProcessMark& librdmacm_start() {
  static const ProcessMark mark;
  return mark;
}

// librdmacm's own default PD goes with a device's last id, while regions and QPs here may outlive their ids.
ProtectionDomain SharedDevice::pd() {
  const std::lock_guard lock(mutex_);
  if (!pd_) pd_ = context.create_pd();
  return pd_;
}

std::shared_ptr<SharedDevice> shared_device(ibv_context* native) {
  struct Entry {
    std::shared_ptr<DeviceList> list;  ///< so that no other context can get the key's address
    std::shared_ptr<SharedDevice> device;
  };
  // The fork epoch is part of the key because a forked child must not work in its parent's PD.
  using Key = std::pair<unsigned, ibv_context*>;
  static std::mutex mutex;
  static auto& known = *new std::map<Key, Entry>;
  const std::lock_guard lock(mutex);
  const Key key{support::fork_epoch(), native};
  if (const auto entry = known.find(key); entry != known.end()) return entry->second.device;

  // A new device is the sign that others may have gone.
  const auto list = std::make_shared<DeviceList>();
  std::erase_if(known, [&](const auto& entry) {
    return entry.first.first == key.first && !list->has(entry.first.second);
  });
  if (!list->has(native)) throw Error(ENODEV, "the id's device was removed");
  auto device = std::make_shared<SharedDevice>(handle_for(native, list));
  known.emplace(key, Entry{list, device});
  return device;
}

}  // namespace detail

std::vector<Context> cm_contexts() {
  const detail::DeviceList list;
  std::vector<Context> contexts;
  for (ibv_context* native : list.contexts()) contexts.push_back(detail::shared_device(native)->context);
  return contexts;
}

}  // namespace verbsmith
