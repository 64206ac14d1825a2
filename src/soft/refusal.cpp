#include "soft/refusal.hpp"

#include <pthread.h>

#include <new>
#include <system_error>

#include "soft/log.hpp"
#include "soft/soft.hpp"
#include "soft/stay_loaded.hpp"

namespace verbsmith::soft {
namespace {

// Not a thread_local string: glibc aborts if it has no memory to register such a variable's destructor.
pthread_key_t detail_key() noexcept {
  stay_loaded();
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    ::pthread_key_create(&made, [](void* detail) { delete static_cast<std::string*>(detail); });
    return made;
  }();
  return key;
}

std::string* own_detail() noexcept { return static_cast<std::string*>(::pthread_getspecific(detail_key())); }

/// Without memory for it, the detail is lost.
void set_detail(std::string detail) noexcept {
  if (std::string* held = own_detail()) {
    *held = std::move(detail);
  } else if (auto* made = new (std::nothrow) std::string(std::move(detail));
             ::pthread_setspecific(detail_key(), made) != 0) {
    delete made;
  }
}

}  // namespace

void refuse_if(std::optional<std::string> fault) {
  if (fault) throw Refusal{EINVAL, std::move(*fault)};
}

void refuse_errno(const char* action) {
  const int code = errno;
  refuse(code, "the soft device could not {}", action);
}

int record_failure(int code, std::string detail) noexcept {
  set_detail(std::move(detail));
  errno = code;
  return code;
}

int record_current_failure(const char* call) noexcept {
  try {
    throw;
  } catch (Refusal& refusal) {
    if (!refusal.detail.empty() && !refusal.is_probe) {
      log_error("{} failed with errno {}: {}", call != nullptr ? call : "the device's own work", refusal.code,
                refusal.detail);
    }
    return record_failure(refusal.code, std::move(refusal.detail));
  } catch (const std::system_error& error) {
    return record_failure(error.code().value(), {});
  } catch (const std::exception&) {
    // The standard library's other failures are all about size or memory.
    return record_failure(ENOMEM, {});
  }
}

std::string take_failure_detail() {
  std::string* held = own_detail();
  return held != nullptr ? std::exchange(*held, {}) : std::string();
}

}  // namespace verbsmith::soft
