"""pyverbs.providers.efa on the EFA card. test_efa_library.py runs it with two releases of libefa."""

import errno
import os
import time

import pytest

import pyverbs.enums as e
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.comp_cntr import CompCntrInitAttr
from pyverbs.cq import CQ, CqInitAttrEx
from pyverbs.pd import PD
from pyverbs.providers.efa import efa_enums as dv
from pyverbs.providers.efa import efadv as efa
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr, QPInitAttrEx
from pyverbs.wr import SGE, RecvWR, SendWR

IS_NEWEST = "LIBEFA_IS_NEWEST" in os.environ
QKEY = 0x1234
OPERATIONS = e.IBV_QP_EX_WITH_SEND | e.IBV_QP_EX_WITH_RDMA_READ


class Side:
    def __init__(self, fields=0, **own):
        self.context = efa.EfaContext("efa_0")
        self.pd = PD(self.context)
        attr = CqInitAttrEx(wc_flags=e.IBV_WC_STANDARD_FLAGS)
        self.cq = efa.EfaCQ(self.context, attr, efa.EfaDVCQInitAttr(fields))
        self.mr = efa.EfaMR(self.pd, 64, e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_READ)
        self.sge = SGE(self.mr.buf, 4, self.mr.lkey)
        extra = efa.EfaQPInitAttr()
        for name, value in own.items():
            setattr(extra, name, value)
        self.qp = ready(efa.SRDQPEx(self.context, self.qp_attr(), extra))

    def qp_attr(self, **changes):
        mask = e.IBV_QP_INIT_ATTR_PD | e.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
        usual = {"qp_type": e.IBV_QPT_DRIVER, "scq": self.cq, "rcq": self.cq, "pd": self.pd, "sq_sig_all": 1}
        return QPInitAttrEx(cap=QPCap(), comp_mask=mask, send_ops_flags=OPERATIONS, **usual | changes)

    def route(self):
        towards = GlobalRoute(dgid=self.context.query_gid(1, 0))
        return efa.EfaAH(self.pd, attr=AHAttr(is_global=1, gr=towards))

    def complete(self):
        deadline = time.monotonic() + 20
        while self.cq.start_poll() != 0:
            assert time.monotonic() < deadline
        self.cq.check()
        self.cq.end_poll()


def ready(qp):
    attr = QPAttr()
    attr.qkey = QKEY
    qp.to_rts(attr)
    return qp


def refusal(call, *arguments, **keywords):
    with pytest.raises(PyverbsRDMAError) as caught:
        call(*arguments, **keywords)
    return caught.value.error_code, str(caught.value)


def test_an_entry_names_its_sender_until_there_is_a_route_to_it():
    sender, receiver = Side(), Side(dv.EFADV_WC_EX_WITH_SGID)
    sender.mr.write("ping", 4)
    route, sources = sender.route(), []
    for _ in range(2):
        receiver.qp.post_recv(RecvWR(num_sge=1, sg=[receiver.sge]))
        sender.qp.post_send_many(
            sender.mr.buf, 4, sender.mr.lkey, ah=route, remote_qpn=receiver.qp.qp_num, remote_qkey=QKEY
        )
        sender.complete()
        receiver.complete()
        sources.append(receiver.cq.read_sgid())
        back = receiver.route()  # noqa: F841 - it need only exist
    assert receiver.mr.read(4, 0) == b"ping"
    assert sources[0].gid == sender.context.query_gid(1, 0).gid
    assert sources[1] is None


def test_a_plain_srd_qp_sends_and_needs_an_address():
    receiver = Side()
    cq = CQ(receiver.context, 8)
    qp = ready(efa.SRDQP(receiver.pd, QPInitAttr(e.IBV_QPT_DRIVER, scq=cq, rcq=cq, cap=QPCap())))
    request = SendWR(num_sge=1, sg=[receiver.sge])
    request.set_wr_rdma(1, 8)  # its address lies where a route would
    for post in qp.post_send, qp.try_post_send:
        with pytest.raises(PyverbsUserError, match="set_wr_ud"):
            post(request)
    with pytest.raises(PyverbsUserError, match="pass ah"):
        qp.post_send_many(0, 0, 0)
    request.set_wr_ud(receiver.route(), receiver.qp.qp_num, QKEY)
    receiver.qp.post_recv(RecvWR(wr_id=8, num_sge=1, sg=[receiver.sge]))
    qp.post_send(request)
    receiver.complete()
    request.opcode = e.IBV_WR_RDMA_READ
    assert "need a batch" in refusal(qp.post_send, request)[1]


def test_a_batch_reads():
    reader, owner = Side(), Side()
    owner.mr.write("mine", 4)
    back = owner.route()  # noqa: F841 - the owner answers only those that it knows
    qp = reader.qp
    qp.wr_start()
    qp.wr_rdma_read(owner.mr.rkey, owner.mr.buf)
    qp.wr_set_sge(reader.sge)
    qp.wr_set_ud_addr(reader.route(), owner.qp.qp_num, QKEY)
    qp.wr_complete()
    reader.complete()
    assert reader.mr.read(4, 0) == b"mine"


def test_a_qp_without_receive_sges_gets_one_since_libefa_would_divide_by_zero():
    side = Side()
    attr = QPInitAttr(e.IBV_QPT_UD, scq=side.cq, rcq=side.cq, cap=QPCap(max_recv_sge=0))
    QP(side.pd, attr)
    assert attr.cap.max_recv_sge == 1


def test_queries_print():
    side = Side()
    attr = side.context.query_efa_device()
    assert attr.max_sq_sge == side.context.query_device().max_sge
    assert "RDMA Read, RNR Retry, CQ entries with source GID" in str(attr)
    assert "ahn" in str(side.route().query_efa_ah())
    assert efa.dev_cap_to_str(0) == "None (0)"
    assert efa.dev_cap_to_str(0x301) == "RDMA Read, ??(300) (301)"


def test_what_came_after_release_44():
    side, sends, receives = Side(), efa.EfaDVSQDepthAttr(), efa.EfaDVRQDepthAttr()
    receives.max_recv_sge = 1
    counts = efa.EfaCompCntrInitAttr(side.mr.buf, side.mr.buf + 8)
    code, why = refusal(efa.EfaCompCntr, side.context, CompCntrInitAttr(), counts)
    assert code == (errno.EPROTONOSUPPORT if IS_NEWEST else errno.EOPNOTSUPP)
    assert ("completion_counters" if IS_NEWEST else "newer rdma-core") in why
    if not IS_NEWEST:
        for call in side.mr.query, lambda: sends.max_depth(side.context), lambda: Side(sl=1):
            code, why = refusal(call)
            assert code == errno.EOPNOTSUPP and "newer rdma-core" in why
        return
    limits = side.context.query_efa_device()
    assert sends.max_depth(side.context) == limits.max_sq_wr
    assert receives.max_depth(side.context) == limits.max_rq_wr
    assert refusal(side.mr.query)[0] == errno.EPROTONOSUPPORT
    hinted = Side(wr_flags=dv.EFADV_WR_EX_WITH_PROCESSING_HINTS).qp
    hinted.wr_start()
    assert "no request" in refusal(hinted.wr_set_processing_hints, 1)[1]
    hinted.wr_send()
    hinted.wr_set_processing_hints(dv.EFADV_WR_PROCESSING_HINT_BURST_PPS_SENSITIVE)
    hinted.wr_abort()


def test_bad_input():
    side = Side()
    context, own = side.context, efa.EfaQPInitAttr()
    assert "IBV_QPT_DRIVER" in refusal(efa.SRDQPEx, context, side.qp_attr(qp_type=e.IBV_QPT_UD), own)[1]
    assert "a send CQ" in refusal(efa.SRDQPEx, context, side.qp_attr(scq=None), own)[1]
    assert "another context" in refusal(efa.SRDQPEx, efa.EfaContext("efa_0"), side.qp_attr(), own)[1]
    assert "driver_qp_type" in refusal(Side, driver_qp_type=1)[1]
    assert "unsolicited_writes" in refusal(Side, dv.EFADV_WC_EX_WITH_IS_UNSOLICITED)[1]
    for read in side.cq.read_sgid, side.cq.is_unsolicited:
        assert "not created with that field" in refusal(read)[1]
    for call in (
        lambda: efa.SRDQPEx(context, side.qp_attr(), None),
        lambda: efa.SRDQPEx(side.pd, side.qp_attr(), own),
        lambda: efa.SRDQP(context, side.qp_attr()),
        lambda: efa.SRDQP(side.pd, side.qp_attr()),
        lambda: efa.EfaCQ(context, None, None),
        lambda: efa.EfaCQ(context, CqInitAttrEx(), 1),
        lambda: efa.EfaCompCntrInitAttr("here"),
    ):
        with pytest.raises(TypeError):
            call()
    for call in lambda: Side(sl=256), lambda: Side(flags=1 << 16), lambda: Side(-1):
        with pytest.raises(OverflowError):
            call()
    with pytest.raises(PyverbsUserError, match="multiple of 8"):
        efa.EfaCompCntrInitAttr(side.mr.buf + 1)

    route = side.route()
    context.close()
    for call in (
        context.query_efa_device,
        route.query_efa_ah,
        side.mr.query,
        side.cq.read_sgid,
        lambda: side.qp.wr_set_processing_hints(0),
        lambda: efa.SRDQPEx(context, side.qp_attr(), own),
    ):
        with pytest.raises(PyverbsUserError, match="is closed"):
            call()
