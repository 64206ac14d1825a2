"""A poll after an MR has been closed, into which libmlx5 could copy a small message. It needs the card."""

import pytest
from mlx5_rig import ACCESS, Rig, until

import pyverbs.enums as e
from pyverbs.cq import CQ
from pyverbs.mr import MR
from pyverbs.providers.mlx5.direct import DirectCQ
from pyverbs.providers.mlx5.mlx5dv import Mlx5DVQPInitAttr, Mlx5QP
from pyverbs.qp import QP, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR


def plain_qp(rig, cq):
    return QP(rig.pd, QPInitAttr(e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(8, 8)))


def mlx5_qp(rig, cq):
    shape = rig.init_attr(e.IBV_QPT_RC, 0, scq=cq, rcq=cq, cap=QPCap(8, 8))
    return Mlx5QP(rig.ctx, shape, Mlx5DVQPInitAttr())


@pytest.mark.parametrize(("make_qp", "make_cq"), [(plain_qp, CQ), (mlx5_qp, CQ), (plain_qp, DirectCQ)])
def test_a_small_receive_completes_after_its_mr_has_gone(make_qp, make_cq):
    rig = Rig()
    with rig.ctx:
        cq = make_cq(rig.ctx, 63)
        qp, peer = make_qp(rig, cq), plain_qp(rig, rig.cq)
        qp.to_rts(rig.qp_attr(peer.qp_num))
        peer.to_rts(rig.qp_attr(qp.qp_num))
        target = MR(rig.pd, 1 << 20, ACCESS)
        rig.mr.write(b"8 bytes.")

        qp.post_recv(RecvWR(1, 1, [SGE(target.buf, 8, target.lkey)]))
        peer.post_send(SendWR(num_sge=1, sg=[rig.sge(0, 8)], send_flags=e.IBV_SEND_SIGNALED))
        assert rig.status() == e.IBV_WC_SUCCESS
        early = target.read(8, 0)
        target.close()

        [done] = until(lambda: cq.poll()[1])
        assert (done.wr_id, done.status, done.byte_len) == (1, e.IBV_WC_SUCCESS, 8)
        assert early == b"8 bytes."  # the card wrote them, and left nothing for the poll to copy
