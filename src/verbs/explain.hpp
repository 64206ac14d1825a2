// Causes of refusals that `rules` cannot find alone, because they lie in the device's state.
#pragma once

#include <cstdint>

#include "verbs/failure.hpp"
#include "verbsmith/context.hpp"

namespace verbsmith::detail {

Fault port_fault(const Context& context, std::uint32_t port);

/// A slot that is out of range or empty.
Fault gid_fault(const Context& context, std::uint32_t port, std::int64_t index);

Fault route_fault(const Context& context, const ibv_ah_attr& route);

/// Why `size` bytes at `address` could not be registered.
Fault registration_fault(const Context& context, const Failure& failure, const void* address,
                         std::size_t size, Access access);

}  // namespace verbsmith::detail
