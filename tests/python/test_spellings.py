"""Programs written for any release of pyverbs keep working."""

import importlib

import pytest
from rdma import own_route, skip_if_unsupported

import pyverbs.enums as e
from pyverbs.addr import AH
from pyverbs.cq import CQ
from pyverbs.device import DM, AllocDmAttr, Context
from pyverbs.mr import MR, MREx
from pyverbs.pd import PD
from pyverbs.wr import SGE, SendWR

ENTRIES = [SGE(4096, 8, 1)]
NEXT = SendWR(wr_id=9)


@pytest.mark.parametrize(
    ("arguments", "keywords", "expected"),
    [
        ((ENTRIES,), {}, (0, e.IBV_SEND_SIGNALED, None)),
        ((ENTRIES,), {"send_flags": 0}, (0, 0, None)),
        ((ENTRIES, e.IBV_SEND_FENCE), {}, (0, e.IBV_SEND_FENCE, None)),
        ((ENTRIES, e.IBV_SEND_FENCE, NEXT), {}, (0, e.IBV_SEND_FENCE, NEXT)),
        ((ENTRIES, 0), {"next_wr": NEXT}, (0, 0, NEXT)),
        ((77, ENTRIES), {}, (77, e.IBV_SEND_SIGNALED, None)),
        ((77, ENTRIES, e.IBV_SEND_FENCE, NEXT), {}, (77, e.IBV_SEND_FENCE, NEXT)),
    ],
)
def test_send_request_with_and_without_imm_data(arguments, keywords, expected):
    request = SendWR(1, e.IBV_WR_SEND, 1, *arguments, **keywords)
    assert (request.imm_data, request.send_flags, request.next_wr) == expected
    assert [entry.addr for entry in request.sg_list] == [4096]


@pytest.mark.parametrize(
    ("module", "kind", "member", "value", "count"),
    [
        ("enums", "ibv_qp_type", "IBV_QPT_RC", 2, 7),
        ("libibverbs_enums", "ibv_qp_state", "IBV_QPS_RESET", 0, 8),
        ("libibverbs_enums", "ibv_send_flags", "IBV_SEND_IP_CSUM", 16, 5),
        ("cm_enums", "rdma_cm_event_type", "RDMA_CM_EVENT_ESTABLISHED", 9, 20),
        ("librdmacm_enums", "rdma_port_space", "RDMA_PS_TCP", 0x106, 4),
    ],
)
def test_enum_modules_have_flat_names_and_classes(module, kind, member, value, count):
    names = vars(importlib.import_module(f"pyverbs.{module}"))
    assert names[member] is names[kind][member]
    assert (names[member], len(list(names[kind]))) == (value, count)


@pytest.mark.parametrize("module", ["enums", "cm_enums"])
def test_list_of_an_enum_has_every_member(module):
    kinds = [
        kind for kind in vars(importlib.import_module(f"pyverbs.{module}")).values() if isinstance(kind, type)
    ]
    assert kinds
    for kind in kinds:
        assert [member.name for member in kind] == list(kind.__members__)


def test_renamed_keywords(ctx):
    for pd in PD(context=ctx), PD(creator=ctx):
        assert MR(pd=pd, length=8, access=0).length == MR(creator=pd, length=8, access=0).length == 8


def test_short_data_is_filled_with_zeros(pd):
    mr = MR(pd, 8)
    mr.write(b"x" * 8, 8)
    mr.write(b"ab", 6)
    assert mr.read(8, 0) == b"ab\0\0\0\0xx"


def test_floats_as_lengths(ctx, pd):
    mr = MR(pd, 16 / 2)
    mr.write("abcd", 4.0, 2.0)
    assert mr.read(8 / 4, 4.0) == b"cd"
    assert SGE(mr.buf, 8.0, mr.lkey).length == 8
    assert CQ(ctx, 15 / 2).cqe >= 8
    with pytest.raises(TypeError, match="whole"):
        mr.read(1.5, 0)


@pytest.mark.parametrize(
    "create",
    [
        lambda ctx, **extra: Context(name=ctx.name, **extra),
        lambda ctx, **extra: PD(ctx, **extra),
        lambda ctx, **extra: MR(PD(ctx), 64, **extra),
        lambda ctx, **extra: MREx(PD(ctx), 64, **extra),
        lambda ctx, **extra: DM(ctx, AllocDmAttr(64), **extra),
        lambda ctx, **extra: AH(PD(ctx), attr=own_route(ctx), **extra),
    ],
)
def test_unknown_keywords_are_ignored_where_pyverbs_takes_any(ctx, create):
    with skip_if_unsupported():
        create(ctx, of_a_subclass=1).close()
