"""Prints what comes of the offloads' calls with no recorder in their way.

real_calls.py DEVICE
"""

import os
import sys

import pyverbs.enums as e
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.providers.mlx5 import dr_action, mlx5_vfio
from pyverbs.providers.mlx5 import mlx5dv_crypto as crypto
from pyverbs.providers.mlx5 import mlx5dv_flow as flow
from pyverbs.providers.mlx5.dr_domain import DrDomain
from pyverbs.providers.mlx5.dr_matcher import DrMatcher
from pyverbs.providers.mlx5.dr_table import DrTable
from pyverbs.providers.mlx5.mlx5dv import Mlx5Context
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPCap, QPInitAttr

context = Context(name=sys.argv[1])
pd, cq = PD(context), CQ(context, 8)
calls = [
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
]
if context.name.startswith("mlx5"):  # the card has enough for a domain and its root table
    domain = DrDomain(context, 0)
    root, drop = DrTable(domain, 0), dr_action.DrActionDrop()
    calls += [
        (DrTable, domain, 1),
        (DrMatcher, root, 0, 1, flow.Mlx5FlowMatchParameters(8, b"")),
        (domain.sync,),
        (domain.dump, os.devnull),
        (dr_action.DrActionDestTable, root),
        (dr_action.DrActionVPort, domain, 0),
        (dr_action.DrActionIBPort, domain, 1),
        (dr_action.DrActionPushVLan, domain, 0),
        (dr_action.DrActionModify, domain),
        (dr_action.DrActionPacketReformat, domain, 1),
        (dr_action.DrActionDestArray, domain, 2, [dr_action.DrActionDestAttr(0, drop)] * 2),
        (dr_action.DrActionFlowSample, dr_action.DrFlowSamplerAttr(1, root, [drop])),
        (dr_action.DrActionFlowMeter, dr_action.DrFlowMeterAttr(root)),
    ]
for call, *arguments in calls:
    try:
        call(*arguments)
        print(call.__name__, "made")
    except PyverbsRDMAError as error:
        print(call.__name__, error.error_code, error)
