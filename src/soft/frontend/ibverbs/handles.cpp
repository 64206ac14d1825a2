#include "soft/frontend/ibverbs/handles.hpp"

namespace verbsmith::soft {
namespace {

template <std::size_t Size>
void set_text(char (&field)[Size], std::string_view text) {
  text.copy(field, Size - 1);
}

}  // namespace

DeviceHandle::DeviceHandle(Device& target) : ibv_device{}, device(target) {
  node_type = IBV_NODE_CA;
  transport_type = IBV_TRANSPORT_IB;
  set_text(name, device.name());
  set_text(dev_name, support::format("uverbs{}", device.index()));
  set_text(dev_path, support::format("/sys/class/infiniband_verbs/uverbs{}", device.index()));
  set_text(ibdev_path, support::format("/sys/class/infiniband/{}", device.name()));
}

std::deque<DeviceHandle>& DeviceHandle::all() {
  // Never destroyed, like the runtime.
  static auto* const handles = [] {
    auto& devices = Runtime::get().devices();
    return new std::deque<DeviceHandle>(devices.begin(), devices.end());
  }();
  return *handles;
}

DeviceHandle* DeviceHandle::find(const ibv_device* device) noexcept {
  return pointer_result([&]() -> DeviceHandle* {
    for (auto& candidate : all()) {
      if (&candidate == device) return &candidate;
    }
    return nullptr;
  });
}

void ContextHandle::check_owns(const ibv_context* other, const char* what) const {
  if (other == nullptr || DeviceHandle::find(other->device) == nullptr ||
      of(const_cast<ibv_context*>(other)).shared != shared) {
    refuse(EINVAL, "the {} belongs to another context", what);
  }
}

MrHandle* make_mr_handle(PdHandle& pd, const std::shared_ptr<Region>& region, void* address) {
  return new MrHandle{
      {pd.context, &pd, address, region->length(), region->handle(), region->key(), region->key()},
      pd.owner,
      region};
}

WindowBind window_bind_of(const ibv_mw* window, ibv_mw_type type, std::uint32_t new_key,
                          const ibv_mw_bind_info& info) {
  if (window == nullptr || window->type != type) {
    refuse(EINVAL, "this bind needs a memory window of type {}", static_cast<int>(type));
  }
  return {window->rkey,         new_key,   info.mr != nullptr ? info.mr->lkey : 0,
          info.mw_access_flags, info.addr, info.length};
}

void CqHandle::on_event(ibv_event_type event) noexcept {
  owner->events.push(*this, {.element = {.cq = ibv_cq_ex_to_cq(this)}, .event_type = event});
}

void CqHandle::on_completion() noexcept {
  Runtime::get().policy().count_armed(-1);
  if (event_channel) event_channel->events.push(*this, {.element = {.cq = ibv_cq_ex_to_cq(this)}});
}

}  // namespace verbsmith::soft
