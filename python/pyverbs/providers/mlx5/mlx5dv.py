"""Direct verbs of mlx5 cards: the context, QPs and CQs, DC, DevX, and hand-made queue entries."""

from pyverbs.providers.mlx5._context import Mlx5Context, Mlx5DVContext, Mlx5DVContextAttr, Mlx5DVPortAttr
from pyverbs.providers.mlx5._devx import Mlx5DevxCmdComp, Mlx5DevxEq, Mlx5DevxMsiVector, Mlx5DevxObj, Mlx5UMEM
from pyverbs.providers.mlx5._entries import Mlx5Cqe64, Wqe, WqeCtrlSeg, WqeDataSeg, WqeSeg
from pyverbs.providers.mlx5._pages import Mlx5DmOpAddr, Mlx5PP, Mlx5UAR, Mlx5VAR
from pyverbs.providers.mlx5._queues import (
    Mlx5CQ,
    Mlx5DCIStreamInitAttr,
    Mlx5DVCQInitAttr,
    Mlx5DVDCInitAttr,
    Mlx5DVQPInitAttr,
    Mlx5QP,
)
from pyverbs.providers.mlx5._words import (
    bitmask_to_str,
    context_comp_mask_to_str,
    context_flags_to_str,
    cqe_comp_to_str,
    dc_type_to_str,
    qp_comp_mask_to_str,
    qp_create_flags_to_str,
    qpts_to_str,
    send_ops_flags_to_str,
    swp_to_str,
    tunnel_offloads_to_str,
)
from pyverbs.providers.mlx5.mlx5_vfio import Mlx5VfioAttr

__all__ = [
    "Mlx5CQ",
    "Mlx5Context",
    "Mlx5Cqe64",
    "Mlx5DCIStreamInitAttr",
    "Mlx5DVCQInitAttr",
    "Mlx5DVContext",
    "Mlx5DVContextAttr",
    "Mlx5DVDCInitAttr",
    "Mlx5DVPortAttr",
    "Mlx5DVQPInitAttr",
    "Mlx5DevxCmdComp",
    "Mlx5DevxEq",
    "Mlx5DevxMsiVector",
    "Mlx5DevxObj",
    "Mlx5DmOpAddr",
    "Mlx5PP",
    "Mlx5QP",
    "Mlx5UAR",
    "Mlx5UMEM",
    "Mlx5VAR",
    "Mlx5VfioAttr",
    "Wqe",
    "WqeCtrlSeg",
    "WqeDataSeg",
    "WqeSeg",
    "bitmask_to_str",
    "context_comp_mask_to_str",
    "context_flags_to_str",
    "cqe_comp_to_str",
    "dc_type_to_str",
    "qp_comp_mask_to_str",
    "qp_create_flags_to_str",
    "qpts_to_str",
    "send_ops_flags_to_str",
    "swp_to_str",
    "tunnel_offloads_to_str",
]
