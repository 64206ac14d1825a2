#include "framework/threads.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <list>
#include <span>

#include "framework/errors.hpp"
#include "support/fork.hpp"

namespace verbsmith::python {
namespace {

struct Waiter {
  std::span<const void* const> handles;
  Cancellation cancellation;
  support::ProcessMark mark;
  bool is_cancelled = false;
};

/// Guarded by the GIL.
std::list<Waiter>& waiters() {
  static auto& all = *new std::list<Waiter>;  // daemon threads outlive static destructors
  return all;
}

/// Waits on the same handles end together, so any number of them share one descriptor.
Cancellation cancellation_for(std::span<const void* const> handles) {
  const auto same = std::ranges::find_if(waiters(), [&](const Waiter& waiter) {
    return !waiter.mark.inherited() && !waiter.is_cancelled && std::ranges::equal(waiter.handles, handles);
  });
  return same != waiters().end() ? same->cancellation : Cancellation();
}

void take_gil(PyThreadState* state) noexcept {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    // Python is ending a daemon thread at exit. Unwinding would touch objects without the GIL.
    for (;;) pause();
  }
}

void run_signal_handlers(void* argument) {
  auto* state = static_cast<PyThreadState*>(argument);
  take_gil(state);
  std::exception_ptr error;
  if (PyErr_CheckSignals() != 0) error = std::make_exception_ptr(nb::python_error());
  PyEval_SaveThread();
  if (error) std::rethrow_exception(error);
}

}  // namespace

void run_blocking(std::initializer_list<const void*> handles, Timeout timeout,
                  const std::function<void(const Wait&)>& call) {
  if (timeout && std::isnan(*timeout))
    raise(PyExc_ValueError, "timeout must be a number of seconds, not nan");
  Wait limit = timeout ? Wait(std::chrono::duration<double>(*timeout)) : Wait::forever();
  // A cancellation costs a descriptor, which a wait that nothing can close goes without.
  auto waiter = waiters().end();
  if (handles.size() != 0) {
    waiter = waiters().insert(waiter, Waiter{handles, cancellation_for(handles)});
    limit = limit.cancelled_by(waiter->cancellation);
  }
  const ConcurrentCall concurrent;
  PyThreadState* state = PyEval_SaveThread();
  std::exception_ptr error;
  try {
    call(limit.started().on_signal(run_signal_handlers, state));
  } catch (...) {
    error = std::current_exception();
  }
  take_gil(state);
  if (waiter != waiters().end()) waiters().erase(waiter);
  if (error) std::rethrow_exception(error);
}

void cancel_waits(const Box& box) {
  for (Waiter& waiter : waiters()) {
    // A forked child shares the descriptor of the cancellation, so it would end the parent's wait.
    if (waiter.mark.inherited()) continue;
    if (std::ranges::any_of(waiter.handles, [&](const void* handle) { return box.contains(handle); })) {
      waiter.cancellation.cancel();
      waiter.is_cancelled = true;
    }
  }
}

std::shared_ptr<PyObject> share(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* shared) {
            if (!Py_IsInitialized()) return;
            const nb::gil_scoped_acquire gil;
            Py_DECREF(shared);
          }};
}

}  // namespace verbsmith::python
