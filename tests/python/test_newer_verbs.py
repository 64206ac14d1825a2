"""What pyverbs gained after release 59: extended registration, buffers, DMA handles and counters."""

import errno
import os
import pathlib

import pytest
from rdma import FULL_ACCESS, run_program, skip_if_unsupported, succeeded, until

import pyverbs
import pyverbs.enums as e
import verbsmith
from pyverbs import dma_util
from pyverbs.comp_cntr import CompCntr, CompCntrInitAttr
from pyverbs.device import DM, AllocDmAttr, DeviceAttr, translate_event_type
from pyverbs.mr import MR, Buf, BufMR, DMAHandle, DmaHandleInitAttr, MREx
from pyverbs.pd import PD, ParentDomain, ParentDomainInitAttr
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError
from pyverbs.qp import QPAttachCompCntrAttr

soft_only = pytest.mark.skipif(verbsmith.driver_name() != "soft", reason="it is about the soft device")
SCRIPTED_CARD = pathlib.Path(__file__).resolve().parents[2] / "build/tests/scripted_mlx5"


def refusal(call, *arguments, **options):
    with pytest.raises(PyverbsRDMAError) as caught:
        call(*arguments, **options)
    return caught.value.error_code


def write_into(region, sender, address=None):
    sender.mr.write(b"newer")
    request = sender.request(5, opcode=e.IBV_WR_RDMA_WRITE)
    request.set_wr_rdma(region.rkey, region.buf if address is None else address)
    sender.qp.post_send(request)
    succeeded(sender.cq)
    return region.read(5)


def test_the_version_is_verbsmiths():
    assert pyverbs.__version__ == verbsmith.__version__


def test_an_extended_region_allocates_or_takes_memory(pair):
    sender, receiver = pair
    with skip_if_unsupported():
        region = MREx(receiver.pd, 64, FULL_ACCESS)
    assert write_into(region, sender) == b"newer"

    memory = bytearray(64)
    region = MREx(receiver.pd, access=FULL_ACCESS, address=memory)
    assert (region.length, write_into(region, sender), memory[:5]) == (64, b"newer", b"newer")
    with pytest.raises(PyverbsUserError, match="read-only"):
        MREx(receiver.pd, access=FULL_ACCESS, address=b"constant")

    assert write_into(MREx(receiver.pd, 64, FULL_ACCESS, iova=1 << 20), sender, 1 << 20) == b"newer"
    assert refusal(MREx, receiver.pd, 64, address=memory, fd=0, iova=0) == errno.EINVAL


@soft_only
def test_an_implicit_extended_region_covers_all_memory(pd):
    assert MREx(pd, access=e.IBV_ACCESS_ON_DEMAND, implicit=True).length == 2**64 - 1


@pytest.mark.parametrize("extended", [False, True])
def test_a_region_of_a_buffer(pair, extended):
    sender, receiver = pair
    with skip_if_unsupported():
        buffer = Buf(receiver.pd, 8192)

    def register(pd, length, offset):
        if extended:
            return MREx(pd, length, FULL_ACCESS, buffer.addr + offset, buf=buffer)
        return BufMR(pd, buffer, length, FULL_ACCESS, offset)

    region = register(receiver.pd, 100, 4096)
    assert (buffer.size, region.buf, region.length) == (8192, buffer.addr + 4096, 100)
    assert write_into(region, sender) == b"newer"
    assert refusal(register, receiver.pd, 4097, 4096) == errno.EINVAL
    with pytest.raises(PyverbsRDMAError, match="offset 0, and the buffer has 8192 bytes"):
        register(receiver.pd, 9000, 0)
    assert refusal(register, PD(receiver.ctx), 8, 0) == errno.EINVAL
    assert refusal(buffer.export_dmabuf_fd) == errno.ENODATA

    view = memoryview(region)
    buffer.close()
    assert repr(region).startswith("<closed")
    receiver.ctx.close()
    assert view[:5] == b"newer"


def test_a_dma_handle_takes_only_possible_hints(pair):
    sender, receiver = pair
    mask = sum(e.ibv_dmah_init_attr_mask)
    hints = DmaHandleInitAttr(mask, min(os.sched_getaffinity(0)), 2, e.IBV_TPH_MEM_TYPE_VM)
    assert "IBV_TPH_MEM_TYPE_VM" in str(hints)
    with skip_if_unsupported():
        handle = DMAHandle(receiver.ctx, hints)
    assert write_into(MREx(receiver.pd, 64, FULL_ACCESS, dmah=handle), sender) == b"newer"
    assert refusal(MREx, sender.pd, 64, dmah=handle) == errno.EINVAL
    hints.ph = 4
    assert refusal(DMAHandle, receiver.ctx, hints) == errno.EINVAL


@soft_only
def test_a_parent_domain_takes_a_mask(ctx, pd):
    allowing = e.IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC
    assert Buf(ParentDomain(ctx, ParentDomainInitAttr(pd, comp_mask=allowing)), 64).size == 64
    assert refusal(ParentDomain, ctx, ParentDomainInitAttr(pd, comp_mask=1 << 20)) == errno.EOPNOTSUPP
    with pytest.raises(PyverbsUserError, match="pd_context is None"):
        ParentDomainInitAttr(pd, comp_mask=e.IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS)


def test_a_counter_is_set_and_added_to(ctx):
    with skip_if_unsupported():
        limits = ctx.query_comp_cntr_caps()
        counter = CompCntr(ctx, CompCntrInitAttr())
    assert limits.max_counters > 0 and limits.max_value >= 2**31 - 1
    counter.set(5)
    counter.inc(2)
    counter.set_err(30)
    counter.inc_err(1)
    until(lambda: (counter.read(), counter.read_err()) == (7, 31))
    with pytest.raises(OverflowError):
        counter.inc(-1)


def test_a_counter_counts_for_as_long_as_its_qp_lives(make_side):
    sender, receiver = make_side(), make_side()
    with skip_if_unsupported():
        sends, receives = CompCntr(sender.ctx, CompCntrInitAttr()), CompCntr(receiver.ctx, CompCntrInitAttr())
    of_sends = QPAttachCompCntrAttr(op_mask=e.IBV_QP_ATTACH_COMP_CNTR_OP_SEND)
    assert refusal(receiver.qp.attach_comp_cntr, sends, of_sends) == errno.EINVAL
    sender.qp.attach_comp_cntr(sends, of_sends)
    receiver.qp.attach_comp_cntr(receives, QPAttachCompCntrAttr(op_mask=e.IBV_QP_ATTACH_COMP_CNTR_OP_RECV))
    sender.connect(receiver)
    receiver.connect(sender)
    receives.close()
    for _ in range(3):
        receiver.post_recv()
        sender.send(b"one")
        succeeded(receiver.cq)
    until(lambda: sends.read() == 3)


@soft_only
def test_port_speed_and_device_memory(ctx):
    assert ctx.query_port_speed(1) == 1000
    assert refusal(ctx.query_port_speed, 2) == errno.EINVAL
    assert refusal(DM(ctx, AllocDmAttr(64)).export_dmabuf_fd) == errno.EOPNOTSUPP
    assert translate_event_type(20) == "IBV_EVENT_DEVICE_SPEED_CHANGE"


def test_registers_get_the_value_as_it_is(pd):
    page = MR(pd, 16)
    dma_util.mmio_write64_as_be(page.buf, 0x0102030405060708)
    dma_util.udma_to_dev_barrier()
    dma_util.mmio_write32_as_be(page.buf + 8, 0x090A0B0C)
    dma_util.udma_from_dev_barrier()
    assert memoryview(page).cast("Q")[0] == 0x0102030405060708
    assert memoryview(page).cast("I")[2:].tolist() == [0x090A0B0C, 0]
    assert refusal(dma_util.mmio_write64_as_be, page.buf + 4, 0) == errno.EINVAL
    with pytest.raises(PyverbsUserError, match="not mapped"):
        dma_util.mmio_write32_as_be(8, 0)


def test_a_firmware_version_prints_as_text():
    attributes = DeviceAttr()
    attributes.fw_version = "1\x1b[31m\nforged"
    assert attributes.fw_version == "1\x1b[31m\nforged"
    assert r": 1\x1b[31m\nforged" in str(attributes)


def test_on_an_old_kernel_a_child_lacks_the_pages_of_an_open_region(monkeypatch):
    # The scripted kernel has no netlink, so libibverbs takes it for one that does not copy pinned pages.
    kernel = SCRIPTED_CARD / "libscripted_mlx5_kernel.so"
    # After ASan's runtime, which must be the first.
    others = "" if "VERBSMITH_CARD" in os.environ else os.environ.get("LD_PRELOAD", "")
    monkeypatch.setenv("LD_PRELOAD", f"{others} {kernel}")
    monkeypatch.setenv("SYSFS_PATH", str(SCRIPTED_CARD / "sysfs"))
    monkeypatch.setenv("VERBSMITH_DRIVER", "system")
    if not kernel.exists():
        pytest.skip("the C++ tests are not built")
    program = """
        import pathlib, re
        from pyverbs.device import Context
        from pyverbs.mr import MR
        from pyverbs.pd import PD

        def is_left_out(address):
            maps = pathlib.Path("/proc/self/smaps").read_text()
            for start, end, flags in re.findall("(?ms)^([0-9a-f]+)-([0-9a-f]+) .*?^VmFlags:(.*?)$", maps):
                if int(start, 16) <= address < int(end, 16):
                    return "dc" in flags.split()

        pd = PD(Context(name="mlx5_0"))
        own, callers = MR(pd, 100), MR(pd, address=bytearray(100))
        view, address = memoryview(own), own.buf
        print(is_left_out(address), is_left_out(callers.buf))
        own.close()
        print(is_left_out(address))
    """
    assert run_program(program).split() == ["True", "False", "False"]
