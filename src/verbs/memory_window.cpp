#include "verbsmith/memory_window.hpp"

#include "verbs/qp_resource.hpp"
#include "verbsmith/protection_domain.hpp"
#include "verbsmith/queue_pair.hpp"

namespace verbsmith {

using namespace detail;

namespace {

struct WindowState final : Resource {
  using Resource::Resource;

  MemoryRegion latest;
  MemoryRegion earlier;
};

void bind_type_1(const QueuePair& qp, const MemoryWindow& window, ibv_mw_bind request) {
  live(qp);
  if (const auto& bypass = Internals::state<QpResource>(qp).bypass; bypass && bypass->has_sends())
    throw Error(EOPNOTSUPP, "cannot bind a memory window: the direct data path has no such request");
  // libmlx5 would post an entry that fails a DC initiator.
  const auto& state = Internals::state<QpResource>(qp);
  if (state.batches.dc_streams != 0 || state.is_dc_target)
    throw Error(EINVAL, "cannot bind a memory window of type 1 on a DC QP: use an RC or UC one");
  release_cq_lock_for_post();
  const int result = ibv_bind_mw(qp.native(), live(window), &request);
  if (result == 0) return;
  throw Failure(result).explained(qp.native()->context, "bind a memory window", [&]() -> Problem {
    const ibv_mr* target = request.bind_info.mr;
    if (window.type() != WindowType::type_1) return "a type 2 window is bound by a work request";
    if (target != nullptr && target->pd != window.native()->pd) {
      return "the window and the region are in different protection domains";
    }
    return std::nullopt;
  });
}

}  // namespace

template <>
std::shared_ptr<Resource> detail::wrap(ibv_mw* native, Ownership ownership, Parents parents) {
  return wrap_as<WindowState>(native, ownership, std::move(parents));
}

namespace detail {

struct EarlierKey {
  MemoryWindow window;
  std::uint32_t rkey;
  EarlierKey* next;
};

EarlierKey* remember_key(const MemoryWindow& window, EarlierKey* list) {
  return new EarlierKey{window, window.rkey(), list};
}

void release_keys(EarlierKey* list, bool restore) noexcept {
  while (list != nullptr) {
    const std::unique_ptr<EarlierKey> entry(std::exchange(list, list->next));
    if (restore) entry->window.native()->rkey = entry->rkey;
  }
}

}  // namespace detail

MemoryWindow ProtectionDomain::create_window(WindowType type) const {
  ibv_pd* pd = live(*this);
  ibv_mw* window =
      check(ibv_alloc_mw(pd, static_cast<ibv_mw_type>(type)), pd->context, "create a memory window");
  return MemoryWindow::adopt(window, {*this});
}

ibv_mw_bind_info WindowBinding::native() const {
  ibv_mr* target = live(region);
  check_range(offset, size, region.size());
  return {target, region.iova() + offset, size, to_native(access)};
}

ProtectionDomain MemoryWindow::pd() const { return parent_of<ProtectionDomain>(*this, live(*this)->pd); }

void MemoryWindow::keep_alive(const MemoryRegion& region) const {
  live(*this);
  auto& state = Internals::state<WindowState>(*this);
  state.earlier = std::exchange(state.latest, region);
}

RemoteSlice MemoryWindow::bound(const WindowBinding& binding, std::uint32_t rkey) const {
  keep_alive(binding.region);
  native()->rkey = rkey;
  const bool zero_based = has(binding.access, Access::zero_based);
  return {zero_based ? 0 : binding.region.iova() + binding.offset, binding.size, rkey};
}

RemoteSlice QueuePair::post_bind(const MemoryWindow& window, const WindowBinding& binding,
                                 const PostOptions& options) const {
  if (live(window)->type == IBV_MW_TYPE_1) {
    bind_type_1(*this, window, {options.id, to_native(options.flags), binding.native()});
    return window.bound(binding, window.rkey());
  }
  ibv_send_wr request{};
  fill(request, IBV_WR_BIND_MW, {}, options);
  request.bind_mw = {window.native(), ibv_inc_rkey(window.rkey()), binding.native()};
  post_connected(request);
  return window.bound(binding, request.bind_mw.rkey);
}

void QueuePair::post_bind(const MemoryWindow& window, ibv_mw_bind request, const MemoryRegion& region) const {
  bind_type_1(*this, window, request);
  window.keep_alive(region);
}

}  // namespace verbsmith
