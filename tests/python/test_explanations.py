"""Each common failure says what is wrong, on every driver."""

import errno
import mmap
import pickle
import re

import pytest
from cm_peers import endpoint, listening
from rdma import (
    FULL_ACCESS,
    completions,
    connection_attr,
    current_entry,
    ipv4_gid,
    on_soft_engine,
    run_program,
    until,
)

import pyverbs.enums as e
from pyverbs import mem_alloc
from pyverbs.addr import AH, AHAttr, GlobalRoute
from pyverbs.cmid import ConnParam
from pyverbs.cq import CQ, CQEX, WC, CqInitAttrEx
from pyverbs.mr import MR
from pyverbs.pyverbs_error import PyverbsCompletionError, PyverbsError, PyverbsRDMAError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

TOO_MANY = 2**24


def connect_with(side, **changes):
    attr = connection_attr(side.ctx, side.qp.qp_num)
    for name, value in changes.items():
        setattr(attr, name, value)
    side.qp.to_rts(attr)


def route_from(side, index):
    return AHAttr(is_global=1, gr=GlobalRoute(side.ctx.pick_gid().gid_str(), sgid_index=index))


def create_qp(side, **capacity):
    QP(side.pd, QPInitAttr(scq=side.cq, rcq=side.cq, cap=QPCap(**capacity)))


def register_unmapped(side):
    address = mem_alloc.mmap(length=3 * mmap.PAGESIZE)
    mem_alloc.munmap(address + mmap.PAGESIZE, mmap.PAGESIZE)
    MR(side.pd, 3 * mmap.PAGESIZE, FULL_ACCESS, address)


def register_read_only(side):
    MR(side.pd, 64, FULL_ACCESS, mem_alloc.mmap(prot=mem_alloc.PROT_READ_))


def post_after_a_good_one(side, request):
    side.connect(side)
    side.qp.post_send(side.request(next_wr=request))


def overfill(side, post):
    side.connect(side)
    for _ in range(10_000):
        post()


INIT_MASK = e.IBV_QP_STATE | e.IBV_QP_PKEY_INDEX | e.IBV_QP_PORT | e.IBV_QP_ACCESS_FLAGS
REFUSALS = {
    "no such transition": (lambda s: s.qp.modify(QPAttr(e.IBV_QPS_RTS), e.IBV_QP_STATE), "RESET.*RTS"),
    "missing attribute": (
        lambda s: s.qp.modify(QPAttr(e.IBV_QPS_INIT), INIT_MASK & ~e.IBV_QP_PORT),
        "RESET to INIT.*needs IBV_QP_PORT",
    ),
    "forbidden attribute": (
        lambda s: s.qp.modify(QPAttr(e.IBV_QPS_INIT), INIT_MASK | e.IBV_QP_SQ_PSN),
        "RESET to INIT.*IBV_QP_SQ_PSN",
    ),
    "attribute out of range": (
        lambda s: connect_with(s, max_rd_atomic=255),
        "RTR to RTS.*max_rd_atomic.*255",
    ),
    "no such port": (lambda s: connect_with(s, port_num=9), "no port 9"),
    "no global route": (lambda s: connect_with(s, ah_attr=AHAttr()), "INIT to RTR.*RoCE.*global"),
    "no global route for an AH": (lambda s: AH(s.pd, AHAttr()), "RoCE.*global"),
    "empty GID slot": (lambda s: connect_with(s, ah_attr=route_from(s, 60)), "slot 60.*empty.*filled.*: 0"),
    "empty GID slot for an AH": (lambda s: AH(s.pd, route_from(s, 60)), "slot 60.*empty.*filled.*: 0"),
    "send queue": (lambda s: create_qp(s, max_send_wr=TOO_MANY), r"max_send_wr is 16777216.*max_qp_wr.* \d+"),
    "receive SGEs": (lambda s: create_qp(s, max_recv_sge=999), r"max_recv_sge is 999.*max_sge.* \d+"),
    "inline room": (lambda s: create_qp(s, max_inline_data=99999), r"max_inline_data is 99999.* \d+"),
    "CQ": (lambda s: CQ(s.ctx, TOO_MANY), r"16777216.*max_cqe.* \d+"),
    "extended CQ": (lambda s: CQEX(s.ctx, CqInitAttrEx(TOO_MANY)), r"16777216.*max_cqe.* \d+"),
    "resized CQ": (lambda s: s.cq.resize(TOO_MANY), r"16777216.*max_cqe.* \d+"),
    "vector": (lambda s: CQ(s.ctx, 8, None, None, 9999), "vector is 9999"),
    "SRQ": (lambda s: SRQ(s.pd, SrqInitAttr(SrqAttr(TOO_MANY))), r"max_wr is 16777216.*max_srq_wr.* \d+"),
    "access flag": (lambda s: MR(s.pd, 64, e.IBV_ACCESS_REMOTE_WRITE), "64 bytes.*LOCAL_WRITE"),
    "unmapped": (register_unmapped, "not mapped"),
    "read-only": (register_read_only, "read-only"),
    "send too early": (lambda s: s.send(b"x"), "in RESET.*need RTS"),
    "too many SGEs": (
        lambda s: post_after_a_good_one(s, SendWR(7, sg=[s.sge(1)] * 99)),
        r"request 1 of the list \(id 7\).*99 SGEs.*max_send_sge",
    ),
    "too long for inline": (
        lambda s: post_after_a_good_one(s, s.request(4096, send_flags=e.IBV_SEND_INLINE)),
        "request 1 of the list.*4096 bytes.*max_inline_data",
    ),
    "full send queue": (lambda s: overfill(s, lambda: s.send(b"x")), "send queue is full"),
    "full receive queue": (lambda s: overfill(s, s.post_recv), "receive queue is full"),
}


@pytest.mark.parametrize(("call", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_names_its_cause(make_side, call, cause):
    with pytest.raises(PyverbsRDMAError, match=cause):
        call(make_side())


def test_the_memlock_limit_is_named(device_name):
    if on_soft_engine():
        pytest.skip("the soft device pins no memory")
    message = run_program(f"""
        import os, resource
        from rdma import *
        side = Side({device_name!r})
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))
        if os.geteuid() == 0:
            os.setuid(65534)
        try:
            MR(side.pd, 1 << 20)
        except PyverbsRDMAError as error:
            print(error)
    """)
    assert re.search("1048576 bytes.*memlock limit of 65536.*ulimit -l", message)


@pytest.mark.rdma_strict_off("loopback-listener")
def test_too_much_private_data_names_the_limit(own_ip):
    with listening(own_ip) as listener, endpoint(*listener.local_address) as client:
        terms = ConnParam()
        terms.set_private_data(bytes(57))
        with pytest.raises(PyverbsError, match=r"57.*56"):
            client.connect(terms)


def to_nobody(sender, receiver):
    receiver.qp.close()
    return sender.request(wr_id=7)


def with_wrong_rkey(sender, receiver):
    request = sender.request(wr_id=7, opcode=e.IBV_WR_RDMA_WRITE)
    request.set_wr_rdma(receiver.mr.rkey + 1, receiver.mr.buf)
    return request


def read_into_read_only(sender, receiver):
    sender.target = MR(sender.pd, 8)
    request = SendWR(7, e.IBV_WR_RDMA_READ, sg=[SGE(sender.target.buf, 8, sender.target.lkey)])
    request.set_wr_rdma(receiver.mr.rkey, receiver.mr.buf)
    return request


@pytest.mark.parametrize("extended", [False, True], ids=["CQ", "CQEX"])
@pytest.mark.parametrize(
    ("request_for", "status", "words"),
    [
        (to_nobody, 12, "retries exceeded: the peer did not answer"),
        (lambda sender, _: sender.request(wr_id=7), 13, "retries exceeded: the peer had no receive"),
        (with_wrong_rkey, 10, "remote access error: the rkey is wrong"),
        (read_into_read_only, 4, "local protection error: .*lacks local write"),
    ],
)
def test_a_failed_completion_names_its_status_causes_and_peer(
    make_side, extended, request_for, status, words
):
    sender, receiver = make_side(extended_cq=extended), make_side()
    connect_with(sender, dest_qp_num=receiver.qp.qp_num, retry_cnt=1, rnr_retry=0, timeout=15)
    receiver.connect(sender)
    peer = f"to QP {receiver.qp.qp_num} at .*{ipv4_gid(sender.ctx)[1]}"
    sender.qp.post_send(request_for(sender, receiver))
    if extended:
        until(lambda: sender.cq.start_poll() == 0)
    done = sender.cq if extended else completions(sender.cq, 1)[0]
    with pytest.raises(
        PyverbsCompletionError, match=f"request 7 .*{peer}.*status {status}, .*{words}"
    ) as caught:
        done.check()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.wc.wr_id, error.wc.status, error.error_code) == (7, status, -1)
    assert str(error) in str(error.wc)


def test_a_success_passes_the_check(make_pair):
    sender, receiver = make_pair(extended_cq=True)
    receiver.post_recv()
    sender.send(b"x")
    with current_entry(sender.cq) as entry:
        entry.check()
    assert WC(wr_id=3).check().wr_id == 3


def test_the_picked_gid_carries_traffic(make_side):
    side = make_side()
    entry = side.ctx.pick_gid()
    assert (entry.gid_index, entry.gid_type) == (ipv4_gid(side.ctx)[0], e.IBV_GID_TYPE_ROCE_V2)
    connect_with(side, ah_attr=route_from(side, entry.gid_index))
    side.qp.post_recv(RecvWR())
    side.qp.post_send(SendWR())
    assert [done.status for done in completions(side.cq, 2)] == [0, 0]


def test_the_picked_gid_is_of_the_peers_kind(ctx):
    assert ctx.pick_gid(peer="fe80::1").gid_str().startswith("fe80")
    assert ctx.pick_gid(1, ctx.query_gid(1, 0)).gid_str() == ctx.query_gid(1, 0).gid
    with pytest.raises(PyverbsRDMAError, match="no port 9") as caught:
        ctx.pick_gid(9)
    assert caught.value.error_code == errno.ENODATA
