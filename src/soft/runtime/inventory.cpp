#include "soft/runtime/inventory.hpp"

#include <unistd.h>

#include <cerrno>

#include "soft/engine/queue_pair.hpp"
#include "soft/fabric/host.hpp"
#include "soft/os/clock.hpp"
#include "soft/wire/gid.hpp"

namespace verbsmith::soft {
namespace {

QpRecord record_of(Qp& qp) {
  const ibv_qp_attr& attributes = qp.attributes();
  const auto handle_of = [](const auto* queue) { return queue != nullptr ? queue->handle() : 0; };
  return {.counters = qp.traffic(),
          .peer_gid = attributes.ah_attr.is_global != 0 ? attributes.ah_attr.grh.dgid : ibv_gid{},
          .peer_lid = qp.port().is_ethernet() ? 0U : attributes.ah_attr.dlid,
          .peer_number = attributes.dest_qp_num,
          .number = qp.number(),
          .type = qp.type(),
          .state = qp.state(),
          .device = static_cast<std::uint32_t>(qp.device().index()),
          .port = attributes.port_num,
          .send_capacity = attributes.cap.max_send_wr,
          .sends_outstanding = qp.sends().posted() - qp.sends().completed(),
          .send_slots_in_use = qp.sends().slots_in_use(),
          .receive_capacity = qp.receives().depth(),
          .receives_posted = qp.receives().size(),
          .send_cq = handle_of(qp.send_cq()),
          .receive_cq = handle_of(qp.receive_cq()),
          .srq = handle_of(qp.srq()),
          .failure = qp.first_failure(),
          .event = qp.error_event() ? static_cast<std::uint32_t>(*qp.error_event()) : QpRecord::no_event};
}

QueueRecord record_of(const Cq& cq) {
  return {.handle = cq.handle(),
          .device = static_cast<std::uint32_t>(cq.device().index()),
          .capacity = cq.granted_size(),
          .entries = cq.size(),
          .is_armed = cq.is_armed(),
          .has_overrun = cq.has_overrun()};
}

QueueRecord record_of(Srq& srq) {
  return {.handle = srq.handle(),
          .device = static_cast<std::uint32_t>(srq.device().index()),
          .capacity = srq.queue().depth(),
          .entries = srq.queue().size(),
          .number = srq.number()};
}

RegionRecord record_of(const Region& region) {
  return {region.start(), region.length(), region.key(), region.access()};
}

std::vector<PortRecord> port_records(Engine& engine, const std::vector<Qp*>& qps) {
  std::vector<PortRecord> records;
  for (const Device& device : engine.devices()) {
    for (std::uint32_t number = 1; const Port& port : device.ports()) {
      PortRecord& record =
          records.emplace_back(PortRecord{.counters = engine.past_counters(device, port),
                                          .device = static_cast<std::uint32_t>(device.index()),
                                          .port = number++,
                                          .state = port.attributes().state,
                                          .lid = port.attributes().lid});
      device.name().copy(record.device_name.data(), record.device_name.size());
      for (Qp* qp : qps) {
        if (&qp->port() == &port) record.counters += qp->traffic();
      }
    }
  }
  return records;
}

}  // namespace

Status take_inventory(Engine& engine, std::size_t most) {
  Status status{
      .process = {read_clock(), static_cast<std::uint32_t>(::getpid()), ::geteuid(), ThisHost::get().id()},
      .command = program_invocation_short_name};
  status.addresses = ThisHost::get().addresses();

  std::vector<Qp*> qps = engine.shared_qps().copies();
  std::ranges::remove_copy(engine.qps().owners(), std::back_inserter(qps), nullptr);
  status.ports = port_records(engine, qps);

  const auto add = [&](auto& records, auto& object) {
    if (records.size() == most) {
      status.process.is_complete = 0;
    } else {
      records.push_back(record_of(object));
    }
    return records.size() < most || status.process.is_complete != 0;
  };
  for (Qp* qp : qps) add(status.qps, *qp);
  engine.cqs().for_each([&](const Cq& cq) { add(status.cqs, cq); });
  engine.srqs().for_each([&](Srq& srq) { add(status.srqs, srq); });
  for (const Region* region : engine.keys().regions()) {
    if (region != nullptr && region->kind() == Region::Kind::memory && !add(status.regions, *region)) break;
  }
  return status;
}

}  // namespace verbsmith::soft
