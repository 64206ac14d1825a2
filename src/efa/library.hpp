// How the library calls libefa: `libefa::query_ah.on(context)(...)`. Its header is not needed, since most of
// these are newer than release 44.
#pragma once

#include <atomic>

#include "verbs/resource.hpp"
#include "verbsmith/efa/completions.hpp"
#include "verbsmith/efa/srd.hpp"

namespace verbsmith::detail::libefa {

/// A function of libefa, looked up at first use.
class Symbol {
 public:
  constexpr Symbol(const char* name, const char* version) noexcept : name_(name), version_(version) {}

  /// Null without the library, or if that is too old.
  [[nodiscard]] void* find() const noexcept;
  /// Throws EOPNOTSUPP, with the reason, unless libefa serves `context` and has the function.
  [[nodiscard]] void* require(const ibv_context* context) const;

 private:
  const char* name_;
  const char* version_;
  mutable std::atomic<void*> address_ = nullptr;
};

template <typename Signature>
struct Function : Symbol {
  using Symbol::Symbol;
  [[nodiscard]] Signature* on(const ibv_context* context) const {
    return reinterpret_cast<Signature*>(require(context));
  }
  [[nodiscard]] Signature* if_any() const noexcept { return reinterpret_cast<Signature*>(find()); }
};

/// `efadv_qp`.
struct QpFunctions {
  std::uint64_t comp_mask;
  void (*set_processing_hints)(QpFunctions*, std::uint32_t hints);
};

/// `efadv_cq`. That of release 44 ends before `is_unsolicited`.
struct CqFunctions {
  std::uint64_t comp_mask;
  int (*read_sgid)(CqFunctions*, ibv_gid*);
  bool (*is_unsolicited)(CqFunctions*);
};

/// The start of `efadv_cq_init_attr`.
struct CqInitAttr {
  std::uint64_t comp_mask;
  efa::Fields fields;
};

/// `efadv_memory_location`, whose type 0 is an address.
struct MemoryLocation {
  void* address;
  alignas(8) std::uint64_t dmabuf_and_type[3];
};

/// `efadv_comp_cntr_init_attr`.
struct CounterInitAttr {
  std::uint64_t comp_mask;
  std::uint32_t flags;
  std::uint32_t reserved;
  MemoryLocation completions, errors;
};

/// The size of the struct that comes before it.
using Size = std::uint32_t;

#define VERBSMITH_EFA_FUNCTION(name, version, ...) \
  inline constinit const Function<__VA_ARGS__> name("efadv_" #name, "EFA_" version);

VERBSMITH_EFA_FUNCTION(query_device, "1.1", int(ibv_context*, efa::DeviceAttributes*, Size))
VERBSMITH_EFA_FUNCTION(query_ah, "1.1", int(ibv_ah*, efa::RouteAttributes*, Size))
VERBSMITH_EFA_FUNCTION(create_qp_ex, "1.1",
                       ibv_qp*(ibv_context*, ibv_qp_init_attr_ex*, efa::QpInitAttr*, Size))
VERBSMITH_EFA_FUNCTION(create_cq, "1.2", ibv_cq_ex*(ibv_context*, ibv_cq_init_attr_ex*, CqInitAttr*, Size))
VERBSMITH_EFA_FUNCTION(cq_from_ibv_cq_ex, "1.2", CqFunctions*(ibv_cq_ex*))
VERBSMITH_EFA_FUNCTION(query_mr, "1.3", int(ibv_mr*, efa::RegionAttributes*, Size))
VERBSMITH_EFA_FUNCTION(query_qp_wqs, "1.4", int(ibv_qp*, efa::WorkQueueLayout*, efa::WorkQueueLayout*, Size))
VERBSMITH_EFA_FUNCTION(query_cq, "1.4", int(ibv_cq*, efa::CqLayout*, Size))
VERBSMITH_EFA_FUNCTION(get_max_sq_depth, "1.5", int(ibv_context*, efa::SendShape*, Size))
VERBSMITH_EFA_FUNCTION(get_max_rq_depth, "1.5", int(ibv_context*, efa::ReceiveShape*, Size))
VERBSMITH_EFA_FUNCTION(qp_from_ibv_qp_ex, "1.6", QpFunctions*(ibv_qp_ex*))
VERBSMITH_EFA_FUNCTION(create_comp_cntr, "1.7",
                       ibv_comp_cntr*(ibv_context*, ibv_comp_cntr_init_attr*, CounterInitAttr*, Size))

#undef VERBSMITH_EFA_FUNCTION

/// Names what both the device and libefa must have, if they lack some of it.
Problem capability_problem(const Context& context, efa::Capabilities needed);

}  // namespace verbsmith::detail::libefa
