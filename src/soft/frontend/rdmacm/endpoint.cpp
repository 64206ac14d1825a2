// Name resolution, and the endpoints that are made from its results.
#include <netdb.h>

#include <cstring>

#include "soft/frontend/rdmacm/binding.hpp"
#include "soft/frontend/rdmacm/events.hpp"
#include "soft/soft.hpp"

namespace verbsmith::soft::cm {
namespace {

constexpr int resolve_timeout_ms = 2000;

struct AddressInfo : rdma_addrinfo {
  sockaddr_storage source{};
  sockaddr_storage destination{};

  void set_source(const sockaddr* address, socklen_t size) {
    ai_src_addr = keep(source, address, size);
    ai_src_len = size;
  }

  void set_destination(const sockaddr* address, socklen_t size) {
    ai_dst_addr = keep(destination, address, size);
    ai_dst_len = size;
  }

 private:
  sockaddr* keep(sockaddr_storage& storage, const sockaddr* address, socklen_t size) {
    if (address == nullptr || size > sizeof storage) refuse(EINVAL, "an address of the hints is malformed");
    std::memcpy(&storage, address, size);
    if (ai_family == AF_UNSPEC) ai_family = storage.ss_family;
    return reinterpret_cast<sockaddr*>(&storage);
  }
};

/// Returns 0 or an EAI code.
int look_up(const char* node, const char* service, AddressInfo& info) {
  const bool passive = (info.ai_flags & RAI_PASSIVE) != 0;
  const addrinfo hints{
      .ai_flags = (passive ? AI_PASSIVE : 0) | ((info.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0),
      .ai_family = info.ai_family,
      .ai_socktype = info.ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM,
  };
  addrinfo* found = nullptr;
  if (const int code = ::getaddrinfo(node, service, &hints, &found); code != 0) return code;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  if (passive) {
    info.set_source(found->ai_addr, found->ai_addrlen);
  } else {
    info.set_destination(found->ai_addr, found->ai_addrlen);
  }
  return 0;
}

int set_up_passive(Id& id, const rdma_addrinfo& info, ibv_pd* pd, const ibv_qp_init_attr* attributes) {
  if (bind_addr(&id, info.ai_src_addr) != 0) return -1;
  if (pd != nullptr) id.pd = pd;
  if (attributes != nullptr) id.request_qp = *attributes;
  return 0;
}

int set_up_active(Id& id, const rdma_addrinfo& info, ibv_pd* pd, ibv_qp_init_attr* attributes) {
  if (resolve_addr(&id, info.ai_src_addr, info.ai_dst_addr, resolve_timeout_ms) != 0) return -1;
  if (resolve_route(&id, resolve_timeout_ms) != 0) return -1;
  return attributes == nullptr ? 0 : create_qp(&id, pd, attributes);
}

/// Destroys an endpoint that could not be completed, and keeps the reason.
int abandon(rdma_cm_id* id) {
  const int code = errno;
  std::string detail = take_failure_detail();
  destroy_ep(id);
  record_failure(code, std::move(detail));
  return -1;
}

}  // namespace

int getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints, rdma_addrinfo** result) {
  int lookup_failure = 0;
  const int failure = minus_one_result(Call("rdma_getaddrinfo"), [&] {
    if (result == nullptr || (node == nullptr && service == nullptr && hints == nullptr)) {
      refuse(EINVAL, "there is nothing to resolve, or no place for the result");
    }
    const rdma_addrinfo wanted = hints != nullptr ? *hints : rdma_addrinfo{};
    if ((wanted.ai_flags & RAI_SA) != 0) refuse(EOPNOTSUPP, "the soft device has no subnet administrator");
    if (wanted.ai_family == AF_IB) refuse(EAFNOSUPPORT, "the soft device has no AF_IB addresses");
    auto info = std::make_unique<AddressInfo>();
    info->ai_flags = wanted.ai_flags;
    info->ai_family = wanted.ai_family;
    info->ai_qp_type = wanted.ai_qp_type != 0 ? wanted.ai_qp_type : usual_qp_type(wanted.ai_port_space);
    info->ai_port_space = wanted.ai_port_space;
    if (info->ai_port_space == 0)
      info->ai_port_space = info->ai_qp_type == IBV_QPT_UD ? RDMA_PS_UDP : RDMA_PS_TCP;
    if (node != nullptr || service != nullptr) lookup_failure = look_up(node, service, *info);
    if (lookup_failure != 0) return;
    if (info->ai_src_len == 0 && wanted.ai_src_len != 0)
      info->set_source(wanted.ai_src_addr, wanted.ai_src_len);
    if (info->ai_dst_len == 0 && wanted.ai_dst_len != 0) {
      info->set_destination(wanted.ai_dst_addr, wanted.ai_dst_len);
    }
    *result = info.release();
  });
  return failure != 0 ? failure : lookup_failure;
}

// Programs link further results into the list themselves.
void freeaddrinfo(rdma_addrinfo* info) {
  while (info != nullptr) delete static_cast<AddressInfo*>(std::exchange(info, info->ai_next));
}

int create_ep(rdma_cm_id** result, rdma_addrinfo* info, ibv_pd* pd, ibv_qp_init_attr* attributes) {
  const int invalid = minus_one_result(Call("rdma_create_ep"), [&] {
    if (result == nullptr || info == nullptr) refuse(EINVAL, "the address or the place for the id is null");
  });
  if (invalid != 0) return -1;
  const auto space = static_cast<rdma_port_space>(info->ai_port_space);
  const auto type = info->ai_qp_type != 0 ? static_cast<ibv_qp_type>(info->ai_qp_type) : usual_qp_type(space);
  rdma_cm_id* handle = nullptr;
  if (create_typed_id(nullptr, &handle, nullptr, space, type) != 0) return -1;
  if (attributes != nullptr) attributes->qp_type = type;
  auto& id = static_cast<Id&>(*handle);
  const bool passive = (info->ai_flags & RAI_PASSIVE) != 0;
  if ((passive ? set_up_passive(id, *info, pd, attributes) : set_up_active(id, *info, pd, attributes)) != 0) {
    return abandon(handle);
  }
  *result = handle;
  return 0;
}

void destroy_ep(rdma_cm_id* id) {
  destroy_qp(id);
  destroy_srq(id);
  destroy_id(id);
}

int get_request(rdma_cm_id* handle, rdma_cm_id** result) {
  const int invalid = with_id("rdma_get_request", handle, [&](const Id& id) {
    if (result == nullptr) refuse(EINVAL, "the place for the id is null");
    if (!id.synchronous) refuse(EINVAL, "an id with an event channel gets its requests as events");
    id.require({State::listening}, "wait for a request");
  });
  rdma_cm_event* event = nullptr;
  if (invalid != 0 || get_cm_event(handle->channel, &event) != 0) return -1;
  if (abi::type_of(*event) == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    ack_cm_event(event);
    errno_result("rdma_get_request", [] { refuse(ENODEV, "the listener's device has been removed"); });
    return -1;
  }
  auto& request = static_cast<Id&>(*event->id);
  // The new id keeps the event, so the listener must be free to go first.
  {
    const Manager::Lock lock;
    Manager::get().acknowledge(static_cast<Id&>(*handle));
    static_cast<Event*>(event)->owner = &request;
    ++request.unacknowledged;
    request.event = event;
  }
  auto attributes = static_cast<Id*>(handle)->request_qp;
  if (attributes && create_qp(&request, handle->pd, &*attributes) != 0) return abandon(&request);
  *result = &request;
  return 0;
}

}  // namespace verbsmith::soft::cm
