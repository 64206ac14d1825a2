#include "soft/stay_loaded.hpp"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cerrno>

namespace verbsmith::soft {

void stay_loaded() noexcept {
  static std::atomic<bool> done = false;
  if (done.exchange(true)) return;
  const int callers_errno = errno;
  Dl_info symbol{};
  link_map* object = nullptr;
  // The main program has no name, and is never unloaded.
  if (::dladdr1(&done, &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) != 0 &&
      object->l_name[0] != '\0') {
    ::dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
  errno = callers_errno;
}

}  // namespace verbsmith::soft
