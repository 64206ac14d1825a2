"""No sequence of calls on EFA's classes crashes the interpreter. It needs the card."""

import os
import pathlib
import sys

from pyverbs_cases import QKEY, Side, ready

sys.path.append(str(pathlib.Path(__file__).parents[2] / "python"))
from random_calls import Caller, declared_parameters

import pyverbs.enums as e
from pyverbs.cq import CQ, CqInitAttrEx, PollCqAttr
from pyverbs.providers.efa import efadv as efa
from pyverbs.qp import QPCap, QPInitAttr
from pyverbs.wr import RecvWR, SendWR


def objects_of(side):
    cq, route = CQ(side.context, 64), side.route()
    shape = QPInitAttr(e.IBV_QPT_DRIVER, scq=cq, rcq=cq, cap=QPCap(4, 4))
    plain = ready(efa.SRDQP(side.pd, shape))
    send = SendWR(1, num_sge=1, sg=[side.sge])
    send.set_wr_ud(route, plain.qp_num, QKEY)
    side.qp.wr_start()
    attributes = [shape, side.qp_attr(), CqInitAttrEx(), PollCqAttr(), efa.EfaQPInitAttr()]
    requests = [side.sge, send, RecvWR(1, 1, [side.sge])]
    return [side.context, side.pd, side.mr, cq, route, plain, *attributes, *requests, *[side.cq, side.qp] * 6]


def test_random_calls_are_accepted_or_refused():
    signatures, accepted, seeds = declared_parameters(), 0, int(os.environ.get("SEEDS", "4"))
    for seed in range(seeds):
        side = Side()
        player = Caller(objects_of(side), seed)
        # A counter's attributes take raw addresses, which the device would write to.
        player.kinds = [
            kind for kind in player.kinds if ".efa." in kind.__module__ and "Cntr" not in kind.__name__
        ]
        for _ in range(500):
            player.step(signatures)
        accepted += player.accepted
        side.context.close()
    assert accepted > 50 * seeds
