#include "card/libibverbs.hpp"

#include <dlfcn.h>

#include "soft/refusal.hpp"

namespace verbsmith::card {

const soft::cm::VerbsTable& real_libibverbs() {
  static const soft::cm::VerbsTable table = [] {
    void* library = ::dlopen("libibverbs.so.1", RTLD_NOW);
    if (library == nullptr) soft::refuse(ENODEV, "{}; install libibverbs1", ::dlerror());
    soft::cm::VerbsTable found;
#define VERBSMITH_FIND_VERB(name, symbol, version) \
  found.name = reinterpret_cast<decltype(found.name)>(::dlvsym(library, #symbol, version));
    VERBSMITH_VERBS_FUNCTIONS(VERBSMITH_FIND_VERB)
    return found;
  }();
  return table;
}

}  // namespace verbsmith::card
