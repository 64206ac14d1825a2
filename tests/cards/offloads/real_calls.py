"""Prints what comes of each call that needs no object of the offloads, with no recorder in its way.

real_calls.py DEVICE
"""

import sys

import pyverbs.enums as e
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.providers.mlx5 import dr_action, mlx5_vfio
from pyverbs.providers.mlx5 import mlx5dv_crypto as crypto
from pyverbs.providers.mlx5 import mlx5dv_flow as flow
from pyverbs.providers.mlx5.dr_domain import DrDomain
from pyverbs.providers.mlx5.mlx5dv import Mlx5Context
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPCap, QPInitAttr

context = Context(name=sys.argv[1])
pd, cq = PD(context), CQ(context, 8)
for call, *arguments in [
    (Mlx5Context.crypto_login, context, crypto.Mlx5CryptoLoginAttr(bytes(48))),
    (Mlx5Context.query_login_state, context),
    (Mlx5Context.crypto_logout, context),
    (crypto.Mlx5CryptoLogin, context, crypto.Mlx5CryptoExtLoginAttr(bytes(48), 48)),
    (crypto.Mlx5DEK, context, crypto.Mlx5DEKInitAttr(pd, 0)),
    (flow.Mlx5FlowMatcher, context, flow.Mlx5FlowMatcherAttr(flow.Mlx5FlowMatchParameters(8, b""))),
    (flow.Mlx5PacketReformatFlowAction, context),
    (flow.Mlx5ModifyFlowAction, context, 0, [bytes(8)]),
    (DrDomain, context, 0),
    (dr_action.DrActionDrop,),
    (dr_action.DrActionTag, 1),
    (dr_action.DrActionQp, QP(pd, QPInitAttr(e.IBV_QPT_UD, scq=cq, rcq=cq, cap=QPCap()))),
    (mlx5_vfio.Mlx5VfioContext, mlx5_vfio.Mlx5VfioAttr("ffff:ff:1f.7")),  # no machine has that
]:
    try:
        call(*arguments)
        print(call.__name__, "made")
    except PyverbsRDMAError as error:
        print(call.__name__, error.error_code, error)
