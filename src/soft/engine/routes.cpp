#include "soft/engine/routes.hpp"

#include <algorithm>

#include "rules/rules.hpp"
#include "soft/engine/engine.hpp"
#include "soft/wire/gid.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint16_t first_multicast_lid = 0xc000;

bool lists(const std::vector<ibv_gid_entry>& entries, const ibv_gid& gid) {
  return std::ranges::any_of(entries, [&](const auto& entry) { return same_gid(entry.gid, gid); });
}

template <typename Test>
bool any_port(const Engine& engine, Test test) {
  return std::ranges::any_of(engine.devices(),
                             [&](const Device& device) { return std::ranges::any_of(device.ports(), test); });
}

void check_roce_destination(const Engine& engine, const Route& route) {
  if (is_multicast(route.destination)) return;
  // The host may have gained an address since the GID tables were filled.
  if (!is_ipv4_loopback(route.destination) &&
      !any_port(engine, [&](const Port& port) { return lists(port.gids(), route.destination); }) &&
      !engine.fabric().reaches(route.destination)) {
    refuse(EHOSTUNREACH, "GID {} is not an address of this host, and the soft device reaches no other host",
           gid_text(route.destination));
  }
  if (is_ipv4(route.source) != is_ipv4(route.destination)) {
    refuse(EINVAL, "the source GID {} and the destination GID {} are of different IP versions",
           gid_text(route.source), gid_text(route.destination));
  }
}

void check_lid(const Engine& engine, std::uint16_t lid) {
  if (lid >= first_multicast_lid) return;
  if (!any_port(engine,
                [&](const Port& port) { return !port.is_ethernet() && port.attributes().lid == lid; })) {
    refuse(EHOSTUNREACH, "no port of this host has LID {}, and the soft device reaches no other host", lid);
  }
}

std::uint8_t index_answering_for(const Port& port, const ibv_gid& gid) {
  auto entry = std::ranges::find_if(port.gids(), [&](const auto& own) { return same_gid(own.gid, gid); });
  if (entry == port.gids().end() && (is_multicast(gid) || is_ipv4_loopback(gid))) {
    entry =
        std::ranges::find_if(port.gids(), [&](const auto& own) { return is_ipv4(own.gid) == is_ipv4(gid); });
  }
  if (entry == port.gids().end()) refuse(ENOENT, "the datagram went to {}, not to this port", gid_text(gid));
  return static_cast<std::uint8_t>(entry->gid_index);
}

}  // namespace

Route resolve_route(const Device& device, const ibv_ah_attr& address) {
  const Port& port = device.port(address.port_num);
  refuse_if(rules::address_problem(address, device.limits(), port.attributes()));
  Route route{.source_lid = port.attributes().lid,
              .service_level = static_cast<std::uint8_t>(address.sl & 0xf),
              .global = address.is_global != 0,
              .ethernet = port.is_ethernet()};
  if (route.global) {
    if (address.grh.sgid_index >= port.gids().size()) {
      refuse(ENODATA, "GID slot {} of {} is empty: slots 0 to {} are filled", address.grh.sgid_index,
             device.name(), port.gids().size() - 1);
    }
    route.source = port.gids()[address.grh.sgid_index].gid;
    route.destination = address.grh.dgid;
    route.flow_label = address.grh.flow_label & flow_label_mask;
    route.traffic_class = address.grh.traffic_class;
    route.hop_limit = address.grh.hop_limit;
  }
  if (route.ethernet) {
    check_roce_destination(device.engine(), route);
  } else {
    check_lid(device.engine(), address.dlid);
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
                 .sgid_index = index_answering_for(port, route.destination),
                 .hop_limit = 0xff,
                 .traffic_class = route.traffic_class};
  return address;
}

}  // namespace verbsmith::soft
