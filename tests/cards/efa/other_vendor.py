"""Prints the error of each EFA call on a device that is not EFA.

other_vendor.py DEVICE
"""

import sys

import pyverbs.enums as e
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.comp_cntr import CompCntrInitAttr
from pyverbs.cq import CQ, CqInitAttrEx
from pyverbs.pd import PD
from pyverbs.providers.efa import efadv as efa
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QPInitAttr, QPInitAttrEx

context = efa.EfaContext(sys.argv[1])
pd, cq = PD(context), CQ(context, 8)
queues = {"qp_type": e.IBV_QPT_DRIVER, "scq": cq, "rcq": cq}
route = AHAttr(is_global=1, gr=GlobalRoute(dgid=context.query_gid(1, 0)))
for call, *arguments in [
    (context.query_efa_device,),
    (efa.EfaAH(pd, attr=route).query_efa_ah,),
    (efa.EfaMR(pd, 8, 0).query,),
    (efa.EfaDVSQDepthAttr().max_depth, context),
    (efa.SRDQP, pd, QPInitAttr(**queues)),
    (efa.SRDQPEx, context, QPInitAttrEx(pd=pd, **queues), efa.EfaQPInitAttr()),
    (efa.EfaCQ, context, CqInitAttrEx()),
    (efa.EfaCompCntr, context, CompCntrInitAttr()),
]:
    try:
        call(*arguments)
    except PyverbsRDMAError as error:
        print(error.error_code, error)
