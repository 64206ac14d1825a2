// pyverbs.providers.mlx5.direct.
#include "verbsmith/mlx5/direct.hpp"
#include "framework/function.hpp"

namespace verbsmith::python {
namespace {

// They are held as ordinary handles, whose calls take the CQ's lock: a wait polls without the GIL.
const Binder direct_binder([] {
  def("DirectCQ._create_direct_", [](Resource& self, Context& context, int entries) {
    hold(self, CompletionQueue(mlx5::create_direct_cq(context, entries)));
  });
  def("DirectSRQ._create_direct_",
      [](Resource& self, ProtectionDomain& pd, CompletionQueue& cq, ibv_srq_init_attr& attributes) {
        const SrqOptions options{.max_wr = attributes.attr.max_wr, .max_sge = attributes.attr.max_sge};
        const SharedReceiveQueue srq = mlx5::create_direct_srq(pd, mlx5::DirectCq(cq), options);
        attributes.attr = hold(self, srq).query();
      });
});

}  // namespace
}  // namespace verbsmith::python
