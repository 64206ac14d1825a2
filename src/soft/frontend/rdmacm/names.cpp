// Name resolution whose result comes as an event.
#include "soft/frontend/rdmacm/events.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft::cm {

int resolve_addrinfo(rdma_cm_id* handle, const char* node, const char* service, const rdma_addrinfo* hints) {
  // Without the lock, since the resolver may take long.
  rdma_addrinfo* found = nullptr;
  if (const int result = getaddrinfo(node, service, hints, &found); result != 0) {
    // As in librdmacm, errno gets the resolver's own code.
    if (result != -1) errno = result;
    return -1;
  }
  Id::Addresses addresses(found, freeaddrinfo);
  return start_and_complete("rdma_resolve_addrinfo", handle, [&](Id& id) {
    if (id.resolved) refuse(EBUSY, "the id's last result has yet to be queried");
    id.post(abi::addrinfo_resolved);
    id.resolved = std::move(addresses);
  });
}

int query_addrinfo(rdma_cm_id* handle, rdma_addrinfo** result) {
  return with_id("rdma_query_addrinfo", handle, [&](Id& id) {
    if (result == nullptr) refuse(EINVAL, "the place for the result is null");
    if (!id.resolved) refuse(ENOENT, "none has been resolved since the last query");
    *result = id.resolved.release();
  });
}

}  // namespace verbsmith::soft::cm
