"""No sequence of calls on mlx5's classes crashes the interpreter. It needs the card."""

import os
import pathlib
import sys

from mlx5_rig import Rig

sys.path.append(str(pathlib.Path(__file__).parents[2] / "python"))
from random_calls import Player, declared_parameters

from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.providers.mlx5.mlx5dv import Mlx5Cqe64, Mlx5UMEM
from pyverbs.providers.mlx5.mlx5dv_event import EventChannel
from pyverbs.providers.mlx5.mlx5dv_mkey import Mlx5Mkey, Mlx5MkeyConfAttr, Mlx5MrInterleaved


def test_random_calls_are_accepted_or_refused():
    signatures, accepted, seeds = declared_parameters(), 0, int(os.environ.get("SEEDS", "4"))
    for seed in range(seeds):
        player, rig = Player("mlx5_0", 2 * seed), Rig()
        player.kinds = [kind for kind in player.kinds if ".mlx5." in kind.__module__ and kind is not Mlx5UMEM]
        queues, cq = [rig.looped(), *rig.dc_pair()], rig.devx_cq()
        for qp in queues[:2]:
            qp.wr_start()
            qp.wr_flags = 15
        player.objects = [
            rig.ctx,
            rig.pd,
            rig.cq,
            rig.ah,
            rig.umem,
            rig.sge(0, 8),
            rig.qp_attr(),
            cq,
            *queues * 6,
        ]
        player.objects += [Mlx5Mkey(rig.pd, dv.MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, 4), Mlx5MkeyConfAttr()]
        player.objects += [
            Mlx5MrInterleaved(rig.mr.buf, 8, 8, rig.mr.lkey),
            rig.init_attr(2, 1),
            rig.devx_qp(cq),
        ]
        player.objects += [EventChannel(rig.ctx), Mlx5Cqe64(rig.umem.umem_addr)]
        for _ in range(500):
            player.step(signatures)
        accepted += player.accepted
        rig.ctx.close()
    assert accepted > 50 * seeds
