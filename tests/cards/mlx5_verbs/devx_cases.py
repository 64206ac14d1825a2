"""pyverbs' DevX classes, and the ordinary mistakes with each kind of mlx5 resource. They need the card."""

import errno
import inspect
import os
import struct
import threading

import pytest
from mlx5_rig import PATIENCE, Rig, command, number_of, until

import pyverbs.enums as e
from pyverbs import mem_alloc
from pyverbs.base import Resource
from pyverbs.cq import CqInitAttrEx
from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.providers.mlx5.mlx5dv import (
    Mlx5CQ,
    Mlx5Cqe64,
    Mlx5DevxCmdComp,
    Mlx5DevxObj,
    Mlx5PP,
    Mlx5UAR,
    Mlx5UMEM,
    Mlx5VAR,
    Wqe,
    WqeCtrlSeg,
    WqeDataSeg,
)
from pyverbs.providers.mlx5.mlx5dv_event import EventChannel, EventFD
from pyverbs.providers.mlx5.mlx5dv_mkey import Mlx5Mkey
from pyverbs.providers.mlx5.mlx5dv_sched import Mlx5dvSchedAttr, Mlx5dvSchedLeaf, Mlx5dvSchedNode
from pyverbs.pyverbs_error import (
    PyverbsDevxError,
    PyverbsError,
    PyverbsRDMAError,
    PyverbsTimeoutError,
    PyverbsUserError,
)

COMPLETION, CQ_ERROR, QUERY_QP, RTS = 0, 4, 0x50B, 3


@pytest.fixture
def rig():
    made = Rig()
    yield made
    made.ctx.close()


def post_writes(rig, qp, count):
    ring, mr = rig.umem.umem_addr + rig.SEND_RING, rig.mr
    for index in range(count):
        control = WqeCtrlSeg(
            index, dv.MLX5_OPCODE_RDMA_WRITE, 0, number_of(qp), dv.MLX5_WQE_CTRL_CQ_UPDATE, 3
        )
        Wqe(
            [control, struct.pack(">QI4x", mr.buf + 512, mr.rkey), WqeDataSeg(5, mr.lkey, mr.buf)],
            ring + 64 * index,
        )
    mem_alloc.writebe32(rig.umem.umem_addr + rig.QP_RECORD, count, dv.MLX5_SND_DBR)


def test_queues_of_devx_carry_a_write_and_raise_its_event(rig):
    cq, channel = rig.devx_cq(), EventChannel(rig.ctx)
    qp = rig.devx_qp(cq)
    channel.subscribe([COMPLETION], cookie=99, obj=cq)
    with pytest.raises(PyverbsTimeoutError):
        channel.get_event(timeout=0)
    mem_alloc.writebe32(rig.umem.umem_addr + rig.CQ_RECORD, 0, 1)  # which arms it
    rig.mr.write(b"hello", 5)
    post_writes(rig, qp, 1)
    event = channel.get_event(timeout=PATIENCE)
    assert (event.cookie, len(event.data)) == (99, 64)
    entry = Mlx5Cqe64(rig.umem.umem_addr)
    assert (entry.opcode, entry.owner, entry.wqe_counter, entry.is_empty()) == (dv.MLX5_CQE_REQ, 0, 0, False)
    assert rig.mr.read(5, 512) == b"hello"
    dump = entry.dump()
    rig.ctx.close()
    assert entry.dump() == dump and len(dump.split()) == 16


def test_an_overrun_reaches_a_channel_and_an_eventfd(rig):
    cq, channel, counter = rig.devx_cq(), EventChannel(rig.ctx), EventFD()
    channel.subscribe([CQ_ERROR], cookie=1, obj=cq)
    channel.subscribe(CQ_ERROR, obj=cq, fd=counter)
    qp = rig.devx_qp(cq)
    post_writes(rig, qp, 5)
    assert channel.get_event(fd=counter, timeout=PATIENCE) == 1
    entry = channel.get_event(timeout=PATIENCE).data
    overrun = 1
    assert (entry[1], int.from_bytes(entry[32:36], "big"), entry[43]) == (CQ_ERROR, number_of(cq), overrun)


def test_closing_a_channel_ends_its_wait(rig):
    channel, errors = EventChannel(rig.ctx), []

    def wait():
        with pytest.raises(PyverbsError) as ended:
            channel.get_event(timeout=PATIENCE)
        errors.append(ended.value)

    waiter = threading.Thread(target=wait)
    waiter.start()
    channel.close()
    waiter.join()
    assert errors and not isinstance(errors[0], PyverbsTimeoutError)


def test_a_query_answers_alike_at_once_and_later(rig):
    cq = rig.devx_cq()
    qp, answers = rig.devx_qp(cq), Mlx5DevxCmdComp(rig.ctx)
    query = command(QUERY_QP, (0x48, 24, number_of(qp)), size=16)
    answer = qp.query(query, 0x110)
    assert (answer[24] >> 4, answer[34] >> 3 & 15) == (RTS, 4)  # the second is log_sq_size
    qp.query_async(query, 0x110, 7, answers)
    assert answers.get_async_cmd_comp(0x110, timeout=PATIENCE) == (7, answer)
    qp.query_async(command(QUERY_QP, (0x48, 24, 1), size=16), 16, 8, answers)
    wr_id, refusal = answers.get_async_cmd_comp(timeout=PATIENCE)
    assert wr_id == 8 and refusal[0] != 0


def test_a_refused_command_reports_its_opcode_status_and_syndrome(rig):
    with pytest.raises(PyverbsDevxError, match=r"0x400.*status 0x[35] \(.*\), syndrome 0x0") as refusal:
        Mlx5DevxObj(rig.ctx, command(0x400), 16)
    error = refusal.value
    assert (error.error_code, error.opcode, error.syndrome) == (errno.EREMOTEIO, 0x400, 0)
    assert f"status {error.status:#x}" in str(error)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda ctx: ctx.devx_general_cmd(16, 16), TypeError, "must be bytes"),
        (lambda ctx: ctx.devx_general_cmd(b"", 16), PyverbsRDMAError, "not 0"),
        (lambda ctx: ctx.devx_general_cmd(bytes(70000), 16), PyverbsRDMAError, "not 70000"),
        (lambda ctx: ctx.devx_general_cmd(command(0x100), 1 << 40), PyverbsRDMAError, "answer"),
        (lambda ctx: ctx.devx_general_cmd(command(0x100), -1), OverflowError, "outlen"),
        (lambda ctx: Mlx5PP(ctx, bytes(70000)), PyverbsRDMAError, "70000 bytes"),
        (lambda ctx: Mlx5UMEM(ctx, 0), PyverbsRDMAError, "at least one"),
        (lambda ctx: Mlx5UMEM(ctx, 64, alignment=48), PyverbsUserError, "power of two"),
        (lambda ctx: Mlx5UMEM(ctx, 64, bytearray(8)), PyverbsUserError, "has 8 bytes"),
        (
            lambda ctx: Mlx5UMEM(ctx, 8, bytes(8), access=e.IBV_ACCESS_LOCAL_WRITE),
            PyverbsUserError,
            "read-only",
        ),
        (lambda ctx: Mlx5Cqe64(0), PyverbsUserError, "is 0"),
        (lambda ctx: EventChannel(ctx).subscribe([CQ_ERROR]), PyverbsUserError, "cookie"),
        (lambda ctx: EventChannel(ctx).subscribe([1 << 16], 1), OverflowError, "65535"),
        (lambda ctx: Mlx5dvSchedLeaf(ctx, Mlx5dvSchedAttr()), PyverbsRDMAError, "needs a parent"),
    ],
)
def test_bad_arguments_are_named(rig, call, error, words):
    with pytest.raises(error, match=words):
        call(rig.ctx)


def test_a_umem_is_aligned_as_asked(rig):
    assert Mlx5UMEM(rig.ctx, 100, alignment=1 << 20).umem_addr % (1 << 20) == 0


def test_an_import_shows_the_original_and_leaves_it_alive(rig):
    var, cq = Mlx5VAR(rig.ctx), rig.devx_cq()
    if "LIBMLX5_IS_NEWEST" not in os.environ:
        with pytest.raises(PyverbsRDMAError, match="has no mlx5dv_var_export: it needs a newer rdma-core"):
            var.export()
        return
    twin = Mlx5VAR.import_var(rig.ctx, var.export())
    assert twin.to_dict() == var.to_dict() and len(var.export()) == Mlx5VAR.get_export_size()
    with pytest.raises(PyverbsUserError, match="was imported"):
        twin.free()
    with pytest.raises(PyverbsRDMAError, match="bytes, not 1"):
        Mlx5VAR.import_var(rig.ctx, b"x")
    umem = Mlx5UMEM.import_umem(rig.ctx, rig.umem.export())
    assert (umem.umem_id, umem.umem_addr) == (rig.umem.umem_id, None)
    umem.unimport_umem()
    Mlx5DevxObj.import_obj(rig.ctx, cq.export()).unimport_obj()
    assert number_of(rig.devx_qp(cq))


def root_of(rig):
    return Mlx5dvSchedNode(rig.ctx, Mlx5dvSchedAttr())


RECIPES = {
    "Mlx5QP": Rig.looped,
    "Mlx5CQ": lambda rig: Mlx5CQ(rig.ctx, CqInitAttrEx(), None),
    "Mlx5DevxObj": Rig.devx_cq,
    "Mlx5DevxCmdComp": lambda rig: Mlx5DevxCmdComp(rig.ctx),
    "Mlx5UMEM": lambda rig: Mlx5UMEM(rig.ctx, 64),
    "Mlx5UAR": lambda rig: Mlx5UAR(rig.ctx),
    "Mlx5VAR": lambda rig: Mlx5VAR(rig.ctx),
    "Mlx5PP": lambda rig: Mlx5PP(rig.ctx, bytes(48)),
    "Mlx5Mkey": lambda rig: Mlx5Mkey(rig.pd, dv.MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, 4),
    "Mlx5dvSchedNode": root_of,
    "Mlx5dvSchedLeaf": lambda rig: Mlx5dvSchedLeaf(rig.ctx, Mlx5dvSchedAttr(root_of(rig))),
    "EventChannel": lambda rig: EventChannel(rig.ctx),
}


def members_that_work(resource):
    """Reads each attribute, and calls each method of the object's own with 1 for each argument."""
    harmless = {*dir(Resource), "comp_channel", "cq_context", "ind_table", "open"}
    harmless |= {"destroy", "dereg", "free", *(name for name in dir(resource) if name.startswith("unimport"))}
    working = []
    for name in dir(resource):
        if (
            name in harmless
            or name[0] == "_"
            or isinstance(inspect.getattr_static(resource, name), staticmethod)
        ):
            continue
        try:
            member = getattr(resource, name)
            if callable(member):
                parameters = inspect.signature(member).parameters.values()
                member(*[1 for parameter in parameters if parameter.default is parameter.empty])
            working.append(name)
        except (PyverbsUserError, TypeError):
            continue
    return working


@pytest.mark.parametrize("kind", RECIPES)
def test_it_closes_with_its_context_and_then_refuses_every_use(rig, kind):
    resource = RECIPES[kind](rig)
    assert members_that_work(type(resource).__new__(type(resource))) == []
    assert str(resource)
    rig.ctx.close()
    assert members_that_work(resource) == []
    assert kind in str(resource)
    with pytest.raises(PyverbsUserError, match="closed"):
        RECIPES[kind](rig)


def test_dropping_everything_in_any_order_leaves_no_descriptor():
    def descriptors():
        return sorted(os.listdir("/proc/self/fd"))

    def use_and_drop():
        rig = Rig()
        cq = rig.devx_cq()
        qp = rig.devx_qp(cq)
        del rig.umem, cq
        qp.close()

    use_and_drop()
    before = descriptors()
    use_and_drop()
    until(lambda: descriptors() == before)
