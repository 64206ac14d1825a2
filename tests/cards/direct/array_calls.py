"""Python's calls on the direct data path. test_direct.py runs them on the mlx5 card."""

import errno
import time

import numpy as np
import pytest

import pyverbs.enums as e
import pyverbs.providers.mlx5.mlx5_enums as dve
from pyverbs.addr import AH, AHAttr, GlobalRoute
from pyverbs.cq import CQ, WC_DTYPE
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.providers.mlx5.direct import DirectCQ, DirectSRQ
from pyverbs.providers.mlx5.mlx5dv import Mlx5DVDCInitAttr, Mlx5DVQPInitAttr, Mlx5QP
from pyverbs.pyverbs_error import PyverbsError, PyverbsRDMAError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr, QPInitAttrEx
from pyverbs.srq import SrqAttr, SrqInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

ROWS = np.arange(32)
DATA = bytes(range(256))
GID = 3


class Card:
    def __init__(self):
        self.context = Context(name="mlx5_0")
        self.pd = PD(self.context)
        self.cq = DirectCQ(self.context, 255)
        self.mr = MR(self.pd, 1024, e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE)
        self.mr.write(DATA, len(DATA))
        self.route = AHAttr(is_global=1, gr=GlobalRoute(dgid=self.context.query_gid(1, GID), sgid_index=GID))

    def bring_up(self, qp, state):
        attr = QPAttr()
        attr.ah_attr, attr.dest_qp_num, attr.qp_access_flags = (
            self.route,
            qp.qp_num,
            e.IBV_ACCESS_REMOTE_WRITE,
        )
        getattr(qp, f"to_{state}")(attr)
        return qp

    def loopback(self):
        return self.bring_up(
            QP(self.pd, QPInitAttr(e.IBV_QPT_RC, scq=self.cq, rcq=self.cq, cap=QPCap(32, 32))), "rts"
        )

    def completions(self, count):
        entries, done, deadline = np.empty(count, WC_DTYPE), 0, time.monotonic() + 20
        while done < count:
            done += self.cq.poll_into(entries[done:])
            assert time.monotonic() < deadline
        assert not entries["status"].any()
        return entries


@pytest.fixture
def card():
    card = Card()
    with card.context:
        yield card


def test_rows_arrive_on_rc_and_a_full_queue_names_its_row(card):
    qp, address, key = card.loopback(), card.mr.buf, card.mr.lkey
    with pytest.raises(PyverbsRDMAError, match="receive queue is full") as refusal:
        qp.post_recv_many(address + 512 + 8 * np.arange(33), 8, key, wr_id=np.arange(33))
    assert (refusal.value.error_code, refusal.value.position) == (errno.ENOMEM, 32)
    qp.post_send_many(address + 8 * ROWS, 8, key, wr_id=100 + ROWS)
    assert sorted(card.completions(64)["wr_id"]) == [*ROWS, *(100 + ROWS)]
    assert card.mr.read(256, 512) == DATA


def test_rows_reach_dc_targets(card):
    srq = DirectSRQ(card.pd, card.cq, SrqInitAttr(SrqAttr(max_wr=32)))

    def dc_qp(kind, key=0, **attributes):
        own = Mlx5DVQPInitAttr(dve.MLX5DV_QP_INIT_ATTR_MASK_DC, dc_init_attr=Mlx5DVDCInitAttr(kind, key))
        shape = QPInitAttrEx(
            e.IBV_QPT_DRIVER,
            scq=card.cq,
            rcq=card.cq,
            pd=card.pd,
            comp_mask=e.IBV_QP_INIT_ATTR_PD,
            **attributes,
        )
        return Mlx5QP(card.context, shape, own)

    targets = [
        card.bring_up(dc_qp(dve.MLX5DV_DCTYPE_DCT, key, srq=srq, cap=QPCap(0, 0, 0, 0)), "rtr")
        for key in (7, 8)
    ]
    initiator = card.bring_up(dc_qp(dve.MLX5DV_DCTYPE_DCI, cap=QPCap(32, 0, 1, 0)), "rts")
    numbers = np.array([target.qp_num for target in targets])[ROWS % 2]
    address, key = card.mr.buf, card.mr.lkey
    srq.post_recv_many(address + 512 + 8 * ROWS, 8, key, wr_id=ROWS)
    route = AH(card.pd, attr=card.route)
    initiator.post_send_many(address + 8 * ROWS, 8, key, ah=route, remote_qpn=numbers, dc_key=7 + ROWS % 2)
    done = card.completions(64)
    assert list(done[done["opcode"] == e.IBV_WC_RECV]["qp_num"]) == list(numbers)
    assert card.mr.read(256, 512) == DATA


def test_single_calls_use_it_too(card):
    qp = card.loopback()
    qp.post_recv(RecvWR(1, 1, [SGE(card.mr.buf + 512, 8, card.mr.lkey)]))
    qp.post_send(SendWR(2, num_sge=1, sg=[SGE(card.mr.buf, 8, card.mr.lkey)]))
    assert set(card.completions(2)["wr_id"]) == {1, 2}
    assert card.mr.read(8, 512) == DATA[:8]


def test_misuse_raises(card):
    qp = card.loopback()
    with pytest.raises(TypeError, match="DirectCQ"):
        DirectSRQ(card.pd, CQ(card.context, 8), SrqInitAttr())
    with pytest.raises(PyverbsRDMAError, match="events"):
        card.cq.req_notify()
    card.cq.close()
    with pytest.raises(PyverbsError, match="closed"):
        qp.post_send_many(card.mr.buf, 8, card.mr.lkey)
