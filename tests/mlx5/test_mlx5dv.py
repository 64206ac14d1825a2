"""pyverbs.providers.mlx5. A process has one driver and one profile, so the cards appear in children."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

import pyverbs.enums as e
from pyverbs.cq import CQ
from pyverbs.device import get_device_list
from pyverbs.pd import PD
from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.providers.mlx5 import mlx5dv
from pyverbs.providers.mlx5.mlx5dv import Mlx5Context, Mlx5DVContext, Mlx5DVContextAttr
from pyverbs.pyverbs_error import PyverbsError, PyverbsRDMAError, PyverbsUserError
from pyverbs.qp import QP, QPAttr, QPInitAttr

SCRIPTED = Path(__file__).parents[2] / "build/tests/scripted_mlx5"
SCRIPTED_CARD = {
    "VERBSMITH_DRIVER": "system",
    "LD_PRELOAD": str(SCRIPTED / "libscripted_mlx5_kernel.so"),
    "SYSFS_PATH": str(SCRIPTED / "sysfs"),
}


def in_child(check, variables):
    program = f"import runpy; runpy.run_path({__file__!r})[{check.__name__!r}]()"
    result = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr


def check_scripted_card():
    with Mlx5Context(attr=Mlx5DVContextAttr(), name="mlx5_0") as context:
        found = context.query_mlx5_device()
        assert PD(context).handle == 42
    raw_packet = 1 << e.IBV_QPT_RAW_PACKET
    assert found.to_dict() == {
        "version": 0,
        "flags": dv.MLX5DV_CONTEXT_FLAGS_CQE_V1
        | dv.MLX5DV_CONTEXT_FLAGS_MPW_ALLOWED
        | dv.MLX5DV_CONTEXT_FLAGS_CQE_128B_PAD,
        "comp_mask": 0xFF
        | dv.MLX5DV_CONTEXT_MASK_DCI_STREAMS
        | dv.MLX5DV_CONTEXT_MASK_WR_MEMCPY_LENGTH
        | dv.MLX5DV_CONTEXT_MASK_CRYPTO_OFFLOAD,
        "cqe_comp_caps": {"max_num": 48, "supported_format": 5},
        "sw_parsing_caps": {"sw_parsing_offloads": 3, "supported_qpts": raw_packet},
        "striding_rq_caps": {
            "min_single_stride_log_num_of_bytes": 6,
            "max_single_stride_log_num_of_bytes": 13,
            "min_single_wqe_log_num_of_strides": 9,
            "max_single_wqe_log_num_of_strides": 16,
            "supported_qpts": raw_packet | 1 << e.IBV_QPT_UD,
        },
        "tunnel_offload_caps": 6,
        "max_dynamic_bfregs": 96,
        "max_clock_info_update_nsec": 123_456_789,
        "flow_action_flags": 5,
        "dc_odp_caps": e.IBV_ODP_SUPPORT_SEND | e.IBV_ODP_SUPPORT_READ,
    }
    for text in "GRE, Geneve (6)", "UD, Raw Packet (272)", "SEND, READ (9)", "123456789":
        assert text in str(found)
    with pytest.raises(PyverbsRDMAError) as refusal:
        Mlx5Context(Mlx5DVContextAttr(dv.MLX5DV_CONTEXT_FLAGS_DEVX), "mlx5_0")
    assert refusal.value.error_code == errno.EPERM


def test_the_real_libmlx5_on_a_scripted_card():
    in_child(check_scripted_card, SCRIPTED_CARD)


def check_profile():
    with Mlx5Context(Mlx5DVContextAttr(), "mlx5_0") as context:
        one = context.query_mlx5_device(dv.MLX5DV_CONTEXT_MASK_DYN_BFREGS)
        assert (one.comp_mask, one.max_dynamic_bfregs, one.dc_odp_caps) == (16, 1024, 0)
        cq = CQ(context, 4)
        qp = QP(PD(context), QPInitAttr(scq=cq, rcq=cq), QPAttr())
        assert qp.qp_state == e.IBV_QPS_RTS
    for use in context.query_mlx5_device, cq.poll:
        with pytest.raises(PyverbsError, match="closed"):
            use()
    with pytest.raises(PyverbsRDMAError, match="DEVX"):
        Mlx5Context(Mlx5DVContextAttr(dv.MLX5DV_CONTEXT_FLAGS_DEVX), "mlx5_0")


def test_the_soft_device_under_the_profile():
    in_child(check_profile, {"VERBSMITH_DRIVER": "soft", "VERBSMITH_PROFILE": "mlx5"})


def test_another_device_is_refused():
    name = get_device_list()[0].name.decode()
    if name.startswith("mlx5"):
        pytest.skip("the first device is mlx5")
    with pytest.raises(PyverbsUserError, match=f"{name} is not an mlx5 device"):
        Mlx5Context(Mlx5DVContextAttr(), name)


@pytest.mark.parametrize(
    "arguments", [{}, {"name": "mlx5_0"}, {"attr": 1, "name": "mlx5_0"}, {"attr": Mlx5DVContextAttr()}]
)
def test_attributes_and_a_name_are_required(arguments):
    with pytest.raises(PyverbsUserError, match=r"attributes|name"):
        Mlx5Context(**arguments)


def test_attributes_can_be_set_and_printed():
    attributes = Mlx5DVContextAttr(flags=1)
    attributes.comp_mask = 7
    assert str(attributes).split() == ["flags", ":", "1", "comp_mask", ":", "7"]


def test_masks_show_their_number_when_empty_or_unknown():
    capabilities = Mlx5DVContext()
    capabilities.comp_mask = 1 << 40 | dv.MLX5DV_CONTEXT_MASK_SWP
    assert f"SW parsing ({capabilities.comp_mask})" in str(capabilities)
    assert str(capabilities).count("(0)") == 8
    assert mlx5dv.qpts_to_str(0) == " (0)"
    assert mlx5dv.bitmask_to_str(7, {1: "a", 2: "b"}) == "a, b (7)"
