// librdmacm, which is our own under a card too.

#include <rdma/rdma_cma.h>
#include <rdma/rsocket.h>

#include <array>
#include <cerrno>

#include "abi/cm.hpp"
#include "preload/emulated_card.hpp"
#include "preload/export.hpp"
#include "soft/log.hpp"
#include "soft/soft.hpp"

// Another library's constructor may be the first to ask for a device.
#define CM(name, symbol, version) \
  VERBSMITH_FORWARD(symbol, version, (verbsmith::preload::emulated_card(), verbsmith::soft::cm::name))
VERBSMITH_CM_FUNCTIONS(CM)

// Programs print these texts and scripts match them, so they are the real library's to the letter.
const char* rdma_event_str(rdma_cm_event_type event) {
  static constexpr std::array cm_events{
      "RDMA_CM_EVENT_ADDR_RESOLVED",  "RDMA_CM_EVENT_ADDR_ERROR",        "RDMA_CM_EVENT_ROUTE_RESOLVED",
      "RDMA_CM_EVENT_ROUTE_ERROR",    "RDMA_CM_EVENT_CONNECT_REQUEST",   "RDMA_CM_EVENT_CONNECT_RESPONSE",
      "RDMA_CM_EVENT_CONNECT_ERROR",  "RDMA_CM_EVENT_UNREACHABLE",       "RDMA_CM_EVENT_REJECTED",
      "RDMA_CM_EVENT_ESTABLISHED",    "RDMA_CM_EVENT_DISCONNECTED",      "RDMA_CM_EVENT_DEVICE_REMOVAL",
      "RDMA_CM_EVENT_MULTICAST_JOIN", "RDMA_CM_EVENT_MULTICAST_ERROR",   "RDMA_CM_EVENT_ADDR_CHANGE",
      "RDMA_CM_EVENT_TIMEWAIT_EXIT",  "RDMA_CM_EVENT_ADDRINFO_RESOLVED", "RDMA_CM_EVENT_ADDRINFO_ERROR"};
  return static_cast<unsigned>(event) < cm_events.size() ? cm_events[event] : "UNKNOWN EVENT";
}
VERBSMITH_VERSION(rdma_event_str, "RDMACM_1.0")

extern "C" {
[[gnu::used]] static ssize_t refuse_rsocket() {
  errno = EOPNOTSUPP;
  return -1;
}
}

// There are no rsockets, and no events made by the user.
VERBSMITH_ALIASES(refuse_rsocket, "RDMACM_1.0", raccept, rbind, rclose, rconnect, rfcntl, rgetpeername,
                  rgetsockname, rgetsockopt, riomap, riounmap, riowrite, rlisten, rread, rreadv, rrecv,
                  rrecvfrom, rrecvmsg, rsend, rsendmsg, rsendto, rsetsockopt, rshutdown, rsocket, rwrite,
                  rwritev)
VERBSMITH_ALIASES(refuse_rsocket, "RDMACM_1.4", rdma_write_cm_event)
VERBSMITH_ALIASES(refuse_rsocket, "RDMACM_1.5", repoll_create, repoll_ctl, repoll_wait)

// So every descriptor is an ordinary one.
VERBSMITH_FORWARD(rpoll, "RDMACM_1.0", ::poll)
VERBSMITH_FORWARD(rselect, "RDMACM_1.0", ::select)

extern "C" void verbsmith_waive_strict_rule(const char* name) noexcept {
  verbsmith::soft::waive_strict_rule(name);
}

[[gnu::constructor]] static void note_unmodified_program() {
  verbsmith::soft::serves_unmodified_program = true;
}
