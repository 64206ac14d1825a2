#include "soft/engine/routes.hpp"

#include <algorithm>

#include "rules/rules.hpp"
#include "soft/engine/efa_network.hpp"
#include "soft/engine/engine.hpp"
#include "soft/wire/gid.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint16_t first_multicast_lid = 0xc000;

bool is_empty_slot(const ibv_gid_entry& entry) noexcept { return same_gid(entry.gid, {}); }

template <typename Test>
bool any_port(const Engine& engine, Test test) {
  return std::ranges::any_of(engine.devices(),
                             [&](const Device& device) { return std::ranges::any_of(device.ports(), test); });
}

void check_roce_destination(const Engine& engine, Route& route) {
  if (is_multicast(route.destination)) return;
  // The host may have gained an address since the GID tables were filled.
  const auto has_gid = [&](const Port& port) { return lists_gid(port.gids(), route.destination); };
  route.is_foreign = same_gid(route.destination, {}) ||
                     (!is_ipv4_loopback(route.destination) && !any_port(engine, has_gid) &&
                      !engine.fabric().reaches(route.destination));
  // A refusal would tell that the host behind a partition has gone.
  const bool is_cut_off = engine.faults() != nullptr && engine.faults()->cuts_off(route.destination);
  if (route.is_foreign && !is_cut_off && !engine.fabric().reaches_other_host(route.destination)) {
    refuse(EHOSTUNREACH, "GID {} is not an address of this host, and no other host of the fabric has it{}",
           gid_text(route.destination), engine.fabric().advice());
  }
  if (is_ipv4(route.source) != is_ipv4(route.destination)) {
    refuse(EINVAL, "the source GID {} and the destination GID {} are of different IP versions",
           gid_text(route.source), gid_text(route.destination));
  }
}

void check_lid(const Engine& engine, Route& route) {
  const std::uint16_t lid = route.destination_lid;
  if (lid >= first_multicast_lid) return;
  route.is_foreign = !any_port(
      engine, [&](const Port& port) { return !port.is_ethernet() && port.attributes().lid == lid; });
  if (route.is_foreign && !engine.fabric().reaches_other_host(lid_address(lid))) {
    refuse(EHOSTUNREACH, "no port of this host has LID {}, and no other host of the fabric has it{}", lid,
           engine.fabric().advice());
  }
}

std::uint8_t index_answering_for(const Port& port, const Route& route) {
  const ibv_gid& gid = route.destination;
  const auto is_exact = [&](const ibv_gid_entry& own) { return same_gid(own.gid, gid); };
  const auto rank = [&](const ibv_gid_entry& own) {
    const bool stands_in = (is_multicast(gid) || is_ipv4_loopback(gid)) && !is_empty_slot(own) &&
                           is_ipv4(own.gid) == is_ipv4(gid);
    const bool has_version = (own.gid_type == IBV_GID_TYPE_ROCE_V1) == route.is_roce_v1;
    return !is_exact(own) && !stands_in ? 0 : 1 + (has_version ? 1 : 0) + (is_exact(own) ? 2 : 0);
  };
  const auto entry = std::ranges::max_element(port.gids(), {}, rank);
  if (entry == port.gids().end() || rank(*entry) == 0)
    refuse(ENOENT, "the datagram went to {}, not to this port", gid_text(gid));
  return static_cast<std::uint8_t>(entry - port.gids().begin());
}

}  // namespace

Route resolve_route(const Device& device, const ibv_ah_attr& address) {
  const Port& port = device.port(address.port_num);
  refuse_if(rules::address_problem(address, device.limits(), port.attributes()));
  if (Checker* checker = device.engine().checker()) checker->on_address(device, address);
  Route route{.source_lid = port.attributes().lid,
              .destination_lid = address.dlid,
              .service_level = static_cast<std::uint8_t>(address.sl & 0xf),
              .global = address.is_global != 0,
              .ethernet = port.is_ethernet() || efa_network::has(port),
              .is_dead = device.profile().ports[address.port_num - 1].state != IBV_PORT_ACTIVE};
  if (route.global) {
    if (address.grh.sgid_index >= port.gids().size()) {
      refuse(ENODATA, "GID slot {} of {} is empty: slots 0 to {} are filled", address.grh.sgid_index,
             device.name(), port.gids().size() - 1);
    }
    const ibv_gid_entry& source = port.gids()[address.grh.sgid_index];
    if (is_empty_slot(source))
      refuse(ENODATA, "GID slot {} of {} is empty", address.grh.sgid_index, device.name());
    route.source = source.gid;
    route.is_roce_v1 = source.gid_type == IBV_GID_TYPE_ROCE_V1;
    route.destination = address.grh.dgid;
    route.flow_label = address.grh.flow_label & flow_label_mask;
    route.traffic_class = address.grh.traffic_class;
    route.hop_limit = address.grh.hop_limit;
  }
  if (route.ethernet) {
    check_roce_destination(device.engine(), route);
  } else {
    check_lid(device.engine(), route);
  }
  return route;
}

ibv_ah_attr reply_address(const Device& device, std::uint8_t port_number, const ibv_wc& completion,
                          const ibv_grh* header) {
  const Port& port = device.port(port_number);
  ibv_ah_attr address{.dlid = completion.slid,
                      .sl = completion.sl,
                      .src_path_bits = completion.dlid_path_bits,
                      .port_num = port_number};
  if ((completion.wc_flags & IBV_WC_GRH) == 0) return address;
  if (header == nullptr) refuse(EINVAL, "the completion has IBV_WC_GRH, but no route header was given");
  ibv_grh aligned{};  // it lies wherever the receive put it
  std::memcpy(&aligned, static_cast<const void*>(header), sizeof aligned);
  const Route route = read_route_header(aligned, port.is_ethernet());
  address.is_global = 1;
  address.grh = {.dgid = route.source,
                 .flow_label = route.flow_label,
                 .sgid_index = index_answering_for(port, route),
                 .hop_limit = 0xff,
                 .traffic_class = route.traffic_class};
  return address;
}

}  // namespace verbsmith::soft
