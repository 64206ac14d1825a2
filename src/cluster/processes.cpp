// From the records that processes send to the library's types.
#include <algorithm>
#include <sstream>
#include <tuple>

#include "cluster/members.hpp"
#include "soft/wire/gid.hpp"
#include "verbsmith/cluster.hpp"
#include "verbsmith/cm/parameters.hpp"

namespace verbsmith::cluster {
namespace {

Traffic traffic_of(const soft::Counters& counters) noexcept {
#define VERBSMITH_COPY_COUNTER(name) .name = counters.name,
  return {VERBSMITH_SOFT_COUNTERS(VERBSMITH_COPY_COUNTER)};
}

std::string device_name(const soft::Status& status, std::uint32_t index) {
  const auto port = std::ranges::find(status.ports, index, &soft::PortRecord::device);
  return port == status.ports.end() ? "" : std::string(soft::text_in(port->device_name));
}

QpStatus qp_of(const soft::Status& status, const soft::QpRecord& qp) {
  QpStatus result{.number = qp.number,
                  .type = static_cast<QpType>(qp.type),
                  .state = static_cast<QpState>(qp.state),
                  .device = device_name(status, qp.device),
                  .port = qp.port,
                  .peer_number = qp.peer_number,
                  .peer_address = soft::same_gid(qp.peer_gid, {}) ? "" : soft::ip_text(qp.peer_gid),
                  .peer_lid = qp.peer_lid,
                  .send_capacity = qp.send_capacity,
                  .sends_outstanding = qp.sends_outstanding,
                  .send_slots_in_use = qp.send_slots_in_use,
                  .receive_capacity = qp.receive_capacity,
                  .receives_posted = qp.receives_posted,
                  .send_cq = qp.send_cq,
                  .receive_cq = qp.receive_cq,
                  .srq = qp.srq,
                  .traffic = traffic_of(qp.counters)};
  if (qp.failure != IBV_WC_SUCCESS) result.failure = static_cast<Status>(qp.failure);
  if (qp.event != soft::QpRecord::no_event) result.event = static_cast<EventType>(qp.event);
  return result;
}

QueueStatus queue_of(const soft::Status& status, const soft::QueueRecord& queue) {
  return {queue.handle,          device_name(status, queue.device),
          queue.capacity,        queue.entries,
          queue.number,          queue.is_armed != 0,
          queue.has_overrun != 0};
}

void fill(Process& process, const soft::Status& status) {
  process.time = std::chrono::nanoseconds(status.process.time);
  process.is_complete = status.process.is_complete != 0;
  process.user = status.process.user;
  process.command = status.command;
  process.host = status.process.host;
  for (const ibv_gid& address : status.addresses) process.addresses.push_back(soft::ip_text(address));
  for (const auto& [one, other] : status.partitions)
    process.partitions.emplace_back(soft::ip_text(one), soft::ip_text(other));
  std::istringstream rules(status.rules);
  for (const std::uint64_t hits : status.rule_hits) {
    if (std::string rule; std::getline(rules, rule)) process.rules.push_back({rule, hits});
  }
  for (const soft::PortRecord& port : status.ports) {
    process.ports.push_back({std::string(soft::text_in(port.device_name)), port.port,
                             static_cast<PortState>(port.state), port.lid, traffic_of(port.counters)});
  }
  for (const auto& [address, port, space] : status.listeners)
    process.listeners.push_back({soft::ip_text(address), port, to_string(static_cast<PortSpace>(space))});
  for (const auto& qp : status.qps) process.qps.push_back(qp_of(status, qp));
  for (const auto& cq : status.cqs) process.cqs.push_back(queue_of(status, cq));
  for (const auto& srq : status.srqs) process.srqs.push_back(queue_of(status, srq));
  for (const auto& [start, length, key, access] : status.regions)
    process.regions.push_back({key, start, length, static_cast<Access>(access)});
}

Answer answer_of(const soft::Member& member) noexcept {
  if (member.outcome == soft::Member::Outcome::unreadable) return Answer::unreadable;
  if (member.outcome == soft::Member::Outcome::replied) return Answer::current;
  return member.status ? Answer::snapshot : Answer::none;
}

}  // namespace

Process detail::process_of(const soft::Member& member) {
  Process process{.answer = answer_of(member), .slot = member.slot, .pid = pid_of(member)};
  if (member.status) fill(process, *member.status);
  return process;
}

std::vector<Process> processes() {
  const auto members = detail::attempt("list the fabric's processes", [] {
    return soft::ask_members({.kind = soft::ManagementRequest::Kind::status}, detail::patience);
  });
  std::vector<Process> found;
  std::ranges::transform(members, std::back_inserter(found), detail::process_of);
  // By length first, so that 10.9.0.2 comes before 10.9.0.10.
  const auto order = [](const Process& process) {
    const std::string address = process.addresses.empty() ? "" : process.addresses.front();
    return std::tuple(process.ports.empty(), address.size(), address, process.host, process.pid);
  };
  std::ranges::sort(found, {}, order);
  return found;
}

}  // namespace verbsmith::cluster
