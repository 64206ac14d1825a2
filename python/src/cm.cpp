// pyverbs.cmid, but for the data path of a CMID.
#include "cm.hpp"

#include <arpa/inet.h>

#include <algorithm>

#include "framework/function.hpp"
#include "framework/threads.hpp"
#include "verbsmith/cm/channel.hpp"

namespace verbsmith::python {
namespace {

using Text = std::optional<std::string>;

// The flags that older headers lack.
constexpr int ask_subnet_administrator = 0x10;
constexpr int ask_resolver = 0x20;

/// pyverbs names a multicast group as a source.
SocketAddress group_of(const AddressInfo& info) { return info.source ? info.source : info.destination; }

PortSpace or_tcp(PortSpace space) { return to_native(space) == 0 ? PortSpace::tcp : space; }

/// In InfiniBand's port space a host may be a GID. As an IPv6 address, a link-local one would have a scope.
bool is_gid(const Text& host, PortSpace space, int flags) {
  in6_addr address{};
  if (space != PortSpace::infiniband || !host || ::inet_pton(AF_INET6, host->c_str(), &address) != 1)
    return false;
  return (flags & RAI_FAMILY) != 0 || IN6_IS_ADDR_LINKLOCAL(&address);
}

AddressHints hints_for(const Text& host, PortSpace space, int flags) {
  if ((flags & ask_subnet_administrator) != 0 && (flags & ask_resolver) != 0) {
    throw Error(EOPNOTSUPP, "RAI_SA and RAI_DNS exclude each other");
  }
  const bool gid = is_gid(host, space, flags);
  return {.space = or_tcp(space),
          .passive = (flags & RAI_PASSIVE) != 0,
          .numeric = gid || (flags & RAI_NUMERICHOST) != 0,
          .family = gid ? AF_IB : AF_UNSPEC,
          .subnet_administrator = (flags & ask_subnet_administrator) != 0};
}

SocketAddress look_up(const Text& host, const Text& service, const AddressHints& hints) {
  if (hints.family != AF_IB && !hints.subnet_administrator) {
    return SocketAddress::resolve(
        host.value_or(""), service.value_or(""),
        {.passive = hints.passive, .numeric = hints.numeric, .family = hints.family});
  }
  try {
    const AddressInfo found = get_addrinfo(host.value_or(""), service.value_or(""), hints).at(0);
    return hints.passive ? found.source : found.destination;
  } catch (const Error& error) {
    if (error.code() != std::errc::address_family_not_supported) throw;
    // A device without AF_IB knows its GIDs as IPv6 addresses.
    return look_up(host, service, {.passive = hints.passive, .numeric = true, .family = AF_INET6});
  }
}

AddressInfo resolve(const Text& source, const Text& destination, const Text& source_service,
                    const Text& destination_service, PortSpace space, int flags) {
  AddressInfo info{.space = or_tcp(space), .passive = (flags & RAI_PASSIVE) != 0};
  if (!info.passive && (destination || destination_service)) {
    info.destination = look_up(destination, destination_service, hints_for(destination, space, flags));
  }
  if (info.passive || source || source_service) {
    AddressHints hints = hints_for(source, space, flags | RAI_PASSIVE);
    if (info.destination) {
      hints.family = info.destination.family();
      hints.subnet_administrator = false;
    }
    info.source = look_up(source, source_service, hints);
  }
  return info;
}

ConnectionParameters to_parameters(const rdma_conn_param* given, Bytes private_data) {
  if (given == nullptr) return {};
  // librdmacm takes any larger count as 7.
  const auto count = [](std::uint8_t value) { return std::min<std::uint8_t>(value, 7); };
  return {
      .private_data = private_data,
      .responder_resources = given->responder_resources,
      .initiator_depth = given->initiator_depth,
      .retry_count = count(given->retry_count),
      .rnr_retry_count = count(given->rnr_retry_count),
      .flow_control = given->flow_control != 0,
      .srq = given->srq != 0,
      .qp_num = given->qp_num,
  };
}

std::uintptr_t address_of(const CmId& id) { return reinterpret_cast<std::uintptr_t>(id.native()); }

auto host_and_port_or_none(const SocketAddress& address) {
  return address ? std::optional(std::pair(address.host(), address.port())) : std::nullopt;
}

void open(Resource& self, CmId id) { hold<CmId>(self, Endpoint{std::move(id)}); }

void bind_events() {
  def("AddrInfo._resolve_", [](Resource& self, Text source, Text destination, Text source_service,
                               Text destination_service, PortSpace space, int flags) {
    hold(self, blocking({}, {}, [&](const Wait&) {
           return resolve(source, destination, source_service, destination_service, space, flags);
         }));
  });
  def("AddrInfo._open_as_", [](Resource& self, AddressInfo& other) { hold(self, other); });
  def("AddrInfo._assign_", [](AddressInfo& self, AddressInfo& other) { self = other; });
  def("AddrInfo._is_passive_", [](AddressInfo& self) { return self.passive; });
  def("AddrInfo._port_space_", [](AddressInfo& self) { return self.space; });

  def("CMEventChannel._create_", [](Resource& self) { hold(self, CmChannel::create()); });
  def("CMEventChannel.fileno", [](CmChannel& self) { return self.fd(); });

  // An event must not keep an id from being closed, so it holds none but that of a request.
  def("CMEvent._take_", [](Resource& self, CmChannel& channel, Timeout timeout) {
    CmEvent event = blocking({&channel}, timeout, [&](const Wait& wait) { return channel.wait(wait); });
    const std::pair addresses(address_of(event.id), address_of(event.listener));
    event.listener = {};
    if (event.type != CmEventType::connect_request) event.id = {};
    hold(self, std::move(event));
    return addresses;
  });
  def("CMEvent.ack_cm_event", [](CmEvent& self) { self.id = {}; });
  def("CMEvent.event_str", [](CmEvent& self) -> std::string_view {
    const auto known = members(self.type);
    const auto member = std::ranges::find(known, to_native(self.type), &EnumMember::value);
    return member == known.end() ? "UNKNOWN EVENT" : member->c_name;
  });
  def_property("CMEvent.event_type", [](CmEvent& self) { return self.type; });
  def_property("CMEvent.status", [](CmEvent& self) { return self.status; });
  def_property("CMEvent.private_data", [](CmEvent& self) { return self.private_data().bytes(); });
  def("UDParam._copy_", [](rdma_ud_param& self, CmEvent& event) {
    self = {.ah_attr = event.datagram.route, .qp_num = event.datagram.qp_num, .qkey = event.datagram.qkey};
  });
}

void bind_id_creation() {
  def("CMID._create_", [](Resource& self, CmChannel* channel, PortSpace space) {
    open(self, channel ? channel->create_id(space) : CmId::create(space));
  });
  def("CMID._claim_", [](Resource& self, CmEvent& event) {
    if (!event.id)
      throw std::invalid_argument("The event is not a connection request that is still unclaimed");
    open(self, std::move(event.id));
  });
  def("CMID._next_request_", [](CmId& self, Resource& request, Timeout timeout) {
    open(request, blocking({&self}, timeout, [&](const Wait& wait) { return self.next_request(wait); }));
  });
  def("CMID._set_pd_", [](CmId& self, ProtectionDomain& pd) { self.set_pd(pd); });
  def("CMID._view_pd_", [](CmId& self, Resource& view) { hold(view, self.pd()); });
  def("CMID._view_context_", [](CmId& self, Resource& view) { hold(view, self.context()); });
  def("CMID._create_qp_",
      [](Endpoint& self, ibv_qp_init_attr& given, QpType type, CompletionQueue* send_cq,
         CompletionQueue* recv_cq, SharedReceiveQueue* srq, ExtendedCompletionQueue* extended_send_cq,
         ExtendedCompletionQueue* extended_recv_cq) {
        const ibv_qp_cap& cap = given.cap;
        self.pair = self.create_qp({
            .type = type,
            .send_cq = send_cq ? *send_cq : CompletionQueue(),
            .recv_cq = recv_cq ? *recv_cq : CompletionQueue(),
            .srq = srq ? *srq : SharedReceiveQueue(),
            .capacity = {cap.max_send_wr, cap.max_recv_wr, cap.max_send_sge, cap.max_recv_sge,
                         cap.max_inline_data},
            .signal_all = given.sq_sig_all != 0,
        });
        self.sends = {self.pair.send_cq(), send_cq == nullptr};
        self.receives = {self.pair.recv_cq(), recv_cq == nullptr};
        if (extended_send_cq) self.sends.extended = *extended_send_cq;
        if (extended_recv_cq) self.receives.extended = *extended_recv_cq;
        self.srq = self.pair.srq();
        given.cap = self.pair.capacity().native();
      });
}

void bind_properties() {
  def("CMID._has_device_", [](CmId& self) { return self.has_device(); });
  def("CMID.fileno", [](CmId& self) { return self.fd(); });
  def_property("CMID.qpn",
               [](CmId& self) { return self.has_qp() ? std::optional(self.qp().number()) : std::nullopt; });
  def_property("CMID.local_address", [](CmId& self) { return host_and_port_or_none(self.local_address()); });
  def_property("CMID.peer_address", [](CmId& self) { return host_and_port_or_none(self.peer_address()); });
  def_property("CMID.private_data", [](CmId& self) {
    const CmEvent event = self.peer_event();
    return checked(to_python(event.private_data().bytes()));
  });
  def("CMID.query_qp", [](CmId& self, int mask) {
    const auto [attributes, creation] = self.qp().query(mask);
    return std::pair(
        attributes, ibv_qp_init_attr{
                        .cap = creation.cap, .qp_type = creation.qp_type, .sq_sig_all = creation.sq_sig_all});
  });
  def("CMID.init_qp_attr", [](CmId& self, QpState state) {
    const auto [attributes, mask] = self.transition_to(state);
    return std::pair(attributes, mask);
  });
  def("CMID._set_option_",
      [](CmId& self, int level, int name, Bytes value) { self.set_option(level, name, value); });
  def("CMID.set_local_ece", [](CmId& self, ibv_ece& options) { self.set_local_ece(options); });
  def("CMID.get_remote_ece", [](CmId& self) { return self.remote_ece(); });
}

void bind_steps() {
  def("CMID._resolve_addrinfo_",
      [](CmId& self, Text node, Text service, PortSpace space, int flags, Timeout timeout) {
        blocking({&self}, timeout, [&](const Wait& wait) {
          self.resolve_addrinfo(node.value_or(""), service.value_or(""), hints_for(node, space, flags), wait);
        });
      });
  def("CMID._query_addrinfo_", [](CmId& self, Resource& info) { hold(info, self.query_addrinfo().at(0)); });
  def("CMID.bind_addr", [](CmId& self, AddressInfo& info) { self.bind(info.source); });
  def("CMID.resolve_addr", [](CmId& self, AddressInfo& info, std::uint32_t timeout_ms, Timeout timeout) {
    blocking({&self}, timeout.value_or(timeout_ms / 1e3),
             [&, info](const Wait& wait) { self.resolve_address(info.destination, info.source, wait); });
  });
  def("CMID.resolve_route", [](CmId& self, std::uint32_t timeout_ms, Timeout timeout) {
    blocking({&self}, timeout.value_or(timeout_ms / 1e3),
             [&](const Wait& wait) { self.resolve_route(wait); });
  });
  def("CMID.listen", [](CmId& self, int backlog) { self.listen(backlog); });
  def("CMID._connect_", [](CmId& self, rdma_conn_param* given, Bytes data, Timeout timeout) {
    const ConnectionParameters parameters = to_parameters(given, data);
    blocking({&self}, timeout, [&](const Wait& wait) { self.connect(parameters, wait); });
  });
  def("CMID._accept_", [](CmId& self, rdma_conn_param* given, Bytes data, Timeout timeout) {
    const ConnectionParameters parameters = to_parameters(given, data);
    blocking({&self}, timeout, [&](const Wait& wait) { self.accept(parameters, wait); });
  });
  def("CMID.reject", [](CmId& self, std::optional<Bytes> data) { self.reject(data.value_or(Bytes())); });
  def("CMID.establish", [](CmId& self) { self.establish(); });
  def("CMID.disconnect", [](CmId& self) { self.disconnect(); });
  def("CMID._join_", [](CmId& self, AddressInfo& info, std::uint32_t mask, std::uint32_t flags,
                        std::uintptr_t context, Timeout timeout) {
    const SocketAddress group = group_of(info);
    blocking({&self}, timeout, [&](const Wait& wait) {
      self.join_multicast({mask, flags, group.native()}, reinterpret_cast<void*>(context), wait);
    });
  });
  def("CMID.leave_multicast", [](CmId& self, AddressInfo& info) { self.leave_multicast(group_of(info)); });
}

const Binder cm_binder([] {
  bind_events();
  bind_id_creation();
  bind_properties();
  bind_steps();
});

}  // namespace
}  // namespace verbsmith::python
