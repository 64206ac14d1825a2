// Attributes as text. test_printing.py holds this file to every struct of the public headers.
#include <gmock/gmock.h>

#include <sstream>

#include "support/fixture.hpp"
#include "verbsmith/mlx5/device.hpp"
#include "verbsmith/profile.hpp"

namespace verbsmith::test {
namespace {

using testing::HasSubstr;

std::string streamed(const auto& value) { return (std::ostringstream() << value).str(); }

TEST(Printing, ShowsTheFieldsThatMeanSomething) {
  EXPECT_EQ(to_string(QpAttributes{.state = QpState::init, .port = 1, .access = Access::remote_read}),
            "{state: init, port: 1, access: remote_read}");
  EXPECT_EQ(
      (std::ostringstream() << Completion({.wr_id = 4, .status = IBV_WC_WR_FLUSH_ERR, .qp_num = 17})).str(),
      "{id: 4, status: flushed, qp_num: 17, vendor_error: 0}");
  ibv_sge entry{0x1000, 8, 0x22};
  EXPECT_EQ(to_string(ibv_send_wr{.wr_id = 1,
                                  .sg_list = &entry,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_RDMA_READ,
                                  .wr = {.rdma = {0x2000, 0x33}}}),
            "{wr_id: 1, opcode: read, send_flags: none, sg_list[0].address: 0x1000, sg_list[0].size: 8, "
            "sg_list[0].lkey: 0x22, wr.rdma.remote_addr: 0x2000, wr.rdma.rkey: 0x33}");
}

TEST(Printing, CoversWhatOlderHeadersLack) {
  EXPECT_EQ(to_string(DmaHandleOptions{.cpu = 2, .memory_type = MemoryType::persistent_memory}),
            "{cpu: 2, memory_type: persistent_memory}");
  EXPECT_EQ(to_string(newer::QpAttachCompCntrAttr{.op_mask = 9}),
            "{comp_mask: 0x0, op_mask: send | remote_read}");
  EXPECT_THAT(to_string(newer::CompCntrCaps{.supported_qp_attach_ops = 2}), HasSubstr("attach_ops: recv"));
  EXPECT_THAT(to_string(newer::CompCntrInitAttr{.type = 1}), HasSubstr("type: bytes"));
  EXPECT_THAT(to_string(newer::DmahInitAttr{.ph = 3}), HasSubstr("ph: 3, tph_mem_type: volatile_memory"));
  EXPECT_THAT(to_string(newer::MrInitAttr{.length = 8, .access = 1}),
              HasSubstr("length: 8, access: local_write"));
  EXPECT_EQ(members(EventType{}).back().c_name, "IBV_EVENT_DEVICE_SPEED_CHANGE");
}

TEST(Printing, ADevicesTextStaysText) {
  EXPECT_THAT(to_string(ibv_device_attr{.fw_ver = "1\x1b[31m\n"}), HasSubstr(R"(fw_ver: 1\x1b[31m\n,)"));
}

TEST(Printing, CoversTheClusterAndProfiles) {
  const cluster::Process process{
      .command = "a\nb",
      .partitions = {{"10.9.0.1", "10.9.0.2"}},
      .rules = {cluster::RuleStatus{"drop", 3}},
      .ports = {cluster::PortStatus{.traffic = cluster::Traffic{.ack_timeouts = 4}}},
      .listeners = {{}, cluster::ListenerStatus{.port = 7471}},
      .qps = {cluster::QpStatus{.failure = Status::retry_exceeded}},
      .cqs = {cluster::QueueStatus{.entries = 5}},
      .regions = {cluster::RegionStatus{.key = 0x19d}}};
  for (const char* part : {"answer: none", R"(command: a\nb)", "partitions[0].second: 10.9.0.2",
                           "rules[0].hits: 3", "ports[0].traffic.ack_timeouts: 4", "listeners[1].port: 7471",
                           "qps[0].failure: retry_exceeded", "cqs[0].entries: 5", "regions[0].key: 0x19d"}) {
    EXPECT_THAT(streamed(process), HasSubstr(part));
  }
  EXPECT_THAT(streamed(cluster::Outcome{.unreached = {42}}), HasSubstr("unreached[0]: 42"));
  EXPECT_EQ(streamed(cluster::Target{"10.9.0.1", 7}), "{host: 10.9.0.1, pid: 7}");
  EXPECT_EQ(streamed(ConvertedProfile{"{}", {"cut short"}}), "{json: {}, notes[0]: cut short}");
}

TEST(Printing, CoversOptionsAndFlows) {
  EXPECT_EQ(to_string(FlowOptions{
                .specs = {EthernetSpec{.dst = MacAddress{2, 0, 0, 0, 0, 7}}, TcpSpec{.dst_port = 80}}}),
            "{type: normal, priority: 0, port: 1, flags: none, specs[0].type: ethernet, specs[0].dst_mac: "
            "0x020000000007/0xffffffffffff, specs[1].type: tcp, specs[1].dst_port: 0x0050/0xffff}");
  EXPECT_EQ(to_string(CqOptions{.entries = 8}), "{entries: 8, own_channel: true, vector: 0}");
  EXPECT_EQ(to_string(ibv_tso_caps{65536, 1U << IBV_QPT_RAW_PACKET}),
            "{max_tso: 65536, supported_qpts: RAW_PACKET}");
  EXPECT_EQ(fields(CmEvent{.status = 28}).at(1), (Field{"status", "28"}));
  EXPECT_EQ(fields(Device::find()).front().value, Device::find().name());
}

TEST(Printing, ShowsWhatTheDeviceReports) {
  const Pair pair;
  const Context& context = pair.client.context;
  const auto shows = [](const auto& record, const Field& field) {
    return std::ranges::count(fields(record), field) == 1;
  };
  EXPECT_TRUE(shows(context.query_device(), {"max_qp", std::to_string(context.query_device().max_qp)}));
  EXPECT_GT(fields(context.query_device_ex()).size(), fields(context.query_device()).size());
  EXPECT_TRUE(shows(context.query_port(), {"state", "ACTIVE"}));
  EXPECT_TRUE(shows(pair.client.qp.query().attributes, {"qp_state", "rts"}));
  EXPECT_TRUE(
      shows(pair.client.qp.query().attributes, {"dest_qp_num", std::to_string(pair.server.qp.number())}));
}

TEST(Printing, CoversTheLibrarysOwnTypes) {
  EXPECT_THAT(streamed(ActivateOptions{.qkey = 0x77}), HasSubstr("qkey: 0x77"));
  EXPECT_THAT(
      streamed(AsyncEvent(ibv_async_event{.element = {.port_num = 2}, .event_type = IBV_EVENT_PORT_ERR})),
      HasSubstr("type: port_error, port: 2"));
  EXPECT_THAT(streamed(CmEvent{.type = CmEventType::rejected, .failure = "no"}), HasSubstr("failure: no"));
  EXPECT_THAT(streamed(AddressHints{.space = PortSpace::udp}), HasSubstr("space: udp, passive: false"));
  EXPECT_THAT(streamed(AddressInfo{.destination = SocketAddress::resolve("::1", 7)}), HasSubstr("[::1]:7"));
  EXPECT_THAT(streamed(MulticastOptions{.send_only = true}), HasSubstr("send_only: true"));
  EXPECT_THAT(streamed(CmId::Transition{.attributes = {.qp_state = IBV_QPS_RTR}}),
              HasSubstr("attributes.qp_state: rtr"));
  EXPECT_THAT(streamed(ConnectOptions{.source = {.gid_index = 3}}), HasSubstr("source.gid_index: 3"));
  EXPECT_THAT(streamed(ConnectionOptions{.source = SocketAddress::resolve("::1", 7)}),
              HasSubstr("source: [::1]:7"));
  EXPECT_THAT(streamed(ConnectionParameters{.private_data = "abc"}), HasSubstr("private_data.size: 3"));
  EXPECT_THAT(streamed(DatagramPeer{.qp_num = 9}), HasSubstr("qp_num: 9"));
  EXPECT_THAT(streamed(Destination{nullptr, 9, 0x11}), HasSubstr("route: none, qp_num: 9, qkey: 0x11"));
  EXPECT_THAT(streamed(ExtendedCqOptions{.fields = CompletionFields::timestamp}),
              HasSubstr("fields: timestamp"));
  EXPECT_THAT(streamed(Gid::parse("fe80::1")), HasSubstr("fe80::1"));
  EXPECT_THAT(streamed(GidEntry{.type = GidType::roce_v2}), HasSubstr("type: roce_v2"));
  EXPECT_THAT(streamed(ParentDomainOptions{}), HasSubstr("allocator: none"));
  EXPECT_THAT(streamed(PeerOptions{.buffer_size = 4096}), HasSubstr("buffer_size: 4096"));
  EXPECT_THAT(streamed(PeerOptions{.device = "mlx5_1", .ack_timeout = 14}),
              HasSubstr("device: mlx5_1, ack_timeout: 14"));
  EXPECT_THAT(streamed(Posted{.count = 3}), HasSubstr("count: 3, all: false"));
  EXPECT_THAT(streamed(PostOptions{.id = 5}), HasSubstr("id: 5, flags: signaled"));
  EXPECT_THAT(streamed(QpAddress{.psn = 5}), HasSubstr("psn: 5"));
  EXPECT_THAT(streamed(QpCapacity{.max_send_sge = 3}), HasSubstr("max_send_sge: 3"));
  EXPECT_THAT(streamed(QpOptions{.type = QpType::ud}), HasSubstr("type: ud"));
  EXPECT_THAT(streamed(QpQuery{.creation = {.qp_type = IBV_QPT_UC}}), HasSubstr("creation.qp_type: uc"));
  EXPECT_THAT(streamed(RegisterOptions{.iova = 0x1000}), HasSubstr("iova: 0x1000"));
  EXPECT_THAT(streamed(RemoteSlice{.rkey = 0x21}), HasSubstr("rkey: 0x21"));
  EXPECT_THAT(streamed(ResolveOptions{.passive = true}), HasSubstr("passive: true, numeric: false"));
  EXPECT_THAT(streamed(Segmentation{.mss = 1460}), HasSubstr("header.size: 0, mss: 1460"));
  EXPECT_THAT(streamed(SendOptions{.immediate = 7}), HasSubstr("immediate: 7"));
  EXPECT_THAT(streamed(SocketAddress::resolve("127.0.0.1", 7)), HasSubstr("127.0.0.1:7"));
  EXPECT_THAT(streamed(Source{.port = 2}), HasSubstr("{port: 2}"));
  EXPECT_THAT(streamed(SrqOptions{.max_tags = 4}), HasSubstr("max_tags: 4"));
  EXPECT_THAT(streamed(TagOptions{.unexpected_count = 4}), HasSubstr("unexpected_count: 4"));
  EXPECT_THAT(streamed(TaggedReceive{.tag = 0xab}), HasSubstr("tag: 0xab"));
  EXPECT_THAT(streamed(WindowBinding{.size = 64}), HasSubstr("size: 64, access: remote_write | remote_read"));
  EXPECT_THAT(streamed(WorkQueueOptions{.flags = WorkQueueFlags::scatter_fcs}),
              HasSubstr("flags: scatter_fcs"));
  EXPECT_THAT(streamed(mlx5::Capabilities::dc_odp | mlx5::Capabilities::striding_rq),
              HasSubstr("striding_rq | dc_odp"));
  EXPECT_THAT(streamed(mlx5::OpenFlags::devx), HasSubstr("devx"));
  EXPECT_THAT(streamed(PortSpace::udp), HasSubstr("udp"));
}

TEST(Printing, CoversTheRowsOfTransfers) {
  std::array<char, 4> room{};
  EXPECT_THAT(streamed(Column::Strided{.rows = 3, .stride = -8}), HasSubstr("rows: 3, stride: -8"));
  EXPECT_THAT(streamed(DcDestination{.target = 9}), HasSubstr("route: none, key: 0x0, target: 9"));
  EXPECT_THAT(streamed(DmaBuf{5, 4096}), HasSubstr("{descriptor: 5, offset: 4096}"));
  EXPECT_THAT(streamed(ReadPair{room, {.rkey = 7}}), HasSubstr("buffer.size: 4, remote.address: 0x0"));
  EXPECT_THAT(streamed(WritePair{"abc"}), HasSubstr("buffer.size: 3"));
  EXPECT_THAT(streamed(IfTooLong::allocate), HasSubstr("allocate"));
}

TEST(Printing, CoversEachFlowSpecification) {
  EXPECT_THAT(streamed(CountAction{}), HasSubstr("type: count"));
  EXPECT_THAT(streamed(DropAction{}), HasSubstr("type: drop"));
  EXPECT_THAT(streamed(EspSpec{.spi = 1}), HasSubstr("spi: 0x00000001/0xffffffff"));
  EXPECT_THAT(streamed(GreSpec{.protocol = 0x800}), HasSubstr("protocol: 0x0800/0xffff"));
  EXPECT_THAT(streamed(Ipv4Spec{.ttl = 3}), HasSubstr("ttl: 0x03/0xff"));
  EXPECT_THAT(streamed(Ipv6Spec{.next_header = 6}), HasSubstr("next_hdr: 0x06/0xff"));
  EXPECT_THAT(streamed(Match<std::uint16_t>(0x50, 0xf0)), HasSubstr("value: 0x50, mask: 0xf0"));
  EXPECT_THAT(streamed(Match(MacAddress{2, 0, 0, 0, 0, 7})), HasSubstr("value: 0x020000000007"));
  EXPECT_THAT(streamed(MplsSpec{.label = 1}), HasSubstr("label: 0x00000001/0xffffffff"));
  EXPECT_THAT(streamed(TagAction{7}), HasSubstr("tag: 7"));
  EXPECT_THAT(streamed(UdpSpec{.src_port = 53}), HasSubstr("type: udp, src_port: 0x0035/0xffff"));
  EXPECT_THAT(streamed(VxlanSpec{.tunnel_id = 1}), HasSubstr("type: vxlan, tunnel_id: 0x"));
}

TEST(Printing, CoversRdmaCoresStructs) {
  EXPECT_THAT(to_string(ibv_ah_attr{.dlid = 4}), HasSubstr("dlid: 4"));
  EXPECT_THAT(to_string(ibv_alloc_dm_attr{.length = 64}), HasSubstr("length: 64"));
  EXPECT_THAT(to_string(ibv_async_event{.event_type = IBV_EVENT_DEVICE_FATAL}),
              HasSubstr("type: device_fatal"));
  EXPECT_THAT(to_string(ibv_cq_init_attr_ex{.cqe = 9}), HasSubstr("cqe: 9"));
  EXPECT_THAT(to_string(ibv_data_buf{.length = 9}), HasSubstr("addr: 0x0, length: 9"));
  EXPECT_THAT(to_string(ibv_device_attr{.max_qp = 9}), HasSubstr("max_qp: 9"));
  EXPECT_THAT(to_string(ibv_device_attr_ex{.max_dm_size = 9}), HasSubstr("max_dm_size: 9"));
  EXPECT_THAT(to_string(ibv_ece{.options = 0x10}), HasSubstr("options: 0x10"));
  EXPECT_THAT(to_string(ibv_flow_attr{.type = IBV_FLOW_ATTR_SNIFFER}), HasSubstr("type: sniffer"));
  EXPECT_THAT(to_string(ibv_flow_spec{FlowSpec(DropAction{}).native()}), HasSubstr("type: drop"));
  EXPECT_THAT(to_string(ibv_gid{Gid::parse("::1").native()}), HasSubstr("raw: ::1"));
  EXPECT_THAT(to_string(ibv_gid_entry{.gid_type = IBV_GID_TYPE_ROCE_V1}), HasSubstr("gid_type: roce_v1"));
  EXPECT_THAT(to_string(ibv_global_route{.hop_limit = 9}), HasSubstr("hop_limit: 9"));
  EXPECT_THAT(to_string(ibv_grh{.paylen = htobe16(9)}), HasSubstr("paylen: 9"));
  EXPECT_THAT(to_string(ibv_modify_cq_attr{.moderate = {8, 9}}),
              HasSubstr("moderate.cq_count: 8, moderate.cq_period: 9"));
  EXPECT_THAT(to_string(ibv_mw_bind{.bind_info = {.length = 9}}), HasSubstr("bind_info.length: 9"));
  EXPECT_THAT(to_string(ibv_mw_bind_info{.mw_access_flags = IBV_ACCESS_REMOTE_READ}),
              HasSubstr("mw_access_flags: remote_read"));
  EXPECT_THAT(to_string(ibv_odp_caps{.general_caps = IBV_ODP_SUPPORT}), HasSubstr("general_caps: SUPPORT"));
  EXPECT_THAT(to_string(ibv_ops_wr{.opcode = IBV_WR_TAG_DEL, .tm = {.handle = 9}}),
              HasSubstr("opcode: tag_delete, tm.handle: 9"));
  EXPECT_THAT(to_string(ibv_parent_domain_init_attr{.comp_mask = 1}), HasSubstr("comp_mask: 0x1, td: none"));
  EXPECT_THAT(to_string(ibv_poll_cq_attr{1}), HasSubstr("comp_mask: 0x1"));
  EXPECT_THAT(to_string(ibv_port_attr{.lid = 9}), HasSubstr("lid: 9"));
  EXPECT_THAT(to_string(ibv_qp_attr{.path_mtu = IBV_MTU_512}), HasSubstr("path_mtu: bytes_512"));
  EXPECT_THAT(to_string(ibv_qp_cap{.max_recv_wr = 9}), HasSubstr("max_recv_wr: 9"));
  EXPECT_THAT(to_string(ibv_qp_init_attr{.cap = {9}}), HasSubstr("cap.max_send_wr: 9"));
  EXPECT_THAT(to_string(ibv_qp_init_attr_ex{.max_tso_header = 9}), HasSubstr("max_tso_header: 9"));
  EXPECT_THAT(to_string(ibv_qp_open_attr{.qp_num = 9, .qp_type = IBV_QPT_XRC_RECV}),
              HasSubstr("qp_type: xrc_recv, qp_num: 9"));
  EXPECT_THAT(to_string(ibv_qp_rate_limit_attr{.max_burst_sz = 9}), HasSubstr("max_burst_sz: 9"));
  EXPECT_THAT(to_string(ibv_query_device_ex_input{1}), HasSubstr("comp_mask: 0x1"));
  EXPECT_THAT(to_string(ibv_recv_wr{.wr_id = 9}), HasSubstr("wr_id: 9"));
  EXPECT_THAT(to_string(ibv_rwq_ind_table_init_attr{.log_ind_tbl_size = 9}),
              HasSubstr("log_ind_tbl_size: 9"));
  EXPECT_THAT(to_string(ibv_sge{.length = 9}), HasSubstr("size: 9"));
  EXPECT_THAT(to_string(ibv_srq_attr{.srq_limit = 9}), HasSubstr("srq_limit: 9"));
  EXPECT_THAT(to_string(ibv_srq_init_attr{.attr = {9}}), HasSubstr("attr.max_wr: 9"));
  EXPECT_THAT(to_string(ibv_srq_init_attr_ex{.srq_type = IBV_SRQT_XRC}), HasSubstr("srq_type: xrc"));
  EXPECT_THAT(to_string(ibv_values_ex{.raw_clock = {8, 9}}),
              HasSubstr("raw_clock.tv_sec: 8, raw_clock.tv_nsec: 9"));
  EXPECT_THAT(to_string(ibv_wc{.byte_len = 9}), HasSubstr("byte_len: 9"));
  EXPECT_THAT(to_string(ibv_wc_tm_info{.tag = 0xab}), HasSubstr("tag: 0xab"));
  EXPECT_THAT(to_string(ibv_wq_attr{.wq_state = IBV_WQS_RDY}), HasSubstr("wq_state: ready"));
  EXPECT_THAT(to_string(ibv_wq_init_attr{.max_wr = 9}), HasSubstr("max_wr: 9"));
  EXPECT_THAT(to_string(ibv_xrcd_init_attr{.fd = -1}), HasSubstr("fd: -1"));
  EXPECT_THAT(to_string(mlx5dv_context{.max_dynamic_bfregs = 9}), HasSubstr("max_dynamic_bfregs: 9"));
  EXPECT_THAT(to_string(mlx5dv_context_attr{.flags = MLX5DV_CONTEXT_FLAGS_DEVX}), HasSubstr("flags: devx"));
  EXPECT_THAT(to_string(rdma_cm_join_mc_attr_ex{.join_flags = 1}),
              HasSubstr("join_flags: 1, addr: no address"));
}

TEST(Printing, ShowsTheCurrentEntryOfAnExtendedCq) {
  const Context context = Context::open();
  const ProtectionDomain pd = context.create_pd();
  const ExtendedCompletionQueue cq = context.create_extended_cq();
  const QueuePair qp = pd.create_qp({.type = QpType::ud, .recv_cq = cq});
  qp.activate();
  qp.post_recv({}, 7);
  qp.modify({.state = QpState::error});
  const Wait limit = Wait(std::chrono::minutes(1)).started();
  while (!cq.start_poll()) ASSERT_FALSE(limit.expired());
  EXPECT_THAT(streamed(cq.current()), HasSubstr("id: 7, status: flushed"));
  cq.end_poll();
}

}  // namespace
}  // namespace verbsmith::test
