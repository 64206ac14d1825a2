// The state behind a handle: one of rdma-core's objects, and all that must outlive it.
#pragma once

#include <memory>

#include "support/fork.hpp"
#include "verbs/failure.hpp"
#include "verbsmith/handle.hpp"

namespace verbsmith::detail {

/// What an asynchronous event can name.
enum class About : char { nothing, port, qp, cq, srq, work_queue };

template <typename Native>
constexpr About topic_for = std::is_same_v<Native, ibv_qp>    ? About::qp
                            : std::is_same_v<Native, ibv_cq>  ? About::cq
                            : std::is_same_v<Native, ibv_srq> ? About::srq
                            : std::is_same_v<Native, ibv_wq>  ? About::work_queue
                                                              : About::nothing;

class Resource {
 public:
  /// Returns 0, or a `result` as Failure takes it.
  using Destroy = int (*)(void* native);

  /// `destroy` is null for a borrowed object.
  Resource(void* native, Destroy destroy, Parents parents) noexcept;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;

  [[nodiscard]] void* native() const noexcept { return native_; }

  /// The nearest ancestor that wraps `native`, or null.
  [[nodiscard]] std::shared_ptr<Resource> ancestor(const void* native) const noexcept;
  void replace_parent(const void* native, Parent parent);

  /// Which asynchronous events may point to it. Set before it is shared.
  About topic = About::nothing;

  /// Hands `resource` to its first handle.
  static std::shared_ptr<Resource> share(Resource* resource);
  /// `AnyHandle::close`.
  static void close(std::shared_ptr<Resource>& resource);

 protected:
  [[nodiscard]] bool owned() const noexcept { return destroy_ != nullptr; }
  /// Called with each new count of references: the first, and another after a refused `close`.
  virtual void on_shared(const std::shared_ptr<Resource>&) {}
  virtual int destroy() noexcept { return owned() ? destroy_(native_) : 0; }

 private:
  static void release(Resource* resource) noexcept;

  void* native_;
  Destroy destroy_;
  Parents parents_;
  support::ProcessMark mark_;
};

/// These keep the list that leads from an event's pointer to the resource.
void remember_for_events(const std::shared_ptr<Resource>& resource, bool owned);
void forget_for_events(const Resource& resource) noexcept;

/// Specialised for each of rdma-core's types, with `name` and `destroy`.
template <typename Native>
struct Kind;

#define VERBSMITH_KINDS(X)                                                \
  X(ibv_ah, "address handle", verbs().destroy_ah)                         \
  X(ibv_buf, "provider buffer", free_buffer)                              \
  X(ibv_comp_channel, "completion channel", verbs().destroy_comp_channel) \
  X(ibv_comp_cntr, "completion counter", verbs().destroy_comp_cntr)       \
  X(ibv_context, "context", verbs().close_device)                         \
  X(ibv_counters, "set of counters", ibv_destroy_counters)                \
  X(ibv_cq, "CQ", verbs().destroy_cq)                                     \
  X(ibv_dm, "device memory", ibv_free_dm)                                 \
  X(ibv_dmah, "DMA handle", verbs().dealloc_dmah)                         \
  X(ibv_flow, "flow", ibv_destroy_flow)                                   \
  X(ibv_mr, "memory region", verbs().dereg_mr)                            \
  X(ibv_mw, "memory window", ibv_dealloc_mw)                              \
  X(ibv_pd, "protection domain", verbs().dealloc_pd)                      \
  X(ibv_qp, "QP", verbs().destroy_qp)                                     \
  X(ibv_rwq_ind_table, "indirection table", ibv_destroy_rwq_ind_table)    \
  X(ibv_srq, "SRQ", verbs().destroy_srq)                                  \
  X(ibv_td, "thread domain", ibv_dealloc_td)                              \
  X(ibv_wq, "work queue", ibv_destroy_wq)                                 \
  X(ibv_xrcd, "XRC domain", ibv_close_xrcd)

#define VERBSMITH_KIND(Native, text, function) \
  template <>                                  \
  struct Kind<Native> {                        \
    static constexpr const char* name = text;  \
    static int destroy(void* native);          \
  };
VERBSMITH_KINDS(VERBSMITH_KIND)
#undef VERBSMITH_KIND

[[noreturn, gnu::cold]] void throw_empty(const char* kind);

/// The raw pointer of a handle that the control path is about to use.
template <typename Derived, typename Native>
Native* live(const Handle<Derived, Native>& handle) {
  if (!handle) throw_empty(Kind<Native>::name);
  return handle.native();
}

/// The body of `wrap`, for a type whose handles share a `State`.
template <typename State, typename Native>
std::shared_ptr<Resource> wrap_as(Native* native, Ownership ownership, Parents parents,
                                  Resource::Destroy destroy = Kind<Native>::destroy) {
  if (native == nullptr) throw Error(EINVAL, format("the raw pointer of the {} is null", Kind<Native>::name));
  auto* state = new State(native, ownership == Ownership::owned ? destroy : nullptr, std::move(parents));
  state->topic = topic_for<Native>;
  return Resource::share(state);
}

/// These kinds have state of their own, defined beside their classes.
template <>
std::shared_ptr<Resource> wrap(ibv_buf* native, Ownership ownership, Parents parents);
template <>
std::shared_ptr<Resource> wrap(ibv_comp_channel* native, Ownership ownership, Parents parents);
template <>
std::shared_ptr<Resource> wrap(ibv_cq* native, Ownership ownership, Parents parents);
template <>
std::shared_ptr<Resource> wrap(ibv_mr* native, Ownership ownership, Parents parents);
template <>
std::shared_ptr<Resource> wrap(ibv_mw* native, Ownership ownership, Parents parents);
template <>
std::shared_ptr<Resource> wrap(ibv_qp* native, Ownership ownership, Parents parents);
template <>
std::shared_ptr<Resource> wrap(ibv_srq* native, Ownership ownership, Parents parents);

/// The library's own way into a handle.
struct Internals {
  template <typename State = Resource>
  static State& state(const AnyHandle& handle) noexcept {
    return static_cast<State&>(*handle.resource_);
  }
  static const std::shared_ptr<Resource>& share(const AnyHandle& handle) noexcept { return handle.resource_; }
  /// A handle notes some of the state when it is made, so a change of that needs a new one.
  template <typename Result>
  static Result renewed(const Result& handle) noexcept {
    return Result(handle.resource_);
  }
};

/// The handle of `native`, which `child` points to: the parent that it was made with if there is one.
template <typename Result, typename Native>
Result parent_of(const AnyHandle& child, Native* native) {
  if (native == nullptr) return {};
  if (auto resource = Internals::state(child).ancestor(native)) return Result(std::move(resource));
  return Result::borrow(native, {child});
}

/// `parents` and `handle`, which the call was made on.
inline Parents with(Parents parents, const AnyHandle& handle) {
  parents.emplace_back(handle);
  return parents;
}

}  // namespace verbsmith::detail
