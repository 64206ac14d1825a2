"""Posts that report a full queue, and events that name their objects."""

import pytest
from rdma import PATIENCE, connection_attr, succeeded

import pyverbs.enums as e
from pyverbs.device import AsyncEvent
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.wr import RecvWR, SendWR


def test_a_full_queue_is_a_count_and_no_error(pair):
    client, server = pair
    capacity = client.qp.query(e.IBV_QP_CAP)[1].cap
    assert (
        sum(client.qp.try_post_send(client.request()) for _ in range(capacity.max_send_wr + 2))
        == capacity.max_send_wr
    )
    assert server.qp.try_post_recv(RecvWR(1, 1, [server.sge()])) == 1
    succeeded(client.cq)
    chain = client.request()
    chain.next_wr = client.request()
    assert client.qp.try_post_send(chain) == 1

    sges = [server.sge(1)] * (capacity.max_send_sge + 30)
    with pytest.raises(PyverbsRDMAError, match="max_send_sge"):
        server.qp.try_post_send(SendWR(num_sge=len(sges), sg=sges))


def test_a_full_srq(pd):
    srq = SRQ(pd, SrqInitAttr(SrqAttr(max_wr=7)))
    assert [srq.try_post_recv(RecvWR()) for _ in range(9)] == [1] * 7 + [0] * 2


def next_event(ctx, kind):
    while (event := ctx.get_async_event(timeout=PATIENCE)).event_type != kind:
        pass
    return event


def test_an_event_names_its_qp_or_its_srq(ctx, pd, cq):
    srq = SRQ(pd, SrqInitAttr(SrqAttr(max_wr=7)))
    other, qp = (QP(pd, QPInitAttr(e.IBV_QPT_RC, scq=cq, rcq=cq, srq=srq, cap=QPCap())) for _ in range(2))
    qp.to_rts(connection_attr(ctx, qp.qp_num))
    for _ in range(2):
        srq.post_recv(RecvWR())
    srq.modify(SrqAttr(srq_limit=2), e.IBV_SRQ_LIMIT)
    qp.post_send(SendWR())
    event = next_event(ctx, e.IBV_EVENT_SRQ_LIMIT_REACHED)
    assert (event.element, event.qp_num, event.port_num) == (srq, None, None)

    qp.modify(QPAttr(qp_state=e.IBV_QPS_ERR), e.IBV_QP_STATE)
    event = next_event(ctx, e.IBV_EVENT_QP_LAST_WQE_REACHED)
    assert event.element is qp and event.qp_num == qp.qp_num != other.qp_num
    assert AsyncEvent(e.IBV_EVENT_QP_FATAL).element is None
