#include "verbsmith/cm/address_info.hpp"

#include <netdb.h>

#include "cm/names.hpp"
#include "cm/state.hpp"
#include "support/printable.hpp"

namespace verbsmith {
namespace {

std::vector<AddressInfo> take_results(rdma_addrinfo* list) {
  const std::unique_ptr<rdma_addrinfo, void (*)(rdma_addrinfo*)> owner(list, detail::cm().freeaddrinfo);
  std::vector<AddressInfo> results;
  for (const rdma_addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    results.push_back({.source = SocketAddress(entry->ai_src_addr),
                       .destination = SocketAddress(entry->ai_dst_addr),
                       .space = static_cast<PortSpace>(entry->ai_port_space),
                       .passive = (entry->ai_flags & RAI_PASSIVE) != 0});
  }
  return results;
}

}  // namespace

namespace detail {

AddressQuery::AddressQuery(std::string_view host, std::string_view service, const AddressHints& hints)
    : host_(host), service_(service.empty() ? "0" : service) {
  check_names(host, service, !hints.subnet_administrator);
  if (hints.subnet_administrator && (!host.empty() || service.empty())) {
    throw Error(EOPNOTSUPP, "the subnet administrator is asked for a service, and for no host");
  }
  hints_.ai_flags = (hints.passive ? RAI_PASSIVE : 0) | (hints.numeric ? RAI_NUMERICHOST : 0) |
                    (hints.family != AF_UNSPEC ? RAI_FAMILY : 0) | (hints.subnet_administrator ? RAI_SA : 0);
  hints_.ai_family = hints.family;
  hints_.ai_port_space = to_native(hints.space);
}

std::string AddressQuery::action() const {
  const bool names_service = host_.empty();
  return format("resolve the {} '{}'", names_service ? "service" : "host",
                support::printable(names_service ? service_ : host_));
}

std::vector<AddressInfo> AddressQuery::ask() const {
  librdmacm_start();
  rdma_addrinfo* list = nullptr;
  const int result = cm().getaddrinfo(host(), service_.c_str(), &hints_, &list);
  if (result == 0) return take_results(list);
  if (result == -1) throw_cm_failure(errno, action());
  throw_unresolved(result, host_, service_);
}

// librdmacm puts into errno whatever its first step returned: a code of getaddrinfo, or the -1 of a command
// that the kernel refused.
void AddressQuery::submit(rdma_cm_id* id) const {
  if (cm().resolve_addrinfo(id, host(), service_.c_str(), &hints_) == 0) return;
  const int code = errno;
  if (code < -1) throw_unresolved(code, host_, service_);
  if (code == EBUSY) throw_cm_failure(code, action(), "the id's last result has yet to be queried");
  if (code != -1) throw_cm_failure(code, action());
  throw_cm_failure(EOPNOTSUPP, action(),
                   (hints_.ai_flags & RAI_SA) != 0
                       ? "the kernel is too old, or the id is not bound to an InfiniBand port"
                       : "the kernel is too old to report the result as an event");
}

}  // namespace detail

std::vector<AddressInfo> get_addrinfo(std::string_view host, std::string_view service,
                                      const AddressHints& hints) {
  return detail::AddressQuery(host, service, hints).ask();
}

std::vector<AddressInfo> CmId::query_addrinfo() const {
  const detail::IdState::Lock lock(state().mutex);
  rdma_addrinfo* list = nullptr;
  if (detail::cm().query_addrinfo(native(), &list) != 0) {
    detail::throw_cm_failure(errno, "query the id's address information",
                             "none has been resolved since the last query");
  }
  return take_results(list);
}

}  // namespace verbsmith
