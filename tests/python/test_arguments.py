"""Wrong types and values raise, and name their cause."""

import errno
import json
import pickle

import pytest
from declared import classes
from rdma import run_program

import pyverbs.enums as e
import verbsmith
from pyverbs.addr import AH, GID, AHAttr
from pyverbs.base import Struct
from pyverbs.cq import CQ, CQEX, WC, CqInitAttrEx
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsError, PyverbsRDMAError, PyverbsUserError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr, QPInitAttrEx
from pyverbs.srq import SRQ, SrqInitAttrEx
from pyverbs.wq import WQ, RwqIndTable, RwqIndTableInitAttr, WQInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

STRUCTS = [kind for kind in classes() if issubclass(kind, Struct) and kind._shown_]


@pytest.mark.parametrize("kind", STRUCTS, ids=lambda kind: kind.__name__)
def test_every_integer_field_checks_its_value(kind):
    struct = kind.__new__(kind)
    for name, value in struct.to_dict().items():
        if type(value) is not int or getattr(getattr(kind, name), "fset", True) is None:
            continue
        setattr(struct, name, 100.0)
        for wrong, error in ("1", TypeError), (None, TypeError), (1.5, TypeError), (2**64, OverflowError):
            with pytest.raises(error):
                setattr(struct, name, wrong)
        assert getattr(struct, name) == 100
    assert json.loads(json.dumps(struct.to_dict())) == struct.to_dict()
    assert str(struct) and kind.__name__ in repr(struct)


@pytest.mark.parametrize(
    ("struct", "name", "largest"),
    [
        (QPAttr(), "timeout", 2**8 - 1),
        (AHAttr(), "dlid", 2**16 - 1),
        (WC(), "byte_len", 2**32 - 1),
        (WC(), "wr_id", 2**64 - 1),
    ],
)
def test_field_takes_its_whole_range_and_no_more(struct, name, largest):
    setattr(struct, name, largest)
    for wrong in -1, largest + 1:
        with pytest.raises(OverflowError, match=f"{name} must be from 0 to {largest}, not {wrong}"):
            setattr(struct, name, wrong)
    assert getattr(struct, name) == largest


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda side: Context(), PyverbsUserError, "name"),
        (lambda side: Context(name=5), TypeError, "name must be str"),
        (lambda side: Context(name="a\0b"), ValueError, "null"),
        (lambda side: PD(None), TypeError, "must not be None"),
        (lambda side: PD("context"), PyverbsUserError, "from str"),
        (lambda side: CQ(side.pd, 8), TypeError, "context must be Context, not PD"),
        (lambda side: CQ(side.ctx, 2**31), OverflowError, "cqe"),
        (lambda side: side.cq.poll(-1), OverflowError, "num_entries"),
        (lambda side: side.cq.poll(count=1), TypeError, "unexpected keyword argument 'count'"),
        (lambda side: side.cq.poll(1, 2), TypeError, "at most 1"),
        (lambda side: side.mr.read(1, length=1), TypeError, "multiple values"),
        (lambda side: side.mr.read(), TypeError, "lacks the argument 'length'"),
        (lambda side: side.mr.write(5, 1), TypeError, "data"),
        (lambda side: setattr(side.mr, "lkey", 1), AttributeError, "lkey"),
        (lambda side: setattr(QPAttr(), "dest_qpn", 1), AttributeError, "dest_qpn"),
        (lambda side: delattr(QPAttr(), "qkey"), AttributeError, "deleted"),
        (lambda side: MR(side.pd, -1), OverflowError, "length"),
        (lambda side: MR(side.pd, 2**62), PyverbsRDMAError, "allocate"),
        (lambda side: side.ctx.query_port(256), OverflowError, "port_num"),
        (lambda side: side.ctx.get_async_event(float("nan")), ValueError, "timeout"),
        (lambda side: side.qp.post_send(RecvWR()), TypeError, "wr must be SendWR, not RecvWR"),
        (lambda side: side.qp.modify(None, 0), TypeError, "qp_attr must be QPAttr, not None"),
        (lambda side: SendWR(sg=[1]), TypeError, "SGE"),
        (lambda side: SendWR(sg=1), TypeError, "iterable"),
        (lambda side: SendWR(next_wr=RecvWR()), TypeError, "next_wr"),
        (lambda side: RecvWR(num_sge=2, sg=[side.sge()]), PyverbsUserError, "num_sge is 2"),
        (lambda side: SGE(0, 2**32, 0), OverflowError, "length"),
        (lambda side: SGE(0, 8, 0).read(1, 0), PyverbsUserError, "address 0"),
        (lambda side: GID("fe80"), PyverbsUserError, "GID"),
        (lambda side: AH(side.pd), PyverbsUserError, "attr"),
        (lambda side: AHAttr(is_global=1), PyverbsUserError, "GlobalRoute"),
        (lambda side: QPInitAttr(scq=side.pd), TypeError, "send_cq"),
        (lambda side: QP(side.pd, QPInitAttrEx()), TypeError, "init_attr"),
        (lambda side: QP(side.pd, QPInitAttr()), PyverbsRDMAError, "send CQ"),
        (lambda side: QP(side.ctx, QPInitAttrEx(scq=side.cq, rcq=side.cq)), PyverbsRDMAError, "need pd"),
        (lambda side: QP(side.ctx, QPInitAttrEx(e.IBV_QPT_XRC_RECV)), PyverbsRDMAError, "need xrcd"),
        (lambda side: SRQ(side.ctx, SrqInitAttrEx()), PyverbsRDMAError, "need pd"),
        (lambda side: WQ(side.ctx, WQInitAttr(wq_pd=side.pd)), PyverbsRDMAError, "need wq_cq"),
        (lambda side: RwqIndTable(side.ctx, RwqIndTableInitAttr(3, [])), PyverbsRDMAError, "only 0 WQs"),
        (lambda side: CQEX(side.ctx, CqInitAttrEx(comp_mask=2)), PyverbsRDMAError, "need parent_domain"),
        (lambda side: side.qp.modify(QPAttr(e.IBV_QPS_RTS), e.IBV_QP_STATE), PyverbsRDMAError, "RESET.*RTS"),
        (
            lambda side: QP(side.pd, QPInitAttr(scq=side.cq, rcq=side.cq, cap=QPCap(2**24))),
            PyverbsRDMAError,
            "max_",
        ),
    ],
)
def test_mistake_is_named(make_side, call, error, message):
    side = make_side()
    with pytest.raises(error, match=message):
        call(side)


def test_unknown_device_lists_the_known_ones(device_name):
    with pytest.raises(PyverbsRDMAError, match=device_name) as caught:
        Context(name="absent0")
    assert caught.value.error_code == errno.ENODEV
    assert str(caught.value).count("No such device") == 1


def test_errors_carry_their_code_between_processes():
    copy = pickle.loads(pickle.dumps(PyverbsRDMAError("Failed", errno.EINVAL)))
    assert (str(copy), copy.error_code) == ("Failed. Errno: 22, Invalid argument", errno.EINVAL)
    assert PyverbsUserError("no").error_code == PyverbsError("no").error_code == -1


@pytest.mark.rdma_strict_off("loopback-listener", "ah-destroyed")
def test_random_calls_never_crash(device_name):
    rounds = 25 if verbsmith.driver_name() == "soft" else 4
    accepted = run_program(f"from random_calls import play; print(play({device_name!r}, range({rounds})))")
    assert int(accepted) > 50 * rounds
