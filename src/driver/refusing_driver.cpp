#include <algorithm>
#include <cerrno>
#include <type_traits>
#include <utility>

#include "driver/tables.hpp"
#include "support/format.hpp"

namespace verbsmith::driver {
namespace {

thread_local const char* missing_symbol = nullptr;

struct Symbol {
  char name[32]{};

  template <std::size_t Size>
  constexpr Symbol(const char (&text)[Size]) {
    std::copy_n(text, Size, name);
  }
};

/// rdma-core returns an errno from some functions and -1 from others, so callers understand both.
template <Symbol symbol, typename Result, typename... Arguments>
Result refuse(Arguments...) {
  missing_symbol = symbol.name;
  errno = EOPNOTSUPP;
  if constexpr (std::is_signed_v<Result>) {
    return -1;
  } else {
    return Result();
  }
}

std::string take_failure_detail() {
  const char* symbol = std::exchange(missing_symbol, nullptr);
  if (symbol == nullptr) return {};
  const char* library = std::string_view(symbol).starts_with("rdma_") ? "librdmacm" : "libibverbs";
  return support::format("{} is not available, because {} is too old or not installed", symbol, library);
}

}  // namespace

Driver refusing_driver(std::string_view name) {
#define VERBSMITH_REFUSE(name, symbol, version) .name = &refuse<#symbol>,
  return {{.name = name,
           .verbs = {VERBSMITH_VERBS_FUNCTIONS(VERBSMITH_REFUSE)},
           .take_failure_detail = take_failure_detail},
          Cm{VERBSMITH_CM_FUNCTIONS(VERBSMITH_REFUSE)}};
}

}  // namespace verbsmith::driver
