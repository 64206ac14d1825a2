"""The command's options and checks with a card, and what both cards share."""

import re
import sys

import pytest
from launch import COMMAND

either_card = pytest.mark.parametrize("card", ["mlx5", "efa"])


@pytest.mark.parametrize(
    ("outer", "inner", "device"),
    [
        ([], ["--card", "mlx5"], "mlx5_0"),
        (["--card", "mlx5"], [], "mlx5_0"),
        (["--card", "mlx5"], ["--card", ""], "soft0"),
    ],
)
def test_nested_runs(launcher, outer, inner, device):
    output = launcher.run(COMMAND, "run", *inner, "--", "ibv_devices", flags=outer)
    assert re.findall(r"^\s+(\w+\d)\s+[0-9a-f]{16}", output, re.MULTILINE) == [device]


@either_card
def test_a_fabric_in_a_folder(launcher, tmp_path, card):
    assert f"{card}_0" in launcher.run("ibv_devices", flags=["--card", card, "--fabric-dir", tmp_path])


@pytest.mark.parametrize(("flags", "device"), [([], "soft0"), (["--card", "mlx5"], "mlx5_0")])
def test_the_mounted_tree_with_a_fabric_in_a_folder(launcher, may_mount, tmp_path, flags, device):
    options = [*flags, "--mount-sysfs", "--fabric-dir", tmp_path]
    assert launcher.run("env", "-u", "LD_PRELOAD", "ls", "/sys/class/infiniband", flags=options).split() == [
        device
    ]


@either_card
def test_the_check_passes(launcher, card):
    output = launcher.run(COMMAND, "check", flags=["--card", card])
    assert f"{card}_0" in output and "failed" not in output


@either_card
def test_a_fork_needs_no_care(launcher, card):
    unneeded = 2
    program = "import ctypes; print(ctypes.CDLL(None).ibv_is_fork_initialized())"
    assert int(launcher.run(sys.executable, "-c", program, flags=["--card", card])) == unneeded


MANY_EVENTS = """
import pyverbs.enums as e
from pyverbs.cq import CQ, CompChannel
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import RecvWR

context = Context(name="mlx5_0")
pd, channel = PD(context), CompChannel(context)
cqs = [CQ(context, 1, None, channel) for _ in range(1000)]
qps = [QP(pd, QPInitAttr(e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap()), QPAttr()) for cq in cqs]
for cq, qp in zip(cqs, qps):
    cq.req_notify()
    qp.post_recv(RecvWR())
    qp.modify(QPAttr(qp_state=e.IBV_QPS_ERR), e.IBV_QP_STATE)
for cq in cqs:
    channel.get_cq_event(cq)  # which raises for another CQ's
print(sum(cq.poll()[0] for cq in cqs))
"""


def test_more_events_than_a_descriptor_holds_arrive_in_order(launcher):
    assert launcher.run(sys.executable, "-c", MANY_EVENTS, flags=["--card", "mlx5"]) == "1000\n"
