// How a refusal by the driver becomes an Error that explains it. None of this runs while calls succeed.
#pragma once

#include <string>
#include <string_view>

#include "driver/verbs.hpp"
#include "rules/rules.hpp"
#include "support/format.hpp"
#include "verbsmith/error.hpp"

namespace verbsmith::detail {

using rules::Problem;
using support::format;

/// `driver::get_verbs`, throwing Error if there is none.
const driver::VerbsDriver& chosen_driver();

inline const driver::Verbs& verbs() { return chosen_driver().verbs; }

/// Whether this process has asked the soft device to rehearse failures.
bool has_fault_rules();

/// The `result` of a call that returned null, or -1, and left its reason in errno.
constexpr int see_errno = -1;

/// Made straight after a call fails, since any later call may overwrite errno and the driver's detail.
class Failure {
 public:
  /// `result` is an errno, a negated one (as some providers return), or `see_errno`.
  explicit Failure(int result);

  [[nodiscard]] int code() const noexcept { return code_; }
  [[nodiscard]] bool has_detail() const noexcept { return !detail_.empty(); }

  /// "cannot ACTION on DEVICE: CAUSE". The driver's detail stands in for a missing cause.
  /// `context` may be null.
  [[nodiscard]] Error error(const ibv_context* context, std::string_view action,
                            const Problem& cause = {}) const;

  /// The same, with the cause that `explain()` finds. It may query the device, and may fail to.
  template <typename Explain>
  [[nodiscard]] Error explained(const ibv_context* context, std::string_view action,
                                Explain&& explain) const {
    try {
      return error(context, action, explain());
    } catch (const Error&) {
      return error(context, action);
    }
  }

 private:
  int code_;
  std::string detail_;
};

[[noreturn, gnu::cold]] void fail(int result, const ibv_context* context, std::string_view action);

inline void check(int result, const ibv_context* context, std::string_view action) {
  if (result != 0) fail(result, context, action);
}

template <typename Native>
Native* check(Native* created, const ibv_context* context, std::string_view action) {
  if (created == nullptr) fail(see_errno, context, action);
  return created;
}

}  // namespace verbsmith::detail
