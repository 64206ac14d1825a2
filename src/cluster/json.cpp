// The fabric's processes as JSON.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "soft/counters.hpp"
#include "verbsmith/cluster.hpp"

namespace verbsmith::cluster {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const Traffic& traffic) {
#define VERBSMITH_COUNTER_MEMBER(name) {#name, traffic.name},
  return {VERBSMITH_SOFT_COUNTERS(VERBSMITH_COUNTER_MEMBER)};
}

Json json_of(const PortStatus& port) {
  return {{"device", port.device},
          {"port", port.port},
          {"state", to_string(port.state)},
          {"lid", port.lid},
          {"counters", json_of(port.traffic)}};
}

Json json_of(const QpStatus& qp) {
  const Json peer = {{"number", qp.peer_number}, {"address", qp.peer_address}, {"lid", qp.peer_lid}};
  const Json error = qp.failure ? Json(to_string(*qp.failure))
                     : qp.event ? Json(to_string(*qp.event))
                                : Json();
  return {{"number", qp.number},
          {"type", to_string(qp.type)},
          {"state", to_string(qp.state)},
          {"device", qp.device},
          {"port", qp.port},
          {"peer", qp.peer_number != 0 ? peer : Json()},
          {"send_capacity", qp.send_capacity},
          {"sends_outstanding", qp.sends_outstanding},
          {"send_slots_in_use", qp.send_slots_in_use},
          {"receive_capacity", qp.receive_capacity},
          {"receives_posted", qp.receives_posted},
          {"send_cq", qp.send_cq},
          {"receive_cq", qp.receive_cq},
          {"srq", qp.srq},
          {"last_error", error},
          {"counters", json_of(qp.traffic)}};
}

Json json_of(const QueueStatus& queue) {
  return {{"handle", queue.handle},      {"device", queue.device}, {"capacity", queue.capacity},
          {"entries", queue.entries},    {"number", queue.number}, {"armed", queue.is_armed},
          {"overrun", queue.has_overrun}};
}

Json json_of(const RegionStatus& region) {
  return {{"key", region.key},
          {"iova", region.iova},
          {"length", region.length},
          {"access", to_string(region.access)}};
}

Json json_of(const ListenerStatus& listener) {
  return {{"address", listener.address}, {"port", listener.port}, {"port_space", listener.port_space}};
}

Json json_of(const RuleStatus& rule) { return {{"rule", rule.rule}, {"hits", rule.hits}}; }

Json list_of(const auto& items) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(json_of(item));
  return list;
}

Json json_of(const Process& process) {
  return {{"pid", process.pid},
          {"command", process.command},
          {"user", process.user},
          {"host", process.host},
          {"addresses", process.addresses},
          {"slot", process.slot},
          {"answer", to_string(process.answer)},
          {"complete", process.is_complete},
          {"time", std::chrono::duration<double>(process.time).count()},
          {"rules", list_of(process.rules)},
          {"ports", list_of(process.ports)},
          {"listeners", list_of(process.listeners)},
          {"qps", list_of(process.qps)},
          {"cqs", list_of(process.cqs)},
          {"srqs", list_of(process.srqs)},
          {"mrs", list_of(process.regions)}};
}

void add_once(Json& list, const Json& item) {
  if (std::find(list.begin(), list.end(), item) == list.end()) list.push_back(item);
}

}  // namespace

std::string to_json(std::span<const Process> processes, int indent) {
  Json hosts = Json::array();
  Json partitions = Json::array();
  Json members = Json::array();
  for (const Process& process : processes) {
    members.push_back(json_of(process));
    if (!process.ports.empty()) add_once(hosts, {{"host", process.host}, {"addresses", process.addresses}});
    // A snapshot may be from before a healing.
    if (process.answer != Answer::current) continue;
    for (const auto& [one, other] : process.partitions) add_once(partitions, Json::array({one, other}));
  }
  const Json all = {{"hosts", hosts}, {"partitions", partitions}, {"processes", members}};
  return all.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace verbsmith::cluster
