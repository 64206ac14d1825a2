// How a type of a provider's gets a counted handle: `class Thing : public Handle<Thing, native_thing>`.
// Both macros go in the namespace `verbsmith::detail`.
#pragma once

#include <type_traits>

#include "verbs/resource.hpp"

namespace verbsmith::detail {

template <typename Native>
std::shared_ptr<Resource> wrap(Native* native, Ownership ownership, Parents parents) {
  return wrap_as<Resource>(native, ownership, std::move(parents));
}

/// A `Resource::Destroy` out of a function that returns an errno, or nothing.
template <typename Result, typename Native>
int destroy_with(Result (*function)(Native*), void* native) {
  if (function == nullptr) return EOPNOTSUPP;
  if constexpr (std::is_void_v<Result>) {
    function(static_cast<Native*>(native));
    return 0;
  } else {
    return function(static_cast<Native*>(native));
  }
}

}  // namespace verbsmith::detail

/// Names the type in errors, and says what destroys it. Whoever calls `live` on its handle must see this.
#define VERBSMITH_DECLARE_KIND(Native, text, function)                          \
  template <>                                                                   \
  struct Kind<Native> {                                                         \
    static constexpr const char* name = text;                                   \
    static int destroy(void* native) { return destroy_with(function, native); } \
  };

/// Gives the handle its `adopt` and `borrow`. It goes in one source file.
#define VERBSMITH_DEFINE_KIND(Native) template std::shared_ptr<Resource> wrap(Native*, Ownership, Parents);
