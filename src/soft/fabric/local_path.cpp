#include "soft/fabric/local_path.hpp"

#include "soft/engine/rc/requester_fast_path.hpp"

namespace verbsmith::soft {

[[gnu::flatten]] void LocalPath::send_fast(Requester& requester) noexcept { requester.send_fast(*this); }

}  // namespace verbsmith::soft
