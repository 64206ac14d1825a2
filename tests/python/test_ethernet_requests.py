"""Segmentation offload, flow rules and receive-side scaling."""

import gc
import socket
import struct

import pytest
from rdma import completions, skip_if_unsupported, succeeded

import pyverbs.enums as e
from pyverbs.cq import CQ
from pyverbs.flow import Flow, FlowAttr
from pyverbs.pyverbs_error import PyverbsUserError
from pyverbs.qp import QPAttr, QPCap, QPEx, QPInitAttrEx
from pyverbs.spec import EthSpec, Ipv4ExtSpec, Ipv6Spec, TcpUdpSpec
from pyverbs.wq import WQ, RwqIndTable, RwqIndTableInitAttr, RxHashConf, WQAttr, WQInitAttr
from pyverbs.wr import TSO, RecvWR, SendWR

MAC = "02:00:00:00:00:02"


def tcp_header(source_ip="10.0.0.1", port=80):
    ethernet = bytes.fromhex(MAC.replace(":", "") + "020000000001" + "0800")
    addresses = socket.inet_aton(source_ip), socket.inet_aton("10.0.0.2")
    ip = struct.pack("!BBHHHBBH4s4s", 0x45, 0, 40, 0, 0, 64, socket.IPPROTO_TCP, 0, *addresses)
    return ethernet + ip + struct.pack("!HHIIBBHHH", 1234, port, 1000, 0, 0x50, 0x10, 512, 0, 0)


def steer(qp, *specs):
    attr = FlowAttr(num_of_specs=len(specs))
    attr.specs += specs
    return Flow(qp, attr)


@pytest.fixture
def raw_side(make_side, ctx):
    if not ctx.query_device_ex().tso_caps.max_tso:
        with skip_if_unsupported():
            make_side(e.IBV_QPT_RAW_PACKET)
        pytest.skip("the device has no TSO")

    def make():
        side = make_side(e.IBV_QPT_RAW_PACKET)
        attr = QPInitAttrEx(e.IBV_QPT_RAW_PACKET, None, side.cq, side.cq, cap=QPCap(64, 64, 2, 1), pd=side.pd)
        attr.comp_mask = e.IBV_QP_INIT_ATTR_PD | e.IBV_QP_INIT_ATTR_MAX_TSO_HEADER
        attr.comp_mask |= e.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
        attr.max_tso_header, attr.send_ops_flags = 128, e.IBV_QP_EX_WITH_TSO
        side.qp, side.ah = QPEx(side.ctx, attr, QPAttr()), None
        return side

    return make


def post_by_request(side, header, payload):
    request = SendWR(opcode=e.IBV_WR_TSO, sg=[payload], send_flags=e.IBV_SEND_SIGNALED | e.IBV_SEND_IP_CSUM)
    with TSO(header, len(header), 100) as tso:
        request.set_tso(tso)
    del tso
    gc.collect()
    side.qp.post_send(request)


def post_by_batch(side, header, payload):
    side.mr.write(header, offset=2048)
    side.qp.wr_start()
    side.qp.wr_flags = e.IBV_SEND_SIGNALED | e.IBV_SEND_IP_CSUM
    side.qp.wr_send_tso(side.mr.buf + 2048, len(header), 100)
    side.qp.wr_set_sge(payload)
    side.qp.wr_complete()


@pytest.mark.parametrize("post", [post_by_request, post_by_batch])
def test_payload_is_cut_into_frames(raw_side, post):
    sender, receiver = raw_side(), raw_side()
    header, payload = tcp_header(), bytes(range(250))
    sender.mr.write(payload)
    for slot in range(3):
        receiver.qp.post_recv(RecvWR(slot, 1, [receiver.sge(256, 256 * slot)]))
    with steer(receiver.qp, EthSpec(dst_mac=MAC)):
        post(sender, header, sender.sge(len(payload)))
        assert succeeded(sender.cq).opcode == e.IBV_WC_TSO
        frames = [receiver.mr.read(done.byte_len, 256 * done.wr_id) for done in completions(receiver.cq, 3)]
    assert [frame[len(header) :] for frame in frames] == [payload[:100], payload[100:200], payload[200:]]
    assert [int.from_bytes(frame[38:42], "big") for frame in frames] == [1000, 1100, 1200]


def test_tso_holds_and_prints_any_header():
    tso = TSO(b"\x00\xffab", 3, 1460)
    assert "1460" in str(tso) and r"\x00\xffa'" in str(tso)
    assert type(tso.buf).__name__ == "PyCapsule"
    tso.alloc_buf("text", 4)
    assert (tso.data, tso.length) == (b"text", 4)
    tso.close()
    with pytest.raises(PyverbsUserError, match="closed"):
        SendWR().set_tso(tso)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((b"ab", 3, 1460), PyverbsUserError),
        ((b"ab", 2, 0), PyverbsUserError),
        ((b"ab", 2, 65536), OverflowError),
        ((bytes(65536), 65536, 1460), OverflowError),
        ((None, 0, 1460), TypeError),
    ],
    ids=["short", "no mss", "wide mss", "wide length", "no data"],
)
def test_bad_tso_is_refused(arguments, error):
    with pytest.raises(error):
        TSO(*arguments)


def test_rule_takes_only_matching_frames(raw_side):
    sender, receiver = raw_side(), raw_side()
    receiver.post_recv()
    specs = EthSpec(ether_type=0x0800), Ipv4ExtSpec(src_ip="10.0.0.0", src_ip_mask="255.255.255.0")
    with steer(receiver.qp, *specs, TcpUdpSpec(e.IBV_FLOW_SPEC_TCP, dst_port=443)):
        for frame in tcp_header(port=80), tcp_header("10.0.1.1", 443), tcp_header("10.0.0.9", 443):
            sender.send(frame + bytes(6))
            succeeded(sender.cq)
        succeeded(receiver.cq)
    assert receiver.mr.read(54, 0) == tcp_header("10.0.0.9", 443)


def test_specs_give_back_what_was_set():
    ethernet = EthSpec(dst_mac=MAC, ether_type=0x86DD, vlan_tag=5, vlan_tag_mask=0xFFF)
    assert (ethernet.dst_mac, ethernet.dst_mac_mask, ethernet.src_mac_mask) == (
        MAC,
        EthSpec.MAC_MASK,
        "00:" * 5 + "00",
    )
    assert (ethernet.ether_type, ethernet.vlan_tag, ethernet.vlan_tag_mask, ethernet.size) == (
        0x86DD,
        5,
        0xFFF,
        40,
    )
    ip = Ipv6Spec(src_ip="a0a1::1", flow_label=0x12345)
    assert (ip.src_ip, ip.flow_label, ip.flow_label_mask) == ("a0a1::1", 0x12345, 0xFFFFF)
    with pytest.raises(PyverbsUserError, match="MAC"):
        ethernet.src_mac = "02:00"


def test_hash_spreads_frames_over_work_queues(raw_side):
    sender, receiver = raw_side(), raw_side()
    cq = CQ(receiver.ctx, 64)
    queues = [WQ(receiver.ctx, WQInitAttr(wq_pd=receiver.pd, wq_cq=cq)) for _ in range(2)]
    for number, queue in enumerate(queues):
        queue.modify(WQAttr(e.IBV_WQ_ATTR_STATE, e.IBV_WQS_RDY))
        for _ in range(16):
            queue.post_recv(RecvWR(number, 1, [receiver.sge()]))
    attr = QPInitAttrEx(e.IBV_QPT_RAW_PACKET, pd=receiver.pd)
    attr.comp_mask = e.IBV_QP_INIT_ATTR_PD | e.IBV_QP_INIT_ATTR_IND_TABLE | e.IBV_QP_INIT_ATTR_RX_HASH
    attr.ind_table = RwqIndTable(receiver.ctx, RwqIndTableInitAttr(1, queues))
    key = [(37 * index + 11) % 256 for index in range(40)]
    attr.hash_conf = RxHashConf(
        e.IBV_RX_HASH_FUNC_TOEPLITZ, 40, key, e.IBV_RX_HASH_SRC_IPV4 | e.IBV_RX_HASH_DST_IPV4
    )
    with steer(QPEx(receiver.ctx, attr), EthSpec(dst_mac=MAC)):
        for host in range(16):
            sender.send(tcp_header(f"10.0.0.{host}") + bytes(6))
            succeeded(sender.cq)
        assert {done.wr_id for done in completions(cq, 16)} == {0, 1}
