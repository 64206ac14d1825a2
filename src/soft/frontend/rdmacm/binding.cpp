// An id's life before it has a peer: its making, options, addresses and route, and listening.
#include "soft/frontend/rdmacm/binding.hpp"

#include "soft/log.hpp"

#include <algorithm>
#include <cstring>

#include "soft/fabric/hosts.hpp"
#include "soft/frontend/rdmacm/events.hpp"
#include "soft/soft.hpp"
#include "soft/strict/strict.hpp"

namespace verbsmith::soft::cm {
namespace {

constexpr int max_backlog = 1024;
constexpr std::uint8_t max_ack_timeout = 31;

PortUse port_use(const Id& id, const Address& address) {
  return {id.ps, address, !id.ipv6_only, id.reuse_address};
}

// In the IB port space such an address stands for a GID, which the kernel would get as AF_IB.
bool lacks_scope(const Id& id, const Address& address) {
  return id.ps != RDMA_PS_IB && IN6_IS_ADDR_LINKLOCAL(&address.host) && address.scope == 0;
}

void bind(Id& id, const Address& address) {
  if (strict::is_in_force()) {
    const ControlGuard guard;
    strict::check_bind(address.port, lacks_scope(id, address), address.host_text());
  }
  std::optional<Attachment> attachment;
  if (!address.is_wildcard()) {
    attachment = locate(Manager::get().devices, address);
    if (!attachment) refuse(EADDRNOTAVAIL, "{} is not an address of this host", address.host_text());
  }
  PortUse use = port_use(id, address);
  Claim claim = claim_port(use);
  // The kernel gives a loopback address no device, which is libfabric's cue to look for the host's others.
  if (attachment && (ThisHost::get().is_default() || !address.is_loopback())) id.attach(*attachment);
  id.port_claim = std::move(claim);
  id.set_source(use.address);
  id.handshake.prepare(State::bound);
}

std::optional<Address> default_source(const Address& destination, bool is_foreign) {
  if (is_foreign) return source_towards(destination);
  if (!destination.is_multicast()) return destination.is_loopback() ? destination.as_loopback() : destination;
  // A group's members on other hosts must be able to answer.
  const auto own = ThisHost::get().is_default() ? std::nullopt : source_towards(destination);
  return own.value_or(destination.as_loopback());
}

void resolve(Id& id, const sockaddr* given_source, Address destination) {
  id.require({State::idle, State::bound}, "resolve an address");
  if (id.state() == State::idle) {
    Address any = destination.as_wildcard();
    any.port = 0;
    const bool given = given_source != nullptr && given_source->sa_family != AF_UNSPEC;
    bind(id, given ? Address::from(given_source) : any);
  }
  if (id.source.family != destination.family) {
    refuse(EINVAL, "{} and {} are of different families", id.source.host_text(), destination.host_text());
  }
  if (strict::is_in_force() && lacks_scope(id, destination) && id.source.is_wildcard()) {
    const ControlGuard guard;
    strict::check_bind(0, true, destination.host_text());
  }
  if (destination.is_wildcard()) destination = destination.as_loopback();

  auto& devices = Manager::get().devices;
  const bool is_group = destination.is_multicast();
  const auto fail = [&](int code, std::string detail) {
    id.post(RDMA_CM_EVENT_ADDR_ERROR, -code).detail = std::move(detail);
  };
  auto remote = is_group ? Attachment{.gid = destination.gid()} : locate(devices, destination);
  const bool is_foreign = !remote;
  const std::optional<HostId> host = is_foreign ? find_host(destination.gid()) : ThisHost::get().id();
  // First, since not even the news that a host has gone may cross a partition. Joining learns of those.
  if (is_foreign) ControlGuard().runtime().join();
  if (!is_group && Partitions().cut_off(destination.gid(), host))
    return fail(ETIMEDOUT, support::format("this host is partitioned from {}", destination.host_text()));
  if (!host) {
    std::string detail =
        support::format("{} is on another host, and no process of this fabric has that address{}",
                        destination.host_text(), advice_on_namespaces());
    tell_unmodified_program(detail);
    return fail(EHOSTUNREACH, std::move(detail));
  }
  // Its port and LID come with the reply.
  if (is_foreign) remote = {.gid = destination.gid(), .host = *host};

  std::optional<Address> source = id.source;
  if (id.source.is_wildcard()) source = default_source(destination, is_foreign);
  if (!source || (is_foreign && source->is_loopback())) {
    return fail(
        ENETUNREACH,
        support::format("{} is on another host, and this id has no address of that family but loopback",
                        destination.host_text()));
  }
  if (id.source.is_wildcard() || id.local.device == nullptr) {
    source->port = id.source.port;
    id.attach(locate(devices, *source).value());
    id.set_source(*source);
  }
  if (!id.local.is_up()) return fail(ENETDOWN, "the soft device's port is down");
  id.set_destination(destination, *remote);
  id.handshake.prepare(State::address_resolved);
  id.post(RDMA_CM_EVENT_ADDR_RESOLVED);
}

void resolve_path(Id& id) {
  id.require({State::address_resolved}, "resolve a route");
  id.fill_path();
  id.handshake.prepare(State::route_resolved);
  id.post(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

template <typename Value>
Value option_value(const void* value, std::size_t size) {
  if (value == nullptr || size != sizeof(Value)) {
    refuse(EINVAL, "the option takes {} bytes, not {}", sizeof(Value), value == nullptr ? 0 : size);
  }
  Value result{};
  std::memcpy(&result, value, size);
  return result;
}

void set_id_option(Id& id, int name, const void* value, std::size_t size) {
  switch (name) {
    case RDMA_OPTION_ID_TOS: id.tos = option_value<std::uint8_t>(value, size); break;
    case RDMA_OPTION_ID_REUSEADDR: {
      const bool reuse = option_value<int>(value, size) != 0;
      if (!reuse || id.state() == State::listening)
        id.require({State::idle}, "change RDMA_OPTION_ID_REUSEADDR");
      id.reuse_address = reuse;
      break;
    }
    case RDMA_OPTION_ID_AFONLY:
      id.require({State::idle, State::bound}, "change RDMA_OPTION_ID_AFONLY");
      id.ipv6_only = option_value<int>(value, size) != 0;
      break;
    case RDMA_OPTION_ID_ACK_TIMEOUT: {
      const auto timeout = option_value<std::uint8_t>(value, size);
      if (id.qp_type != IBV_QPT_RC && id.qp_type != IBV_QPT_XRC_SEND) {
        refuse(EINVAL, "only a reliable connection has an acknowledgement timeout");
      }
      if (timeout > max_ack_timeout) refuse(EINVAL, "the timeout {} is over {}", timeout, max_ack_timeout);
      id.ack_timeout = timeout;
      break;
    }
    default: refuse(ENOSYS, "option {} of RDMA_OPTION_ID is unknown", name);
  }
}

// There is one way between two ports, so of the caller's path only the MTU and the lifetime count.
void set_path(Id& id, const void* records, std::size_t size) {
  if (size == 0 || size % sizeof(ibv_path_data) != 0) {
    refuse(EINVAL, "{} bytes are not a list of ibv_path_data", size);
  }
  constexpr std::uint8_t without_selector = 0x3f;
  const ibv_path_record record = option_value<ibv_path_data>(records, sizeof(ibv_path_data)).path;
  const std::uint8_t mtu = record.mtu & without_selector;
  if (mtu < IBV_MTU_256 || mtu > IBV_MTU_4096) refuse(EINVAL, "the path's MTU code {} is unknown", mtu);
  resolve_path(id);
  id.path.mtu = std::min(id.path.mtu, mtu);
  id.path.packet_life_time = std::min(record.packetlifetime & without_selector, max_ack_timeout - 1);
}

}  // namespace

ibv_qp_type usual_qp_type(int space) {
  return space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
}

int create_typed_id(rdma_event_channel* channel, rdma_cm_id** result, void* context, rdma_port_space space,
                    ibv_qp_type type) {
  return minus_one_result(Call("rdma_create_id"), [&] {
    if (result == nullptr) refuse(EINVAL, "the place for the id is null");
    if (space != RDMA_PS_TCP && space != RDMA_PS_UDP && space != RDMA_PS_IPOIB && space != RDMA_PS_IB) {
      refuse(EINVAL, "port space {:#x} is unknown", static_cast<int>(space));
    }
    const Manager::Lock lock;
    auto id = std::make_unique<Id>(channel_or_new(channel), space, type);
    id->context = context;
    id->synchronous = channel == nullptr;
    *result = id.release();
  });
}

int create_id(rdma_event_channel* channel, rdma_cm_id** result, void* context, rdma_port_space space) {
  return create_typed_id(channel, result, context, space, usual_qp_type(space));
}

int destroy_id(rdma_cm_id* handle) {
  return minus_one_result(Call::teardown("rdma_destroy_id", handle), [&] {
    if (handle == nullptr) refuse(EINVAL, "the id is null");
    const Manager::Lock lock;
    const std::unique_ptr<Id> id(static_cast<Id*>(handle));
    release_held_event(*id);
    release_own_channel(*id);
    if (id->inherited()) return;
    // Nothing new may be reported while we wait for the acknowledgements.
    Manager::get().forget(*id);
    if (!strict::is_on(strict::Rule::cm_races)) Manager::get().await_event_thread(*id);
    id->queue->extract(*id);
    id->requests.clear();
    Manager::get().await_acknowledgements(*id);
    id->queue->extract(*id);
  });
}

int bind_addr(rdma_cm_id* handle, sockaddr* address) {
  return with_id("rdma_bind_addr", handle, [&](Id& id) {
    id.require({State::idle}, "be bound");
    bind(id, Address::from(address));
  });
}

int resolve_addr(rdma_cm_id* handle, sockaddr* source, sockaddr* destination, int /*timeout_ms*/) {
  return start_and_complete("rdma_resolve_addr", handle,
                            [&](Id& id) { resolve(id, source, Address::from(destination)); });
}

int resolve_route(rdma_cm_id* handle, int /*timeout_ms*/) {
  return start_and_complete("rdma_resolve_route", handle, resolve_path);
}

int listen(rdma_cm_id* handle, int backlog) {
  return with_id("rdma_listen", handle, [&](Id& id) {
    id.require({State::idle, State::bound}, "listen");
    if (id.state() == State::idle) {
      const sockaddr_in any{.sin_family = AF_INET};
      bind(id, Address::from(reinterpret_cast<const sockaddr*>(&any)));
    }
    PortUse use = port_use(id, id.source);
    if (use.shared) {
      // A listener has its port to itself.
      id.port_claim = {};
      use.shared = false;
      id.port_claim = claim_port(use);
    }
    ListeningSocket listener = listen_at(use);
    id.socket = std::move(listener.socket);
    id.listener_claim = std::move(listener.claim);
    Manager::get().watch(id);
    id.backlog = backlog > 0 ? std::min(backlog, max_backlog) : max_backlog;
    id.handshake.prepare(State::listening);
    const ControlGuard guard;
    guard.runtime().management().add_listener(&id, {id.source.gid(), id.source.port, id.ps});
    if (strict::is_in_force() && id.source.is_loopback()) {
      strict::report_call(strict::Rule::loopback_listener, nullptr, [&] {
        return support::format("an id listens at the loopback address {}, port {}", id.source.host_text(),
                               id.source.port);
      });
    }
  });
}

int set_option(rdma_cm_id* handle, int level, int name, void* value, std::size_t size) {
  return with_id("rdma_set_option", handle, [&](Id& id) {
    if (level == RDMA_OPTION_ID) return set_id_option(id, name, value, size);
    if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH) return set_path(id, value, size);
    refuse(ENOSYS, "option {} of level {} is unknown", name, level);
  });
}

// The port is at the same place in the addresses of both families.
__be16 get_src_port(rdma_cm_id* id) { return id == nullptr ? 0 : id->route.addr.src_sin.sin_port; }
__be16 get_dst_port(rdma_cm_id* id) { return id == nullptr ? 0 : id->route.addr.dst_sin.sin_port; }

ibv_context** get_devices(int* count) {
  if (count != nullptr) *count = 0;
  return pointer_result(Call("rdma_get_devices"), [&] {
    const Manager::Lock lock;
    const Devices& devices = Manager::get().devices;
    auto* list = new ibv_context*[devices.size() + 1]();
    int present = 0;
    for (const Device& device : devices) {
      if (!device.removed) list[present++] = device.context;
    }
    if (count != nullptr) *count = present;
    return list;
  });
}

void free_devices(ibv_context** list) { delete[] list; }

}  // namespace verbsmith::soft::cm
