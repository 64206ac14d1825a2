#include <dlfcn.h>

#include "driver/tables.hpp"

namespace verbsmith::driver {
namespace {

/// The version matters: without one, the look-up can find a function of the IBVERBS_1.0 ABI.
template <typename Function>
void resolve(Function*& entry, void* library, const char* symbol, const char* version) {
  if (void* address = dlvsym(library, symbol, version)) entry = reinterpret_cast<Function*>(address);
}

/// Never closed: providers register themselves with libibverbs for the life of the process.
void* load(const char* soname) { return dlopen(soname, RTLD_NOW | RTLD_LOCAL); }

}  // namespace

SystemDriver load_system_driver() {
  Driver driver = refusing_driver("system");
  void* library = load("libibverbs.so.1");
  if (library == nullptr) return {driver, dlerror()};
#define VERBSMITH_RESOLVE_VERB(name, symbol, version) resolve(driver.verbs.name, library, #symbol, version);
  VERBSMITH_VERBS_FUNCTIONS(VERBSMITH_RESOLVE_VERB)
  complete_older_library(driver.verbs);

  library = load("librdmacm.so.1");
  if (library != nullptr) {
#define VERBSMITH_RESOLVE_CM(name, symbol, version) resolve(driver.cm.name, library, #symbol, version);
    VERBSMITH_CM_FUNCTIONS(VERBSMITH_RESOLVE_CM)
  }
  return {driver, {}};
}

}  // namespace verbsmith::driver
