"""Closing in any order, dropping references, and subclassing."""

import gc
import itertools
import sys
import tracemalloc
import weakref

import pytest
from rdma import FULL_ACCESS, QKEY, completions, own_route, run_program

import pyverbs.enums as e
from pyverbs.addr import AH
from pyverbs.cq import CQ, CQEX, CompChannel, CqInitAttrEx
from pyverbs.device import Context
from pyverbs.mr import MR, MW
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsUserError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR


def build(device_name):
    made = {"ctx": Context(name=device_name)}
    ctx = made["ctx"]
    made |= {"pd": PD(ctx), "channel": CompChannel(ctx), "cqex": CQEX(ctx, CqInitAttrEx())}
    pd = made["pd"]
    made |= {"cq": CQ(ctx, 8, None, made["channel"]), "srq": SRQ(pd, SrqInitAttr(SrqAttr()))}
    made |= {"mr": MR(pd, 64, FULL_ACCESS), "mw": MW(pd, e.IBV_MW_TYPE_1), "ah": AH(pd, attr=own_route(ctx))}
    made["qp"] = QP(pd, QPInitAttr(e.IBV_QPT_UD, None, made["cq"], made["cqex"], made["srq"], QPCap()))
    return made


USES = {
    "ctx": [Context.query_device, PD, CompChannel, lambda ctx: ctx.num_comp_vectors, lambda ctx: ctx.context],
    "pd": [lambda pd: pd.handle, lambda pd: MR(pd, 8), PD.pd.fget],
    "channel": [CompChannel.fileno],
    "cq": [CQ.poll, CQ.req_notify, lambda cq: cq.cqe],
    "cqex": [CQEX.start_poll, CQEX.end_poll, lambda cq: cq.wr_id],
    "srq": [SRQ.query, lambda srq: srq.post_recv(RecvWR())],
    "mr": [
        memoryview,
        lambda mr: mr.lkey,
        lambda mr: mr.buf,
        lambda mr: mr.read(1, 0),
        lambda mr: mr.write(b"x"),
    ],
    "mw": [lambda mw: mw.rkey],
    "ah": [lambda ah: SendWR().set_wr_ud(ah, 1, 1)],
    "qp": [lambda qp: qp.qp_num, lambda qp: qp.query(e.IBV_QP_STATE)],
}
CLOSED_WITH = {
    "ctx": set(USES),
    "pd": {"srq", "mr", "mw", "ah", "qp"},
    "channel": {"cq", "qp"},
    "cq": {"qp"},
    "cqex": {"qp"},
    "srq": {"qp"},
}


@pytest.mark.parametrize("name", USES)
def test_close_reaches_exactly_the_dependents(device_name, name):
    made = build(device_name)
    made[name].close()
    made[name].close()
    for other, uses in USES.items():
        for use in uses:
            if other == name or other in CLOSED_WITH.get(name, ()):
                with pytest.raises(PyverbsUserError, match="is closed"):
                    use(made[other])
            else:
                use(made[other])
        assert type(made[other]).__name__ in repr(made[other])


def test_references_can_be_dropped_in_any_order(device_name):
    for order in itertools.permutations(["ctx", "pd", "cq", "srq"]):
        made = build(device_name)
        qp = made["qp"]
        for name in order:
            del made[name]
        made.clear()
        assert qp.query(e.IBV_QP_STATE)[0].qp_state == e.IBV_QPS_RESET


def test_close_cascades_through_an_object_that_was_dropped(ctx):
    mr = MR(PD(ctx), 8)
    ctx.close()
    with pytest.raises(PyverbsUserError, match="is closed"):
        mr.read(1, 0)


def test_parent_does_not_keep_its_children(pd):
    child = weakref.ref(MR(pd, 8))
    assert child() is None


def test_request_keeps_its_chain_and_copies_its_entries(pair):
    sender, receiver = pair
    receiver.post_recv()
    receiver.post_recv()
    entry = sender.sge(3)
    head = SendWR(wr_id=1, num_sge=1, sg=[entry], next_wr=sender.request(5, wr_id=2))
    entry.close()
    gc.collect()
    sender.qp.post_send(head)
    assert [done.wr_id for done in completions(sender.cq, 2)] == [1, 2]
    assert [done.byte_len for done in completions(receiver.cq, 2)] == [3, 5]


def post_by_request(side, ah):
    request = side.request()
    request.set_wr_ud(ah, side.peer_qp_num, QKEY)
    side.qp.post_send(request)


def post_by_batch(side, ah):
    side.qp.wr_start()
    side.qp.wr_flags = e.IBV_SEND_SIGNALED
    side.qp.wr_send()
    side.qp.wr_set_ud_addr(ah, side.peer_qp_num, QKEY)
    side.qp.wr_set_sge(side.sge(8))
    side.qp.wr_complete()


def post_by_rows(side, ah):
    side.qp.post_send_many(side.mr.buf, 8, side.mr.lkey, ah=ah, remote_qpn=side.peer_qp_num, remote_qkey=QKEY)


@pytest.mark.parametrize("post", [post_by_request, post_by_batch, post_by_rows])
def test_datagram_outlives_its_address_handle(make_pair, post):
    sender, receiver = make_pair(e.IBV_QPT_UD, operations=e.IBV_QP_EX_WITH_SEND)
    for _ in range(20):
        receiver.post_recv()
        post(sender, AH(sender.pd, attr=own_route(sender.ctx)))
    assert {done.status for done in completions(sender.cq, 20) + completions(receiver.cq, 20)} == {0}


def loop_back(side, request):
    request.next_wr = side.request(next_wr=side.request(next_wr=request))


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda side, request: request.close(), "SendWR is closed"),
        (lambda side, request: side.ah.close(), "AH is closed"),
        (lambda side, request: request.set_wr_rdma(1, 2), "destination"),
        (lambda side, request: setattr(request, "num_sge", 2), "num_sge"),
        (lambda side, request: setattr(request, "num_sge", -1), "num_sge"),
        (lambda side, request: setattr(request, "opcode", e.IBV_WR_TSO), "set_tso"),
        (lambda side, request: setattr(request, "opcode", e.IBV_WR_BIND_MW), "set_bind_wr"),
        (loop_back, "itself"),
    ],
)
def test_spoiled_request_is_refused(make_pair, spoil, reason):
    side = make_pair(e.IBV_QPT_UD)[0]
    second = side.request()
    first = side.request(next_wr=second)
    spoil(side, second)
    with pytest.raises(PyverbsUserError, match=reason):
        side.qp.post_send(first)


def test_requests_leak_nothing():
    entry = SGE(0, 8, 1)
    references = sys.getrefcount(entry)
    tracemalloc.start()
    for _ in range(2000):
        request = SendWR(sg=[entry] * 5)
        request.next_wr = request
        RecvWR(sg=[entry]).sg_list = request.sg_list
        QPAttr()
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 10_000
    assert sys.getrefcount(entry) == references


def test_subclasses_have_their_own_constructors_and_attributes(pd):
    class Message(MR):
        def __init__(self, pd, text):
            super().__init__(pd, len(text), FULL_ACCESS)
            self.write(text, len(text))
            self.text = text

    class Whole(SGE):
        def __init__(self, mr):
            super().__init__(mr.buf, mr.length, mr.lkey)
            self.mr = mr

    entry = Whole(Message(pd, "hello"))
    assert (entry.read(5, 0), entry.mr.text) == (b"hello", "hello")
    assert SendWR(sg=[entry]).sg_list[0].length == 5


def test_object_that_was_never_opened_is_closed(ctx, pd):
    with pytest.raises(PyverbsUserError, match="closed"):
        QP.__new__(QP).post_recv(RecvWR())
    with pytest.raises(PyverbsUserError, match="open already"):
        pd.__init__(ctx)


def test_exit_is_quiet_whatever_is_left(device_name):
    run_program(f"""
        import logging, threading
        from rdma import *
        side = Side({device_name!r})
        side.cycle, view = side, memoryview(side.mr)
        threading.Thread(target=side.channel.get_cq_event, args=(side.cq,), daemon=True).start()
        def wake_often():
            while True:
                with contextlib.suppress(TimeoutError):
                    side.ctx.get_async_event(timeout=0.0001)
        threading.Thread(target=wake_often, daemon=True).start()
        chain = None
        for _ in range(200_000):
            chain = RecvWR(next_wr=chain)
        del chain
        assert not logging.getLogger().handlers and logging.getLogger().level == logging.WARNING
    """)
