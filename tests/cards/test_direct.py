"""The direct data path on the mlx5 card: its C++ tests, whose judge is libmlx5, and its Python ones."""

import re
import sys
from pathlib import Path

import pytest
from launch import BUILD


def on_the_card(launcher, *command, **settings):
    return launcher.run(*command, flags=["--card", "mlx5"], env={"VERBSMITH_DRIVER": "system", **settings})


@pytest.mark.parametrize("entry_size", ["64", "128"])
def test_cpp(launcher, entry_size):
    output = on_the_card(launcher, BUILD / "tests/cards/direct_tests", MLX5_CQE_SIZE=entry_size)
    assert "[  SKIPPED ]" not in output
    assert int(re.search(r"\[  PASSED  \] (\d+) tests", output)[1]) >= 70


def test_python(launcher):
    cases = Path(__file__).parent / "direct/array_calls.py"
    assert "4 passed" in on_the_card(launcher, sys.executable, "-m", "pytest", "-q", cases)


def test_entries_with_signatures_are_refused(launcher):
    """For an SRQ: the card itself refuses such a QP, before the direct data path sees it."""
    program = """
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.providers.mlx5.direct import DirectCQ, DirectSRQ
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.srq import SrqAttr, SrqInitAttr
context = Context(name="mlx5_0")
cq = DirectCQ(context)
try:
    DirectSRQ(PD(context), cq, SrqInitAttr(SrqAttr()))
except PyverbsRDMAError as error:
    print(error)
"""
    output = on_the_card(launcher, sys.executable, "-c", program, MLX5_SRQ_SIGNATURE="1")
    assert "unset MLX5_SRQ_SIGNATURE" in output


def test_another_vendor_is_refused(launcher):
    program = """
from pyverbs.device import Context
from pyverbs.providers.mlx5.direct import DirectCQ
try:
    DirectCQ(Context(name="efa_0"))
except Exception as error:
    print(error)
"""
    output = launcher.run(
        sys.executable, "-c", program, flags=["--card", "efa"], env={"VERBSMITH_DRIVER": "system"}
    )
    assert "efa_0 is not an mlx5 device" in output
