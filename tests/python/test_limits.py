"""The soft device grants each of its limits, and names it when it is passed."""

import errno
import json

import pytest
from every_resource import Made, raw_qp
from rdma import run_program

import pyverbs.enums as e
import verbsmith
from pyverbs.addr import GID
from pyverbs.cq import CQ
from pyverbs.device import DM, AllocDmAttr, Context
from pyverbs.flow import Flow, FlowAttr
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPCap, QPInitAttr, QPInitAttrEx
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.wq import WQ, WQInitAttr

pytestmark = pytest.mark.skipif(
    verbsmith.driver_name() != "soft", reason="these are the soft device's limits"
)


def qp_with(made, **capacity):
    return QP(made[PD], QPInitAttr(scq=made[CQ], rcq=made[CQ], cap=QPCap(**capacity)))


def qp_for_tso(made, size):
    mask = e.IBV_QP_INIT_ATTR_PD | e.IBV_QP_INIT_ATTR_MAX_TSO_HEADER
    queues = {"scq": made[CQ], "rcq": made[CQ], "pd": made[PD]}
    return QP(
        made[Context], QPInitAttrEx(e.IBV_QPT_RAW_PACKET, **queues, comp_mask=mask, max_tso_header=size)
    )


@pytest.mark.parametrize(
    ("limit", "create"),
    [
        ("max_qp_wr", lambda made, size: qp_with(made, max_send_wr=size)),
        ("max_qp_wr", lambda made, size: qp_with(made, max_recv_wr=size)),
        (
            "max_qp_wr",
            lambda made, size: WQ(made[Context], WQInitAttr(None, made[PD], made[CQ], max_wr=size)),
        ),
        ("max_sge", lambda made, size: qp_with(made, max_send_sge=size)),
        ("max_sge", lambda made, size: qp_with(made, max_recv_sge=size)),
        ("max_cqe", lambda made, size: CQ(made[Context], size)),
        ("max_srq_wr", lambda made, size: SRQ(made[PD], SrqInitAttr(SrqAttr(max_wr=size)))),
        ("max_srq_sge", lambda made, size: SRQ(made[PD], SrqInitAttr(SrqAttr(max_sge=size)))),
        (1 << 18, lambda made, size: DM(made[Context], AllocDmAttr(size))),
        (1024, lambda made, size: qp_with(made, max_inline_data=size)),
        (2048, qp_for_tso),
    ],
)
def test_a_size(device_name, limit, create):
    made = Made(device_name)
    most = getattr(made[Context].query_device(), limit) if isinstance(limit, str) else limit
    with pytest.raises(PyverbsRDMAError, match=rf"\b{most}\b") as caught:
        create(made, most + 1)
    assert caught.value.error_code == errno.EINVAL
    create(made, most).close()


def test_each_number_of_objects(tmp_path, monkeypatch):
    limits = {
        "PD": "max_pd",
        "CQ": "max_cq",
        "MR": "max_mr",
        "MW": "max_mw",
        "AH": "max_ah",
        "SRQ": "max_srq",
    }
    limits |= {"QP": "max_qp", "WQ": "max_wq_type_rq"}
    profile = tmp_path / "small.json"
    profile.write_text(json.dumps({"devices": [dict.fromkeys(limits.values(), 5)]}))
    monkeypatch.setenv("VERBSMITH_PROFILE", str(profile))
    run_program(f"""
        from every_resource import *
        from rdma import *
        for name, limit in {limits}.items():
            kind, made = globals()[name], Made("soft0")
            kept = [kind(*made.arguments(kind)) for _ in range(5)]
            with pytest.raises(PyverbsRDMAError, match=limit + " of 5 is reached"):
                kind(*made.arguments(kind))
            kept.pop().close()
            kind(*made.arguments(kind))
            made[Context].close()
    """)


def test_flow_rules_and_multicast_joins_share_one_limit(device_name):
    made = Made(device_name)
    raw, rule = raw_qp(made), FlowAttr(flow_type=e.IBV_FLOW_ATTR_SNIFFER)
    with made[Context]:
        flows = [Flow(raw, rule) for _ in range(8191)]
        made[QP].attach_mcast(GID("ff0e::1"))
        for one_more in lambda: Flow(raw, rule), lambda: made[QP].attach_mcast(GID("ff0e::2")):
            with pytest.raises(PyverbsRDMAError, match="limit of 8192"):
                one_more()
        flows.pop().close()
        made[QP].attach_mcast(GID("ff0e::2"))


def test_an_empty_region_and_an_absurd_copy_are_refused(device_name):
    made = Made(device_name)
    with pytest.raises(PyverbsRDMAError, match="register 0 bytes"):
        MR(made[PD], 0)
    with pytest.raises((PyverbsRDMAError, MemoryError)):
        made[DM].copy_to_dm(0, b"x", 2**33)
