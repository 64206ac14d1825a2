#include "soft/refusal.hpp"

#include <new>
#include <system_error>

#include "soft/log.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft {
namespace {

thread_local std::string failure_detail;

}  // namespace

void refuse_if(std::optional<std::string> fault) {
  if (fault) throw Refusal{EINVAL, std::move(*fault)};
}

void refuse_errno(const char* action) {
  const int code = errno;
  refuse(code, "the soft device could not {}", action);
}

int record_failure(int code, std::string detail) noexcept {
  if (!detail.empty()) log_error("a call failed with errno {}: {}", code, detail);
  failure_detail = std::move(detail);
  errno = code;
  return code;
}

int record_current_failure() noexcept {
  try {
    throw;
  } catch (Refusal& refusal) {
    return record_failure(refusal.code, std::move(refusal.detail));
  } catch (const std::system_error& error) {
    return record_failure(error.code().value(), {});
  } catch (const std::exception&) {
    // The standard library's other failures are all about size or memory.
    return record_failure(ENOMEM, {});
  }
}

std::string take_failure_detail() { return std::exchange(failure_detail, {}); }

}  // namespace verbsmith::soft
