// pyverbs.comp_cntr, and the counter of pyverbs.providers.efa.
#include "verbsmith/completion_counter.hpp"

#include "framework/function.hpp"
#include "verbsmith/context.hpp"
#include "verbsmith/efa/completions.hpp"
#include "verbsmith/queue_pair.hpp"

namespace verbsmith::python {
namespace {

/// Fields need the struct's layout, which older headers lack.
struct Counter : CompletionCounter {
  [[nodiscard]] newer::CompCntr* native() const {
    return &newer::layout_of<newer::CompCntr>(CompletionCounter::native());
  }
};

const Binder completion_counter_binder([] {
  def("Context._query_comp_cntr_caps_", [](Context& self) {
    const newer::CompCntrCaps limits = self.query_completion_counters();
    return std::tuple(limits.max_value, limits.max_counters, limits.supported_qp_attach_ops);
  });
  def("CompCntr._create_",
      [](Resource& self, Context& context, std::uint32_t mask, std::uint32_t type, std::uint32_t flags) {
        const newer::CompCntrInitAttr attributes{.comp_mask = mask, .type = type, .flags = flags};
        hold<CompletionCounter>(self, Counter{context.create_completion_counter(attributes)});
      });
  def("EfaCompCntr._create_efa_", [](Resource& self, Context& context, std::uint32_t mask, std::uint32_t type,
                                     std::uint32_t flags, std::uintptr_t completions, std::uintptr_t errors) {
    const efa::CounterMemory memory{reinterpret_cast<std::uint64_t*>(completions),
                                    reinterpret_cast<std::uint64_t*>(errors)};
    hold<CompletionCounter>(self,
                            Counter{efa::create_completion_counter(context, memory, {mask, type, flags})});
  });
  def("CompCntr._attach_",
      [](Counter& self, QueuePair& qp, CountedOperations operations) { self.attach(qp, operations); });
  def("CompCntr.read", [](Counter& self) { return self.read(); });
  def("CompCntr.read_err", [](Counter& self) { return self.read_errors(); });
  def("CompCntr.set", [](Counter& self, std::uint64_t value) { self.set(value); });
  def("CompCntr.set_err", [](Counter& self, std::uint64_t value) { self.set_errors(value); });
  def("CompCntr.inc", [](Counter& self, std::uint64_t amount) { self.add(amount); });
  def("CompCntr.inc_err", [](Counter& self, std::uint64_t amount) { self.add_errors(amount); });
});

}  // namespace
}  // namespace verbsmith::python
