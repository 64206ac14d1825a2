// Plain raw frames through the device: who gets them, and in what form.
#include <gmock/gmock.h>

#include "ethernet/raw_port.hpp"

namespace verbsmith::frames {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Steering = RawEthernetTest;
using RawFrames = RawEthernetTest;

const Bytes web = frame({.destination_port = 80});
const Bytes mail = frame({.destination_port = 25});
const Bytes datagram = frame({.protocol = udp});
const Bytes multicast = frame({.destination_mac = 0x01005e000001, .protocol = udp});

void send_one_of_each() {
  const RawPort sender;
  for (const Bytes& bytes : {web, mail, datagram, multicast}) ASSERT_EQ(sender.send(bytes), Status::success);
}

TEST_F(Steering, TheBestPriorityTakesAFrameAndTheDefaultsGetTheRest) {
  RawPort any_tcp({.priority = 2, .specs = {TcpSpec{}}});
  RawPort port_80({.priority = 1, .specs = {TcpSpec{.dst_port = 80}}});
  RawPort rest({.type = FlowType::all_default});
  RawPort multicast_rest({.type = FlowType::multicast_default});
  RawPort sniffer({.type = FlowType::sniffer});
  send_one_of_each();
  EXPECT_THAT(port_80.arrived(), ElementsAre(web));
  EXPECT_THAT(any_tcp.arrived(), ElementsAre(mail));
  EXPECT_THAT(rest.arrived(), ElementsAre(datagram));
  EXPECT_THAT(multicast_rest.arrived(), ElementsAre(multicast));
  EXPECT_THAT(sniffer.arrived(), ElementsAre(web, mail, datagram, multicast));

  port_80.flow.close();
  send_one_of_each();
  EXPECT_THAT(port_80.arrived(), IsEmpty());
  EXPECT_THAT(any_tcp.arrived(), ElementsAre(web, mail));
}

TEST_F(Steering, ARuleThatDoesNotTrapLeavesTheFrameToTheNext) {
  RawPort observer({.priority = 0, .flags = FlowFlags::dont_trap, .specs = {TcpSpec{}}});
  RawPort taker({.priority = 1, .specs = {TcpSpec{.dst_port = 80}}});
  RawPort too_late({.priority = 2, .specs = {TcpSpec{.dst_port = 80}}});
  send_one_of_each();
  EXPECT_THAT(observer.arrived(), ElementsAre(web, mail));
  EXPECT_THAT(taker.arrived(), ElementsAre(web));
  EXPECT_THAT(too_late.arrived(), IsEmpty());
}

TEST_F(Steering, MasksApplyToEachLayer) {
  RawPort vlan({.specs = {EthernetSpec{.vlan_tag = {5, 0x0fff}}}});
  RawPort subnet(
      {.specs = {Ipv4Spec{.dst = {0xc6336400, 0xffffff00}}, UdpSpec{.dst_port = {0x1000, 0xf000}}}});
  RawPort ipv6({.specs = {Ipv6Spec{.flow_label = 0x12345}}});
  const Bytes tagged = frame({.vlans = {0xa005}});
  const Bytes inside = frame({.destination_ip = 0xc6336407, .protocol = udp, .destination_port = 0x1abc});
  const Bytes labelled = frame({.ipv6 = true});
  const RawPort sender;
  for (const Bytes& bytes :
       {tagged, inside, labelled, datagram, frame({.vlans = {6}}),
        frame({.destination_ip = 0xc6336407, .protocol = udp, .destination_port = 0x2abc})}) {
    ASSERT_EQ(sender.send(bytes), Status::success);
  }
  EXPECT_THAT(vlan.arrived(), ElementsAre(tagged));
  EXPECT_THAT(subnet.arrived(), ElementsAre(inside));
  EXPECT_THAT(ipv6.arrived(), ElementsAre(labelled));
}

TEST_F(Steering, WhatIsNotOfferedIsRefusedWithTheDevicesName) {
  EXPECT_ERROR(RawPort({.specs = {DropAction{}}}), EOPNOTSUPP, Device::find().name(),
               driver_name() == "soft" ? "actions" : "flow");
}

TEST_F(RawFrames, ChecksumsAreFilledOnRequestAndCheckedOnArrival) {
  const RawPort sender;
  RawPort receiver({.type = FlowType::sniffer});
  const Bytes payload(101, std::byte{7});
  ASSERT_EQ(sender.send(frame({}, payload)), Status::success);
  EXPECT_EQ(receiver.receive(), frame({}, payload));
  EXPECT_EQ(receiver.last_flags, CompletionFlags::none);
  ASSERT_EQ(sender.send(frame({}, payload), SendFlags::ip_checksum), Status::success);
  EXPECT_EQ(receiver.receive(), frame({}, payload, true));
  EXPECT_EQ(receiver.last_flags, CompletionFlags::ip_checksum_ok);
}

TEST_F(RawFrames, AReceiverCanHaveTheVlanTagStripped) {
  RawPort receiver({.type = FlowType::sniffer}, QpFlags::cvlan_stripping);
  ASSERT_EQ(RawPort().send(frame({.vlans = {5}})), Status::success);
  EXPECT_EQ(receiver.receive(), frame({}));
}

TEST_F(RawFrames, WrongLengthsFailOnTheSideThatIsAtFault) {
  EXPECT_EQ(to_native(RawPort().send(Bytes(13))), IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(to_native(RawPort().send(Bytes(65'536))), IBV_WC_LOC_LEN_ERR);
  const RawPort receiver({.type = FlowType::sniffer});
  EXPECT_EQ(RawPort().send(Bytes(RawPort::slot_size + 1)), Status::success);
  EXPECT_EQ(to_native(receiver.qp.recv_cq().wait(patience).status()), IBV_WC_LOC_LEN_ERR);
}

}  // namespace
}  // namespace verbsmith::frames
