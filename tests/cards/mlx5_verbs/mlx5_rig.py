"""Objects of the mlx5 card, for the cases beside this file."""

import time

import pyverbs.enums as e
from pyverbs.addr import AH, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.providers.mlx5.mlx5dv import (
    Mlx5Context,
    Mlx5DevxObj,
    Mlx5DVContextAttr,
    Mlx5DVDCInitAttr,
    Mlx5DVQPInitAttr,
    Mlx5QP,
    Mlx5UAR,
    Mlx5UMEM,
)
from pyverbs.providers.mlx5.mlx5dv_objects import Mlx5DvObj
from pyverbs.qp import QPAttr, QPCap, QPInitAttrEx
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.wr import SGE

ACCESS = e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_READ
GID_INDEX, DC_KEY, PATIENCE = 3, 0x1122334455667788, 20
ALL_REQUESTS = sum(dv.mlx5dv_qp_create_send_ops_flags)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
    return result


def command(opcode, *fields, size=0x110):
    """Each field is its offset and its width in bits, and then its value."""
    bits = sum(value << 8 * size - offset - width for offset, width, value in [(0, 16, opcode), *fields])
    return bits.to_bytes(size, "big")


def number_of(created):
    return int.from_bytes(created.out_view[9:12], "big")


class Rig:
    # The places in the umem of DevX queues. The CQ's ring is at its start.
    SEND_RING, CQ_RECORD, QP_RECORD = 0x1000, 0x2000, 0x2040

    def __init__(self):
        self.ctx = Mlx5Context(Mlx5DVContextAttr(dv.MLX5DV_CONTEXT_FLAGS_DEVX), "mlx5_0")
        self.pd, self.cq = PD(self.ctx), CQ(self.ctx, 64)
        self.mr = MR(self.pd, 4096, ACCESS)
        self.gid = self.ctx.query_gid(1, GID_INDEX)
        self.route = AHAttr(is_global=1, gr=GlobalRoute(dgid=self.gid, sgid_index=GID_INDEX), port_num=1)
        self.ah = AH(self.pd, attr=self.route)

    def sge(self, offset, length):
        return SGE(self.mr.buf + offset, length, self.mr.lkey)

    def status(self):
        return until(lambda: self.cq.poll()[1])[0].status

    def init_attr(self, qp_type, operations, **options):
        mask = e.IBV_QP_INIT_ATTR_PD | (e.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS if operations else 0)
        common = {"scq": self.cq, "rcq": self.cq, "pd": self.pd, "cap": QPCap(max_send_wr=8), "sq_sig_all": 0}
        return QPInitAttrEx(qp_type=qp_type, comp_mask=mask, send_ops_flags=operations, **common | options)

    def qp_attr(self, peer=0):
        attr = QPAttr()
        attr.ah_attr, attr.dest_qp_num, attr.qp_access_flags, attr.path_mtu = self.route, peer, ACCESS, 3
        return attr

    def looped(self, requests=ALL_REQUESTS):
        """An RC QP that is connected to itself."""
        extras = Mlx5DVQPInitAttr(dv.MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS, send_ops_flags=requests)
        qp = Mlx5QP(self.ctx, self.init_attr(e.IBV_QPT_RC, e.IBV_QP_EX_WITH_RDMA_WRITE), extras)
        qp.to_rts(self.qp_attr(qp.qp_num))
        return qp

    def dc_pair(self):
        mask, srq = dv.MLX5DV_QP_INIT_ATTR_MASK_DC, SRQ(self.pd, SrqInitAttr(SrqAttr()))
        as_target = Mlx5DVQPInitAttr(mask, dc_init_attr=Mlx5DVDCInitAttr(dv.MLX5DV_DCTYPE_DCT, DC_KEY))
        target = Mlx5QP(self.ctx, self.init_attr(e.IBV_QPT_DRIVER, 0, srq=srq), as_target)
        target.to_rtr(self.qp_attr())
        writes = self.init_attr(e.IBV_QPT_DRIVER, e.IBV_QP_EX_WITH_RDMA_WRITE)
        initiator = Mlx5QP(self.ctx, writes, Mlx5DVQPInitAttr(mask, dc_init_attr=Mlx5DVDCInitAttr()))
        initiator.to_rts(self.qp_attr())
        return initiator, target

    def devx_cq(self):
        """It has 4 entries."""
        self.umem, self.uar = Mlx5UMEM(self.ctx, 0x3000, access=e.IBV_ACCESS_LOCAL_WRITE), Mlx5UAR(self.ctx)
        umem, queue = self.umem.umem_id, self.ctx.devx_query_eqn(0)
        fields = (0xA0, 32, umem), (0xE3, 5, 2), (0xE8, 24, self.uar.page_id), (0x138, 8, queue)
        return Mlx5DevxObj(
            self.ctx, command(0x400, *fields, (0x240, 64, self.CQ_RECORD), (0x2C0, 32, umem)), 16
        )

    def devx_qp(self, cq):
        """An RC QP without receives that is connected to itself."""
        umem, pdn = self.umem.umem_id, Mlx5DvObj(dv.MLX5DV_OBJ_PD, pd=self.pd).dvpd.pdn
        queues = (0x111, 4, 4), (0x4A8, 24, number_of(cq)), (0x5A8, 24, number_of(cq)), (0x625, 3, 3)
        places = (
            (0x5C0, 64, self.QP_RECORD),
            (0x7E0, 32, umem),
            (0x800, 64, self.SEND_RING),
            (0x840, 32, umem),
        )
        owners = (0xD3, 2, 3), (0xE8, 24, pdn), (0x128, 24, self.uar.page_id)
        qp = Mlx5DevxObj(self.ctx, command(0x500, *queues, *places, *owners), 16)
        named, port, gid = (0x48, 24, number_of(qp)), (0x2A8, 8, 1), int(self.gid.gid.replace(":", ""), 16)
        qp.modify(command(0x502, named, port, (0x551, 1, 1)), 16)
        path = (0x1C8, 8, GID_INDEX), (0x1D8, 8, 64), (0x200, 128, gid)
        qp.modify(command(0x503, named, port, (0x100, 3, 3), (0x168, 24, number_of(qp)), *path), 16)
        qp.modify(command(0x504, named, (0x1C0, 5, 17), (0x44D, 3, 7)), 16)
        return qp
