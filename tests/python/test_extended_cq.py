"""Extended CQs over UD, RC and XRC, with the reference exchange."""

import errno
import os

import pytest
from cm_peers import join, listening
from rdma import GRH_SIZE, connection_attr, current_entry, skip_if_unsupported, until

import pyverbs.enums as e
from pyverbs.cmid import CMID, AddrInfo
from pyverbs.cq import CQEX, CqInitAttrEx, PollCqAttr
from pyverbs.pyverbs_error import PyverbsError
from pyverbs.qp import QP, QPCap, QPInitAttr, QPInitAttrEx
from pyverbs.srq import SRQ, SrqInitAttrEx
from pyverbs.wr import RecvWR, SendWR
from pyverbs.xrcd import XRCD, XRCDInitAttr

SIZE = 1024


@pytest.mark.parametrize("qp_type", [e.IBV_QPT_UD, e.IBV_QPT_RC])
def test_reference_exchange(make_pair, qp_type):
    client, server = make_pair(qp_type, extended_cq=True)
    offset = GRH_SIZE if qp_type == e.IBV_QPT_UD else 0
    for round_trip in range(100):
        for sender, receiver, letter in (client, server, b"c"), (server, client, b"s"):
            receiver.post_recv(round_trip)
            sender.send(letter * SIZE)
            with current_entry(sender.cq) as entry:
                assert entry.read_opcode() == e.IBV_WC_SEND
            with current_entry(receiver.cq) as entry:
                assert (entry.wr_id, entry.read_opcode()) == (round_trip, e.IBV_WC_RECV)
                assert (entry.read_byte_len(), entry.read_qp_num()) == (offset + SIZE, receiver.qp.qp_num)
            assert receiver.mr.read(SIZE, offset) == letter * SIZE


def add_xrc(side, path):
    """Give a side a domain on a file, an SRQ, and two pairs of send and receive QPs."""
    with open(path, "w") as file, skip_if_unsupported():
        mask = e.IBV_XRCD_INIT_ATTR_FD | e.IBV_XRCD_INIT_ATTR_OFLAGS
        side.xrcd = XRCD(side.ctx, XRCDInitAttr(mask, os.O_CREAT, file.fileno()))
    attr = SrqInitAttrEx()
    attr.srq_type, attr.pd, attr.xrcd, attr.cq = e.IBV_SRQT_XRC, side.pd, side.xrcd, side.cq
    attr.comp_mask = e.IBV_SRQ_INIT_ATTR_TYPE | e.IBV_SRQ_INIT_ATTR_PD
    attr.comp_mask |= e.IBV_SRQ_INIT_ATTR_XRCD | e.IBV_SRQ_INIT_ATTR_CQ
    side.srq = SRQ(side.ctx, attr)
    receiving = QPInitAttrEx(e.IBV_QPT_XRC_RECV, comp_mask=e.IBV_QP_INIT_ATTR_XRCD, xrcd=side.xrcd)
    sending = QPInitAttrEx(
        e.IBV_QPT_XRC_SEND, scq=side.cq, cap=QPCap(8, 0, 1, 0), comp_mask=e.IBV_QP_INIT_ATTR_PD, pd=side.pd
    )
    side.receivers = [QP(side.ctx, receiving) for _ in range(2)]
    side.senders = [QP(side.ctx, sending) for _ in range(2)]
    return side


def test_reference_exchange_over_xrc(make_side, tmp_path):
    client, server = (add_xrc(make_side(extended_cq=True), tmp_path / name) for name in "cs")
    for near, far in (client, server), (server, client):
        for sender, receiver in zip(near.senders, far.receivers, strict=True):
            sender.to_rts(connection_attr(near.ctx, receiver.qp_num))
            receiver.to_rts(connection_attr(far.ctx, sender.qp_num))
    for index in [0, 1] * 1000:
        for near, far, letter in (client, server, b"c"), (server, client, b"s"):
            far.srq.post_recv(RecvWR(sg=[far.sge()]))
            near.mr.write(letter * SIZE)
            request = SendWR(sg=[near.sge(SIZE)])
            request.set_qp_type_xrc(far.srq.get_srq_num())
            near.senders[index].post_send(request)
            with current_entry(near.cq), current_entry(far.cq) as entry:
                assert entry.read_byte_len() == SIZE
            assert far.mr.read(SIZE, 0) == letter * SIZE


def test_an_xrc_receive_qp_can_be_opened_again(make_side, tmp_path):
    side = add_xrc(make_side(extended_cq=True), tmp_path / "domain")
    assert QP.open(side.xrcd, side.receivers[0].qp_num).qp_num == side.receivers[0].qp_num


@pytest.mark.rdma_strict_off("buffer-changed")
def test_poll_next_may_follow_enoent(make_pair):
    sender, receiver = make_pair(extended_cq=True)
    receiver.post_recv(1)
    receiver.post_recv(2)
    sender.send(b"x")
    with current_entry(receiver.cq) as cq:
        assert [cq.poll_next(), cq.poll_next()] == [errno.ENOENT] * 2
        sender.send(b"yz")
        until(lambda: cq.poll_next() == 0)
        assert (cq.wr_id, cq.read_byte_len()) == (2, 2)
        assert cq.poll_next() == errno.ENOENT
    # rxe's provider invents completions if it is told to end such a batch.
    assert receiver.cq.start_poll(PollCqAttr()) == errno.ENOENT


def test_calls_outside_a_batch(ctx):
    cq = CQEX(ctx, CqInitAttrEx(wc_flags=e.IBV_WC_STANDARD_FLAGS))
    cq.end_poll()
    assert cq.start_poll(PollCqAttr()) == errno.ENOENT
    cq.end_poll()
    for name in ["poll_next", *(name for name in dir(CQEX) if name.startswith("read_"))]:
        with pytest.raises(PyverbsError):
            getattr(cq, name)()


def test_second_start_raises_and_close_ends_the_batch(make_pair):
    sender, receiver = make_pair(extended_cq=True)
    receiver.post_recv()
    sender.send(b"x")
    until(lambda: receiver.cq.start_poll() == 0)
    with pytest.raises(PyverbsError, match="end_poll"):
        receiver.cq.start_poll()
    receiver.cq.close()
    with pytest.raises(PyverbsError, match="closed"):
        receiver.cq.read_opcode()


@pytest.mark.rdma_strict_off("loopback-listener")
def test_a_cmid_does_not_poll_within_a_batch(own_ip):
    with (
        listening(own_ip) as listener,
        CMID(AddrInfo(dst=own_ip, dst_service=listener.local_address[1])) as client,
    ):
        cq = CQEX(client.context)
        client.create_qp(QPInitAttr(scq=cq, rcq=cq, cap=QPCap(8, 8)))
        with join(client, listener) as server:
            server.post_recv(server.reg_msgs(8))
            client.post_send(client.reg_msgs(8))
            with current_entry(cq):
                for wait in client.get_send_comp, client.get_recv_comp:
                    with pytest.raises(PyverbsError, match="batch is open"):
                        wait(timeout=1)
