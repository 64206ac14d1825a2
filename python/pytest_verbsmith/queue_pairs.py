"""Pairs of queue pairs of each type, ready to send to each other."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from typing import Any

from pyverbs import libibverbs_enums as e
from pyverbs.addr import AH, AHAttr, GlobalRoute
from pyverbs.cq import CQ, CQEX, CqInitAttrEx
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr, QPInitAttrEx
from pyverbs.srq import SRQ, SrqInitAttrEx
from pyverbs.wr import RecvWR, SendWR
from pyverbs.xrcd import XRCD, XRCDInitAttr

_DEPTH = 128
_ENTRIES = 4
_QKEY = 0x11111111
_TYPES: dict[str, int] = {
    "rc": e.IBV_QPT_RC,
    "uc": e.IBV_QPT_UC,
    "ud": e.IBV_QPT_UD,
    "xrc": e.IBV_QPT_XRC_SEND,
}


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """One end of `rdma_qp_pair`. Its sends and its receives complete on `cq`."""

    context: Context
    pd: PD
    cq: Any  # a CQ or a CQEX, as the test asked: a union would make it narrow the type at each use
    qp: QP
    remote_qpn: int = 0
    # UD only:
    ah: AH | None = None
    remote_qkey: int = 0
    # XRC only, where `qp` just sends:
    xrcd: XRCD | None = None
    recv_qp: QP | None = None
    srq: SRQ | None = None
    remote_srqn: int = 0

    def post_send(self, wr: SendWR) -> None:
        """Address a chain of requests to the other end, as this type of QP needs, and post it."""
        request: SendWR | None = wr
        while request is not None:
            if self.ah is not None:
                request.set_wr_ud(self.ah, self.remote_qpn, self.remote_qkey)
            elif self.srq is not None:
                request.set_qp_type_xrc(self.remote_srqn)
            request = request.next_wr
        self.qp.post_send(wr)

    def post_recv(self, wr: RecvWR) -> None:
        """Post a chain of receives: to the SRQ of an XRC end, and otherwise to the QP."""
        (self.srq or self.qp).post_recv(wr)


def connected_pair(
    device: str, qp_type: str | int, extended_cq: bool, wc_flags: int
) -> tuple[Endpoint, Endpoint]:
    """The work of `Fabric.qp_pair`."""
    number = _type_number(qp_type)
    if wc_flags and not extended_cq:
        raise ValueError("wc_flags needs extended_cq=True")
    with contextlib.ExitStack() as on_failure:
        contexts = [on_failure.enter_context(Context(name=device)) for _ in range(2)]
        first, second = (_endpoint(context, number, extended_cq, wc_flags) for context in contexts)
        pair = _connect(first, second), _connect(second, first)
        on_failure.pop_all()
    return pair


def _type_number(qp_type: str | int) -> int:
    number = _TYPES.get(qp_type.lower()) if isinstance(qp_type, str) else qp_type
    if number is None or number not in _TYPES.values():
        raise ValueError(f"qp_type is {qp_type!r}, but must be 'rc', 'uc', 'ud' or 'xrc'")
    return number


def _endpoint(context: Context, qp_type: int, extended_cq: bool, wc_flags: int) -> Endpoint:
    limits = context.query_device()
    depth, entries = min(_DEPTH, limits.max_qp_wr), min(_ENTRIES, limits.max_sge)
    pd = PD(context)
    cq: CQ | CQEX
    if extended_cq:
        cq = CQEX(context, CqInitAttrEx(2 * depth, wc_flags=e.IBV_WC_STANDARD_FLAGS | wc_flags))
    else:
        cq = CQ(context, 2 * depth)
    if qp_type != e.IBV_QPT_XRC_SEND:
        shape = QPInitAttr(qp_type, scq=cq, rcq=cq, cap=QPCap(depth, depth, entries, entries, 64))
        return Endpoint(context, pd, cq, QP(pd, shape))

    xrcd = XRCD(context, XRCDInitAttr(e.IBV_XRCD_INIT_ATTR_FD | e.IBV_XRCD_INIT_ATTR_OFLAGS, os.O_CREAT, -1))
    shared = SrqInitAttrEx(min(depth, limits.max_srq_wr), min(entries, limits.max_srq_sge))
    shared.srq_type, shared.pd, shared.xrcd, shared.cq = e.IBV_SRQT_XRC, pd, xrcd, cq
    shared.comp_mask = (
        e.IBV_SRQ_INIT_ATTR_TYPE | e.IBV_SRQ_INIT_ATTR_PD | e.IBV_SRQ_INIT_ATTR_XRCD | e.IBV_SRQ_INIT_ATTR_CQ
    )
    sender = QP(pd, QPInitAttr(qp_type, scq=cq, cap=QPCap(depth, 0, entries, 0, 64)))
    receiver = QP(context, QPInitAttrEx(e.IBV_QPT_XRC_RECV, comp_mask=e.IBV_QP_INIT_ATTR_XRCD, xrcd=xrcd))
    return Endpoint(context, pd, cq, sender, xrcd=xrcd, recv_qp=receiver, srq=SRQ(context, shared))


def _connect(end: Endpoint, peer: Endpoint) -> Endpoint:
    """Bring the QPs of `end` up, and return it with what it must know of `peer`."""
    port, gid = end.context.query_port(1), end.context.pick_gid()
    route = GlobalRoute(dgid=end.context.query_gid(1, gid.gid_index), sgid_index=gid.gid_index)
    path = AHAttr(dlid=port.lid, is_global=1, gr=route)
    end = dataclasses.replace(end, remote_qpn=(peer.recv_qp or peer.qp).qp_num)

    # Each move takes only the attributes that the QP's type needs.
    attr = QPAttr()
    attr.ah_attr, attr.dest_qp_num, attr.path_mtu, attr.qkey = path, end.remote_qpn, port.active_mtu, _QKEY
    attr.qp_access_flags = _remote_access(end)
    attr.max_rd_atomic = attr.max_dest_rd_atomic = 1
    attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer = 14, 7, 7, 12
    end.qp.to_rts(attr)

    if end.qp.qp_type == e.IBV_QPT_UD:
        return dataclasses.replace(end, ah=AH(end.pd, path), remote_qkey=_QKEY)
    if end.recv_qp is not None and peer.srq is not None:
        attr.dest_qp_num = peer.qp.qp_num
        end.recv_qp.to_rtr(attr)
        return dataclasses.replace(end, remote_srqn=peer.srq.get_srq_num())
    return end


def _remote_access(end: Endpoint) -> int:
    if end.qp.qp_type == e.IBV_QPT_UC:
        return e.IBV_ACCESS_REMOTE_WRITE
    access = e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_READ
    if end.context.query_device().atomic_caps != e.IBV_ATOMIC_NONE:
        access |= e.IBV_ACCESS_REMOTE_ATOMIC
    return access
