// What every entry point of the control path does around its work: a fault rule may fail it, a removed device
// refuses it, and the log names it.
#pragma once

#include <rdma/rdma_cma.h>

#include "soft/frontend/ibverbs/handles.hpp"
#include "soft/runtime/fault_rules.hpp"
#include "soft/runtime/guards.hpp"

namespace verbsmith::soft {

class Call {
 public:
  enum class Kind : std::uint8_t {
    ordinary,
    local,     ///< it still works on a removed device
    teardown,  ///< so does this, and in a signal handler it may do nothing
  };

  /// `name` is the function that the application has called. `subject` is the object that it acts on, or
  /// null.
  template <typename Subject>
  Call(const char* name, Subject* subject, Kind kind = Kind::ordinary) noexcept
      : name_(name), context_(subject == nullptr ? nullptr : context_of(subject)), kind_(kind) {}

  /// The connection manager reports a removed device in its own way.
  Call(const char* name, const rdma_cm_id* id, Kind kind = Kind::local) noexcept
      : name_(name), context_(id == nullptr ? nullptr : id->verbs), kind_(kind), may_be_a_cards_(true) {}
  Call(const char* name, rdma_cm_id* id, Kind kind = Kind::local) noexcept
      : Call(name, static_cast<const rdma_cm_id*>(id), kind) {}

  explicit Call(const char* name, Kind kind = Kind::local) noexcept : name_(name), kind_(kind) {}

  template <typename Subject>
  static Call local(const char* name, Subject* subject) noexcept {
    return {name, subject, Kind::local};
  }
  template <typename Subject>
  static Call teardown(const char* name, Subject* subject) noexcept {
    return {name, subject, Kind::teardown};
  }

  /// Runs `body`, and returns 0 or an errno.
  template <typename Body>
  int run(Body&& body) const noexcept {
    // The handler is ending the process, most likely by way of `exit` and destructors. The object can be left
    // to that, where an error might abort the program's clean-up.
    if (kind_ == Kind::teardown && Runtime::is_interrupted()) return 0;
    const race_detector::Hidden hidden;
    return errno_result(name_, [&] {
      refuse_if_interrupted();
      if (are_faults_in_use()) check_rules();
      std::forward<Body>(body)();
    });
  }

 private:
  void check_rules() const {
    if (context_ != nullptr && may_be_a_cards_) return check_call_on(context_->device->name, name_);
    check_call(context_ == nullptr ? nullptr : &ContextHandle::of(context_).target, name_,
               kind_ == Kind::ordinary);
  }

  static ibv_context* context_of(ibv_context* context) noexcept { return context; }
  static ibv_context* context_of(const auto* object) noexcept { return object->context; }

  const char* name_;
  ibv_context* context_ = nullptr;
  Kind kind_;
  bool may_be_a_cards_ = false;  ///< the context may be the real libibverbs'
};

[[gnu::cold, gnu::noinline]] inline int consult_fault_rules(ibv_context* context, const char* name) noexcept {
  return errno_result(name, [&] { check_call(&ContextHandle::of(context).target, name, false); });
}

/// For the data path, which has no time for a Call: the errno with which a fault rule fails it, or 0. What is
/// in the queues of a removed device can still be had, since that is how an application learns of the flush.
inline int injected_error(ibv_context* context, const char* name) noexcept {
  return are_faults_in_use() ? consult_fault_rules(context, name) : 0;
}

/// The errno of a call of the data path whose guard is nested.
[[gnu::cold, gnu::noinline]] inline int interrupted(const char* name) noexcept {
  return errno_result(name, refuse_if_interrupted);
}

/// For a C function that returns 0 or an errno.
template <typename Body>
int errno_result(const Call& call, Body&& body) noexcept {
  return call.run(std::forward<Body>(body));
}

/// For one that returns 0, or -1 with errno set.
template <typename Body>
int minus_one_result(const Call& call, Body&& body) noexcept {
  return call.run(std::forward<Body>(body)) == 0 ? 0 : -1;
}

/// For one that returns a pointer, or null with errno set.
template <typename Body>
auto pointer_result(const Call& call, Body&& body) noexcept {
  decltype(body()) result = nullptr;
  call.run([&] { result = std::forward<Body>(body)(); });
  return result;
}

}  // namespace verbsmith::soft
