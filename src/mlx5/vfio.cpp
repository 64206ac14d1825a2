#include "verbsmith/mlx5/vfio.hpp"

#include <algorithm>
#include <cctype>

#include "mlx5/library.hpp"
#include "support/printable.hpp"

namespace verbsmith::mlx5 {
namespace {

bool is_pci_address(std::string_view text) {
  return std::ranges::equal(text, std::string_view("0000:00:00.0"), [](char given, char form) {
    return form == '0' ? std::isxdigit(static_cast<unsigned char>(given)) != 0 : given == form;
  });
}

}  // namespace

VfioContext VfioContext::open(const VfioOptions& options) {
  const auto list_devices = VERBSMITH_MLX5(nullptr, mlx5dv_get_vfio_device_list);
  if (!is_pci_address(options.pci_name)) {
    throw Error(EINVAL, detail::format("'{}' is not a PCI address, such as 0000:3b:00.0",
                                       support::printable(options.pci_name)));
  }
  const std::string action = detail::format("open {} through VFIO", options.pci_name);
  mlx5dv_vfio_context_attr attributes{options.pci_name.c_str(), options.flags, options.comp_mask};
  errno = ENOENT;  // libmlx5 leaves it alone for a card of another make
  ibv_device** const found = list_devices(&attributes);
  if (found == nullptr) {
    const detail::Failure failure(detail::see_errno);
    throw failure.error(nullptr, action,
                        failure.code() == EOPNOTSUPP ? "libmlx5 does not know these flags or this comp_mask"
                                                     : "no mlx5 card at that address is bound to vfio-pci");
  }
  const std::shared_ptr<ibv_device*> list(found, detail::verbs().free_device_list);
  if (*found == nullptr) throw Error(ENODEV, detail::format("cannot {}: libmlx5 lists no device", action));
  return VfioContext(adopt(detail::check(detail::verbs().open_device(*found), nullptr, action), {list}));
}

int VfioContext::events_fd() const {
  ibv_context* const context = detail::live(*this);
  const int result = VERBSMITH_MLX5(nullptr, mlx5dv_vfio_get_events_fd)(context);
  if (result < 0) detail::fail(result, nullptr, "get the descriptor of VFIO's events");
  return result;
}

void VfioContext::process_events() const {
  ibv_context* const context = detail::live(*this);
  detail::check(VERBSMITH_MLX5(nullptr, mlx5dv_vfio_process_events)(context), nullptr,
                "process VFIO's events");
}

}  // namespace verbsmith::mlx5
