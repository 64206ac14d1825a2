// Blocking without the GIL, and Python objects that C++ handles keep alive.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <type_traits>

#include "framework/object.hpp"
#include "verbsmith/poll_state.hpp"
#include "verbsmith/wait.hpp"

namespace verbsmith::python {

/// In seconds; none for no limit.
using Timeout = std::optional<double>;

/// Must outlast each stretch in which a thread calls the library without the GIL, and is made and destroyed
/// with the GIL.
class ConcurrentCall {
 public:
  ConcurrentCall() noexcept {
    verbsmith::detail::release_cq_lock();
    ++verbsmith::detail::concurrent_callers;
  }
  ConcurrentCall(const ConcurrentCall&) = delete;
  ConcurrentCall& operator=(const ConcurrentCall&) = delete;
  ~ConcurrentCall() { --verbsmith::detail::concurrent_callers; }
};

void run_blocking(std::initializer_list<const void*> handles, Timeout timeout,
                  const std::function<void(const Wait&)>& call);
void cancel_waits(const Box& box);

/// Returns `call(wait)`, run without the GIL. The wait runs Python's signal handlers and goes on unless they
/// raise, and it is cancelled when a resource that holds one of `handles` is closed.
///
///     return blocking({&channel}, timeout, [&](const Wait& wait) { return channel.wait(wait); });
template <typename Call>
auto blocking(std::initializer_list<const void*> handles, Timeout timeout, Call call) {
  using Result = std::invoke_result_t<Call, const Wait&>;
  if constexpr (std::is_void_v<Result>) {
    run_blocking(handles, timeout, call);
  } else {
    std::optional<Result> result;
    run_blocking(handles, timeout, [&](const Wait& wait) { result.emplace(call(wait)); });
    return std::move(*result);
  }
}

/// A reference that any thread may drop, with the GIL or without.
std::shared_ptr<PyObject> share(nb::handle object);

}  // namespace verbsmith::python
