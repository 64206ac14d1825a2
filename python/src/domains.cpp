// pyverbs.pd, pyverbs.xrcd and pyverbs.addr.
#include "framework/function.hpp"
#include "framework/threads.hpp"
#include "request.hpp"
#include "verbsmith/address_handle.hpp"
#include "verbsmith/completion.hpp"
#include "verbsmith/context.hpp"
#include "verbsmith/protection_domain.hpp"
#include "verbsmith/xrc_domain.hpp"

namespace verbsmith::python {
namespace {

/// Calls a method of a ParentDomainContext for the device, which cannot pass an exception on.
template <typename... Arguments>
void* call_allocator(void* context, const char* method, Arguments... arguments) noexcept {
  if (!Py_IsInitialized()) return nullptr;
  const nb::gil_scoped_acquire gil;
  const nb::error_scope pending_error;
  const nb::handle allocator(static_cast<PyObject*>(context));
  try {
    const nb::object address = allocator.attr(method)(arguments...);
    if (address.is_none()) return nullptr;
    const Parameter result{"The result of ", "alloc_func", "an address"};
    return reinterpret_cast<void*>(Argument<std::uintptr_t>(address.ptr(), result).get());
  } catch (...) {
    set_python_error();
    PyErr_WriteUnraisable(allocator.ptr());
    return nullptr;
  }
}

void open_parent_domain(Resource& self, Context& context, ProtectionDomain& pd, nb::handle allocator,
                        std::uint32_t mask) {
  ibv_parent_domain_init_attr attributes{.pd = pd.native(), .comp_mask = mask};
  if (!allocator.is_none()) {
    attributes.pd_context = allocator.ptr();
    attributes.alloc = [](ibv_pd*, void* owner, std::size_t size, std::size_t alignment, std::uint64_t type) {
      return call_allocator(owner, "_allocate_", size, alignment, type);
    };
    attributes.free = [](ibv_pd*, void* owner, void* address, std::uint64_t type) {
      call_allocator(owner, "_free_", reinterpret_cast<std::uintptr_t>(address), type);
    };
  }
  hold(self, context.create_parent_domain(attributes, {pd, share(allocator)}));
}

const Binder domains_binder([] {
  def("PD._create_", [](Resource& self, Context& context) { hold(self, context.create_pd()); });
  def("PD._import_",
      [](Resource& self, Context& context, std::uint32_t handle) { hold(self, context.import_pd(handle)); });
  def("PD._share_", [](Resource& self, ProtectionDomain& other) { hold(self, other); });
  def("PD.advise_mr", [](ProtectionDomain& self, Advice advice, std::uint32_t flags, nb::handle list) {
    const std::vector<ibv_sge> entries = to_entries(list);
    self.advise(advice, std::vector<Slice>(entries.begin(), entries.end()), flags);
  });
  def("ParentDomain._open_",
      [](Resource& self, Context& context, ProtectionDomain& pd, nb::handle allocator, std::uint32_t mask) {
        open_parent_domain(self, context, pd, allocator, mask);
      });

  def("XRCD._open_", [](Resource& self, Context& context, ibv_xrcd_init_attr& attributes) {
    hold(self, context.open_xrc_domain(attributes));
  });

  def("AH._create_", [](Resource& self, ProtectionDomain& pd, ibv_ah_attr& route) {
    hold(self, pd.create_address_handle(route));
  });
  def("AH._create_from_wc_",
      [](Resource& self, ProtectionDomain& pd, ibv_wc& received, Bytes grh, std::uint8_t port) {
        hold(self, pd.create_address_handle(pd.context().route_back(Completion(received), grh, port)));
      });
});

}  // namespace
}  // namespace verbsmith::python
