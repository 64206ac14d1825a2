"""One of each kind of resource, with what it is made from."""

import os

from rdma import FULL_ACCESS, ipv4_gid, own_route, skip_if_unsupported

import pyverbs.enums as e
from pyverbs.addr import AH
from pyverbs.cmid import CMID, AddrInfo, CMEvent, CMEventChannel
from pyverbs.comp_cntr import CompCntr, CompCntrInitAttr
from pyverbs.cq import CQ, CQEX, CompChannel, CqInitAttrEx
from pyverbs.device import DM, AllocDmAttr, Context
from pyverbs.flow import Flow, FlowAttr
from pyverbs.mr import DMMR, MR, MW, Buf, BufMR, DMAHandle, DmaHandleInitAttr, MREx
from pyverbs.pd import PD, ParentDomain, ParentDomainInitAttr
from pyverbs.qp import QP, QPAttr, QPCap, QPEx, QPInitAttr, QPInitAttrEx
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.wq import WQ, RwqIndTable, RwqIndTableInitAttr, WQInitAttr
from pyverbs.xrcd import XRCD, XRCDInitAttr


def extended_attr(made):
    mask = e.IBV_QP_INIT_ATTR_PD | e.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
    return QPInitAttrEx(
        e.IBV_QPT_RC,
        scq=made[CQEX],
        rcq=made[CQEX],
        cap=QPCap(),
        pd=made[PD],
        comp_mask=mask,
        send_ops_flags=e.IBV_QP_EX_WITH_SEND,
    )


def raw_qp(made):
    with skip_if_unsupported():
        made[WQ]  # a device without work queues has no raw QPs either
    return QP(made[PD], QPInitAttr(e.IBV_QPT_RAW_PACKET, None, made[CQ], made[CQ], cap=QPCap()), QPAttr())


def channel_with_event(made):
    made.resolving = [*getattr(made, "resolving", []), CMID(made[CMEventChannel])]
    made.resolving[-1].resolve_addr(made[AddrInfo])
    return made[CMEventChannel]


#: The arguments of each class, and the resources that it is closed with.
RECIPES = {
    Context: (lambda made: [made.device_name], []),
    PD: (lambda made: [made[Context]], [Context]),
    ParentDomain: (lambda made: [made[Context], ParentDomainInitAttr(made[PD])], [Context, PD]),
    CompChannel: (lambda made: [made[Context]], [Context]),
    CQ: (lambda made: [made[Context], 8, None, made[CompChannel]], [Context, CompChannel]),
    CQEX: (lambda made: [made[Context], CqInitAttrEx(8, made[CompChannel])], [Context, CompChannel]),
    MR: (lambda made: [made[PD], 64, FULL_ACCESS], [Context, PD]),
    Buf: (lambda made: [made[PD], 64], [Context, PD]),
    BufMR: (lambda made: [made[PD], made[Buf], 64], [Context, PD, Buf]),
    DMAHandle: (lambda made: [made[Context], DmaHandleInitAttr(e.IBV_DMAH_INIT_ATTR_MASK_PH)], [Context]),
    MREx: (lambda made: [made[PD], 64, 0, None, None, None, 0, made[DMAHandle]], [Context, PD, DMAHandle]),
    CompCntr: (lambda made: [made[Context], CompCntrInitAttr()], [Context]),
    MW: (lambda made: [made[PD], e.IBV_MW_TYPE_1], [Context, PD]),
    DM: (lambda made: [made[Context], AllocDmAttr(64)], [Context]),
    DMMR: (lambda made: [made[PD], 64, e.IBV_ACCESS_ZERO_BASED, made[DM], 0], [Context, PD, DM]),
    AH: (lambda made: [made[PD], own_route(made[Context])], [Context, PD]),
    SRQ: (lambda made: [made[PD], SrqInitAttr(SrqAttr())], [Context, PD]),
    QP: (
        lambda made: [made[PD], QPInitAttr(e.IBV_QPT_UD, None, made[CQ], made[CQ], made[SRQ], QPCap())],
        [Context, PD, CompChannel, CQ, SRQ],
    ),
    QPEx: (lambda made: [made[Context], extended_attr(made)], [Context, PD, CompChannel, CQEX]),
    XRCD: (lambda made: [made[Context], XRCDInitAttr(3, os.O_CREAT, -1)], [Context]),
    WQ: (lambda made: [made[Context], WQInitAttr(None, made[PD], made[CQ])], [Context, PD, CQ]),
    RwqIndTable: (lambda made: [made[Context], RwqIndTableInitAttr(0, [made[WQ]])], [Context, PD, CQ, WQ]),
    Flow: (lambda made: [raw_qp(made), FlowAttr(flow_type=e.IBV_FLOW_ATTR_SNIFFER)], [Context, PD, CQ]),
    AddrInfo: (lambda made: [None, ipv4_gid(made[Context])[1], None, "7471"], []),
    CMEventChannel: (lambda made: [], []),
    CMID: (lambda made: [made[CMEventChannel]], [CMEventChannel]),
    CMEvent: (lambda made: [channel_with_event(made)], []),
}


class Made(dict):
    """Makes the resource of a class when it is first asked for."""

    def __init__(self, device_name):
        self.device_name = device_name

    def arguments(self, kind):
        return RECIPES[kind][0](self)

    def __missing__(self, kind):
        with skip_if_unsupported():
            self[kind] = kind(*self.arguments(kind))
        return self[kind]
