// The fields of what verbsmith::cluster reports and takes.
#include "verbsmith/cluster.hpp"

#include "print/field_list.hpp"

namespace verbsmith {

using namespace detail;

Fields fields(const cluster::Traffic& record) {
  FieldList list;
  list.MEMBER(sent_packets).MEMBER(sent_bytes).MEMBER(received_packets).MEMBER(received_bytes);
  list.MEMBER(rnr_naks_sent)
      .MEMBER(rnr_naks_received)
      .MEMBER(sequence_naks_sent)
      .MEMBER(sequence_naks_received);
  return list.MEMBER(duplicate_requests)
      .MEMBER(ack_timeouts)
      .MEMBER(requester_errors)
      .MEMBER(responder_errors);
}

Fields fields(const cluster::PortStatus& record) {
  return FieldList().MEMBER(device).MEMBER(port).MEMBER(state).MEMBER(lid).MEMBER(traffic);
}

Fields fields(const cluster::QpStatus& record) {
  FieldList list;
  list.MEMBER(number).MEMBER(type).MEMBER(state).MEMBER(device).MEMBER(port);
  if (record.peer_number != 0) list.MEMBER(peer_number).MEMBER(peer_address).MEMBER(peer_lid);
  list.MEMBER(send_capacity).MEMBER(sends_outstanding).MEMBER(send_slots_in_use);
  list.MEMBER(receive_capacity).MEMBER(receives_posted).MEMBER(send_cq).MEMBER(receive_cq).MEMBER(srq);
  return list.MEMBER(failure).MEMBER(event).MEMBER(traffic);
}

Fields fields(const cluster::QueueStatus& record) {
  FieldList list;
  list.MEMBER(handle).MEMBER(device).MEMBER(capacity).MEMBER(entries);
  return list.MEMBER(number).MEMBER(is_armed).MEMBER(has_overrun);
}

Fields fields(const cluster::RegionStatus& record) {
  return FieldList().MEMBER_IN_HEX(key).MEMBER_IN_HEX(iova).MEMBER(length).MEMBER(access);
}

Fields fields(const cluster::ListenerStatus& record) {
  return FieldList().MEMBER(address).MEMBER(port).MEMBER(port_space);
}

Fields fields(const cluster::RuleStatus& record) { return FieldList().MEMBER(rule).MEMBER(hits); }

Fields fields(const cluster::Process& record) {
  FieldList list;
  list.MEMBER(pid).MEMBER(answer).MEMBER(slot).MEMBER(is_complete).MEMBER(user).MEMBER(command);
  list.MEMBER(host).MEMBER(addresses).MEMBER(partitions).MEMBER(rules).MEMBER(ports).MEMBER(listeners);
  return list.MEMBER(qps).MEMBER(cqs).MEMBER(srqs).MEMBER(regions);
}

Fields fields(const cluster::Outcome& record) {
  return FieldList().MEMBER(processes).MEMBER(changes).MEMBER(unreached).MEMBER(absent_host);
}

Fields fields(const cluster::Target& record) { return FieldList().MEMBER(host).MEMBER(pid); }

}  // namespace verbsmith
