#include "verbs/failure.hpp"

#include <cerrno>
#include <cstdlib>

#include "support/printable.hpp"

namespace verbsmith {

Error::Error(int errno_value, const std::string& message)
    : Error(std::error_code(errno_value, std::generic_category()),
            message + " (" + std::generic_category().message(errno_value) + ")") {}

Error::Error(std::error_code code, const std::string& message) : std::system_error(code), message_(message) {}

namespace detail {

const driver::VerbsDriver& chosen_driver() {
  try {
    return driver::get_verbs();
  } catch (const std::system_error& error) {
    throw Error(error.code(), error.what());
  }
}

Failure::Failure(int result) : code_(result == see_errno ? errno : std::abs(result)) {
  if (code_ == 0) code_ = EIO;  // some providers fail without setting errno
  detail_ = support::printable(chosen_driver().take_failure_detail());
}

Error Failure::error(const ibv_context* context, std::string_view action, const Problem& cause) const {
  std::string message = format("cannot {}", action);
  if (context != nullptr) message += format(" on {}", std::string_view(context->device->name));
  if (cause || !detail_.empty()) {
    message += ": " + cause.value_or(detail_);
  } else if (code_ == EOPNOTSUPP) {
    message += ": the device lacks this feature";
  }
  // A reason that came from a system call has the errno's text already.
  const std::error_code code(code_, std::generic_category());
  if (message.find(": " + code.message()) != std::string::npos) return {code, message};
  return {code_, message};
}

void fail(int result, const ibv_context* context, std::string_view action) {
  throw Failure(result).error(context, action);
}

}  // namespace detail
}  // namespace verbsmith
