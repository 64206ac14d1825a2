"""Direct verbs on a device that is not mlx5. libmlx5 itself would take many of its objects for its own."""

import errno

import pytest

import pyverbs.enums as e
from pyverbs.cq import CQ, CqInitAttrEx
from pyverbs.device import Context, get_device_list
from pyverbs.pd import PD
from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.providers.mlx5 import mlx5dv
from pyverbs.providers.mlx5.mlx5dv import Mlx5Context, Mlx5QP
from pyverbs.providers.mlx5.mlx5dv_dmabuf import Mlx5DmaBufMR
from pyverbs.providers.mlx5.mlx5dv_event import EventChannel
from pyverbs.providers.mlx5.mlx5dv_mkey import Mlx5Mkey
from pyverbs.providers.mlx5.mlx5dv_objects import Mlx5DvObj
from pyverbs.providers.mlx5.mlx5dv_sched import Mlx5dvSchedAttr, Mlx5dvSchedNode
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPInitAttr, QPInitAttrEx


def test_each_call_names_the_device():
    name = get_device_list()[0].name.decode()
    if name.startswith("mlx5"):
        pytest.skip("the first device is mlx5")
    with Context(name=name) as ctx:
        pd, cq = PD(ctx), CQ(ctx, 8)
        qp = QP(pd, QPInitAttr(qp_type=e.IBV_QPT_UD, scq=cq, rcq=cq))
        calls = [
            (Mlx5Context.query_mlx5_port, ctx, 1),
            (Mlx5Context.reserved_qpn_alloc, ctx),
            (Mlx5Context.reserved_qpn_dealloc, ctx, 1),
            (Mlx5Context.device_timestamp_to_ns, ctx, 1),
            (Mlx5QP, ctx, QPInitAttrEx(scq=cq, rcq=cq, pd=pd, comp_mask=e.IBV_QP_INIT_ATTR_PD), None),
            (Mlx5QP.query_lag_port, qp),
            (Mlx5QP.modify_lag_port, qp, 1),
            (Mlx5QP.modify_udp_sport, qp, 1),
            (Mlx5QP.modify_qp_sched_elem, qp),
            (Mlx5QP.modify_dci_stream_channel_id, qp, 1),
            (mlx5dv.Mlx5CQ, ctx, CqInitAttrEx(), None),
            (mlx5dv.Mlx5DevxObj, ctx, bytes(16), 16),
            (mlx5dv.Mlx5DevxObj.import_obj, ctx, bytes(16)),
            (mlx5dv.Mlx5DevxEq, ctx, bytes(16), 16),
            (mlx5dv.Mlx5DevxMsiVector, ctx),
            (mlx5dv.Mlx5DevxCmdComp, ctx),
            (mlx5dv.Mlx5UMEM, ctx, 64),
            (mlx5dv.Mlx5UAR, ctx),
            (mlx5dv.Mlx5VAR, ctx),
            (mlx5dv.Mlx5PP, ctx, bytes(48)),
            (Mlx5Mkey, pd, dv.MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, 4),
            (Mlx5DmaBufMR, pd, 0, 64, 0, -1),
            (Mlx5dvSchedNode, ctx, Mlx5dvSchedAttr()),
            (EventChannel, ctx),
            (lambda: Mlx5DvObj(dv.MLX5DV_OBJ_QP, qp=qp),),
            (lambda: Mlx5DvObj(dv.MLX5DV_OBJ_CQ, cq=cq),),
            (lambda: Mlx5DvObj(dv.MLX5DV_OBJ_PD, pd=pd),),
        ]
        for function, *arguments in calls:
            with pytest.raises(PyverbsRDMAError, match=f"{name} is not an mlx5 device") as refusal:
                function(*arguments)
            assert refusal.value.error_code == errno.EOPNOTSUPP
