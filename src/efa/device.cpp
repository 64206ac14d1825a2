#include "verbsmith/efa/device.hpp"

#include "driver/provider_functions.hpp"
#include "efa/library.hpp"
#include "verbs/provider.hpp"

namespace verbsmith::detail::libefa {
namespace {

constexpr const char* soname = "libefa.so.1";

/// What to do about a device that is not EFA, as the end of a sentence.
std::string advice() {
  if (chosen_driver().name == "soft") return "; `verbsmith run --card efa` emulates one";
  return query_device.find() != nullptr ? "" : ", or libefa is missing: install rdma-core's providers";
}

[[noreturn]] void throw_not_efa(std::string_view device_name) {
  throw Error(EOPNOTSUPP, format("{} is not an EFA device{}", device_name, advice()));
}

}  // namespace

void* Symbol::find() const noexcept {
  void* address = address_.load(std::memory_order_relaxed);
  if (address != nullptr) return address;
  address = driver::find_provider_function(soname, name_, version_);
  address_.store(address, std::memory_order_relaxed);
  return address;
}

void* Symbol::require(const ibv_context* context) const {
  if (!provider_of(context).has_srd) throw_not_efa(context->device->name);
  if (void* const address = find()) return address;
  throw Error(EOPNOTSUPP, format("the installed libefa has no {}: it needs a newer rdma-core", name_));
}

Problem capability_problem(const Context& context, efa::Capabilities needed) {
  const efa::Capabilities missing = needed & ~efa::query_device(context).device_caps;
  if (missing == efa::Capabilities::none) return std::nullopt;
  return format("the device or the installed libefa lacks the capability {}", to_string(missing));
}

}  // namespace verbsmith::detail::libefa

namespace verbsmith::efa {

using detail::check;
using detail::live;
namespace libefa = detail::libefa;

bool is_supported(const Context& context) { return detail::provider_of(live(context)).has_srd; }

Context open(std::string_view device_name) {
  if (!device_name.empty()) {
    Context context = Context::open(device_name);
    if (!is_supported(context)) libefa::throw_not_efa(device_name);
    return context;
  }
  for (const Device& device : devices()) {
    // The kernel gives EFA no transport, which saves opening the others.
    if (device.native()->transport_type != IBV_TRANSPORT_UNSPECIFIED) continue;
    if (Context context = device.open(); is_supported(context)) return context;
  }
  throw Error(ENODEV, "there is no EFA device" + libefa::advice());
}

DeviceAttributes query_device(const Context& context) {
  ibv_context* const native = live(context);
  DeviceAttributes result{};
  check(libefa::query_device.on(native)(native, &result, sizeof result), native,
        "query the EFA capabilities");
  return result;
}

RouteAttributes query_route(const AddressHandle& route) {
  ibv_ah* const native = live(route);
  RouteAttributes result{};
  check(libefa::query_ah.on(native->context)(native, &result, sizeof result), native->context,
        "query an address handle");
  return result;
}

RegionAttributes query_region(const MemoryRegion& region) {
  ibv_mr* const native = live(region);
  RegionAttributes result{};
  const int code = libefa::query_mr.on(native->context)(native, &result, sizeof result);
  if (code == 0) return result;
  throw detail::Failure(code).error(
      native->context, "query a memory region",
      code == EPROTONOSUPPORT ? detail::Problem("the kernel's driver lacks this query") : std::nullopt);
}

}  // namespace verbsmith::efa
