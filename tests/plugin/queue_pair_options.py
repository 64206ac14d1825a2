"""The options of `rdma_qp_pair`. test_plugin.py runs this file in a process of its own.

The fixtures settle the fabric of the process that uses them, which must not be that of the other tests."""

import os
import random
import time

import pytest

import pyverbs.enums as e
from pyverbs.cq import CQ, CQEX
from pyverbs.mr import MR
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.wr import SGE, RecvWR, SendWR

ACCESS = e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_READ
GRH_SIZE = 40
SIZE = 200
ON_SYSTEM = os.environ.get("VERBSMITH_DRIVER") == "system"
soft_only = pytest.mark.skipif(ON_SYSTEM and "VERBSMITH_CARD" not in os.environ, reason="Soft-RoCE lacks it")
XRC = pytest.param("xrc", marks=soft_only)
TYPES = {"rc": e.IBV_QPT_RC, "uc": e.IBV_QPT_UC, "ud": e.IBV_QPT_UD, "xrc": e.IBV_QPT_XRC_SEND}


def filled(end, seed):
    region = MR(end.pd, SIZE, ACCESS)
    region.write(random.Random(seed).randbytes(SIZE), SIZE)
    return region


def whole(region):
    return [SGE(region.buf, region.length, region.lkey)]


def completion(end, field="byte_len"):
    """A field of the next completion, which must be a success."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        if isinstance(end.cq, CQEX):
            with end.cq.batch() as entries:
                for entry in entries:
                    entry.check()
                    return getattr(entry, f"read_{field}")()
        else:
            for entry in end.cq.poll()[1]:
                return getattr(entry.check(), field)
    pytest.fail("nothing completed")


def assert_chains_cross_both_ways(pair):
    for seed, (sender, receiver) in enumerate([pair, pair[::-1]]):
        header = GRH_SIZE if sender.qp.qp_type == e.IBV_QPT_UD else 0
        sources = [filled(sender, 2 * seed + index) for index in range(2)]
        targets = [MR(receiver.pd, header + SIZE, ACCESS) for _ in sources]
        receiver.post_recv(RecvWR(sg=whole(targets[0]), next_wr=RecvWR(sg=whole(targets[1]))))
        sender.post_send(SendWR(sg=whole(sources[0]), next_wr=SendWR(sg=whole(sources[1]))))
        for source, target in zip(sources, targets, strict=True):
            assert completion(sender, "opcode") == e.IBV_WC_SEND
            assert completion(receiver) == header + SIZE
            assert bytes(target)[header:] == bytes(source)


def kinds(pair):
    (kind,) = {(end.qp.qp_type, type(end.cq)) for end in pair}
    return kind


@pytest.mark.parametrize("extended_cq", [False, True])
@pytest.mark.parametrize("name", ["rc", "uc", "ud", XRC])
def test_each_type_sends_both_ways_with_each_cq(rdma_fabric, name, extended_cq):
    pair = rdma_fabric.qp_pair(name, extended_cq=extended_cq)
    with pair[0].context, pair[1].context:
        assert kinds(pair) == (TYPES[name], CQEX if extended_cq else CQ)
        assert_chains_cross_both_ways(pair)


@pytest.mark.parametrize("rdma_qp_pair", ["rc", "uc", XRC], indirect=True)
def test_write(rdma_qp_pair):
    writer, owner = rdma_qp_pair
    source, target = filled(writer, 1), filled(owner, 2)
    owner.post_recv(RecvWR())
    request = SendWR(opcode=e.IBV_WR_RDMA_WRITE_WITH_IMM, sg=whole(source))
    request.set_wr_rdma(target.rkey, target.buf)
    writer.post_send(request)
    assert completion(owner, "opcode") == e.IBV_WC_RECV_RDMA_WITH_IMM
    assert bytes(target) == random.Random(1).randbytes(SIZE)


@pytest.mark.parametrize("rdma_qp_pair", ["rc", XRC], indirect=True)
def test_read(rdma_qp_pair):
    reader, owner = rdma_qp_pair
    target, source = filled(reader, 1), filled(owner, 2)
    request = SendWR(opcode=e.IBV_WR_RDMA_READ, sg=whole(target))
    request.set_wr_rdma(source.rkey, source.buf)
    reader.post_send(request)
    assert completion(reader, "opcode") == e.IBV_WC_RDMA_READ
    assert bytes(target) == random.Random(2).randbytes(SIZE)


@pytest.mark.rdma_qp_pair("ud")
def test_datagram_addressed_by_hand(rdma_qp_pair):
    sender, receiver = rdma_qp_pair
    source, target = filled(sender, 1), MR(receiver.pd, GRH_SIZE + SIZE, ACCESS)
    receiver.qp.post_recv(RecvWR(sg=whole(target)))
    request = SendWR(sg=whole(source))
    request.set_wr_ud(sender.ah, sender.remote_qpn, sender.remote_qkey)
    sender.qp.post_send(request)
    assert completion(receiver, "src_qp") == receiver.remote_qpn == sender.qp.qp_num
    assert bytes(target)[GRH_SIZE:] == bytes(source)


@soft_only
@pytest.mark.rdma_qp_pair(qp_type="xrc")
def test_xrc_request_addressed_by_hand(rdma_qp_pair):
    sender, receiver = rdma_qp_pair
    source, target = filled(sender, 1), filled(receiver, 2)
    receiver.srq.post_recv(RecvWR(sg=whole(target)))
    request = SendWR(sg=whole(source))
    request.set_qp_type_xrc(sender.remote_srqn)
    sender.qp.post_send(request)
    assert completion(receiver, "qp_num") == receiver.recv_qp.qp_num == sender.remote_qpn
    assert bytes(target) == bytes(source)


@soft_only
@pytest.mark.rdma_qp_pair(extended_cq=True, wc_flags=e.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)
def test_extended_cq_has_the_fields_asked_for(rdma_qp_pair):
    sender, receiver = rdma_qp_pair
    receiver.post_recv(RecvWR())
    sender.post_send(SendWR())
    assert completion(receiver, "timestamp") > 0


@pytest.mark.rdma_qp_pair("uc", extended_cq=True)
class TestPrecedence:
    def test_marker_of_the_class(self, rdma_qp_pair):
        assert kinds(rdma_qp_pair) == (e.IBV_QPT_UC, CQEX)

    @pytest.mark.rdma_qp_pair("UD")
    def test_closer_marker(self, rdma_qp_pair):
        assert kinds(rdma_qp_pair) == (e.IBV_QPT_UD, CQEX)

    @pytest.mark.parametrize(
        ("rdma_qp_pair", "expected"),
        [(e.IBV_QPT_RC, (e.IBV_QPT_RC, CQEX)), ({"extended_cq": False}, (e.IBV_QPT_UC, CQ))],
        indirect=["rdma_qp_pair"],
    )
    def test_parameter(self, rdma_qp_pair, expected):
        assert kinds(rdma_qp_pair) == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"qp_type": "dc"}, "qp_type is 'dc', but must be 'rc', 'uc', 'ud' or 'xrc'"),
        ({"qp_type": e.IBV_QPT_RAW_PACKET}, "but must be 'rc'"),
        ({"wc_flags": e.IBV_WC_EX_WITH_CVLAN}, "wc_flags needs extended_cq=True"),
    ],
)
def test_bad_option_is_named(rdma_fabric, options, cause):
    with pytest.raises(ValueError, match=cause):
        rdma_fabric.qp_pair(**options)


@pytest.mark.skipif(ON_SYSTEM, reason="faults are the soft device's")
def test_refusal_of_the_device_reaches_the_test(rdma_fabric, rdma_faults):
    rdma_faults("verb:name=ibv_open_xrcd")
    with pytest.raises(PyverbsRDMAError, match="XRCD"):
        rdma_fabric.qp_pair("xrc")
