// pyverbs.providers.mlx5.mlx5dv.
#include "framework/function.hpp"
#include "verbsmith/mlx5/device.hpp"

namespace verbsmith::python {
namespace {

const Binder mlx5_binder([] {
  def("Mlx5Context._open_mlx5_",
      [](Resource& self, const std::string& name, mlx5dv_context_attr& attributes) {
        hold(self, mlx5::open(Device::find(name), attributes));
      });
  def("Mlx5Context._is_mlx5_",
      [](Resource&, const std::string& name) { return mlx5::is_supported(Device::find(name)); });
  def("Mlx5Context._query_", [](Context& self, std::optional<mlx5::Capabilities> wanted) {
    return mlx5::query_device(self, wanted.value_or(mlx5::all_capabilities));
  });
});

}  // namespace
}  // namespace verbsmith::python
