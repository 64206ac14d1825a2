// Causes of refusals that `rules` cannot find alone, because they lie in the device's state.
#pragma once

#include <cstdint>

#include "verbs/failure.hpp"
#include "verbsmith/context.hpp"

namespace verbsmith::detail {

/// Throws if `object` is of another context. The kernel knows an object by a number that counts from 0 in
/// each context, so it would take whichever object has that number in this one.
template <typename Native>
void require_own(const ibv_context* context, const Native* object, const char* name) {
  if (object == nullptr || object->context == context) return;
  throw Error(EINVAL, format("the {} belongs to another context", name));
}

Problem port_problem(const Context& context, std::uint32_t port);

/// A slot that is out of range or empty.
Problem gid_problem(const Context& context, std::uint32_t port, std::int64_t index);

Problem route_problem(const Context& context, const ibv_ah_attr& route);

/// Why `size` bytes at `address` could not be registered.
Problem registration_problem(const Context& context, const Failure& failure, const void* address,
                             std::size_t size, Access access);

}  // namespace verbsmith::detail
