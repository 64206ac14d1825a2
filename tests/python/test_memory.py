"""Memory regions, device memory, imports, allocators and raw memory."""

import array
import ctypes
import errno
import os

import numpy as np
import pytest
from rdma import FULL_ACCESS, completions, skip_if_unsupported

import pyverbs.enums as e
from pyverbs import mem_alloc
from pyverbs.cq import CQ
from pyverbs.device import DM, AllocDmAttr, Context
from pyverbs.dmabuf import DmaBuf
from pyverbs.mr import DMMR, MR, DmaBufMR
from pyverbs.pd import PD, ParentDomain, ParentDomainContext, ParentDomainInitAttr
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError
from pyverbs.qp import QP, QPCap, QPInitAttr
from pyverbs.wr import SGE


@pytest.mark.parametrize(
    "data", [b"abcd", "abcd", bytearray(b"abcd"), memoryview(b"abcd"), array.array("B", b"abcd")]
)
def test_write_takes_any_buffer(pd, data):
    mr = MR(pd, 8, FULL_ACCESS)
    mr.write(data, 3, 1)
    assert mr.read(8, 0) == b"\0abc\0\0\0\0"


@pytest.mark.parametrize(("length", "offset"), [(65, 0), (1, 64), (-1, 0), (1, -1), (2**63 - 1, 2**63 - 1)])
def test_access_outside_the_region_is_refused(pd, length, offset):
    mr = MR(pd, 64, FULL_ACCESS)
    with pytest.raises(PyverbsUserError, match="64 bytes"):
        mr.read(length, offset)
    with pytest.raises(PyverbsUserError, match="64 bytes"):
        mr.write(b"x", length, offset)
    with pytest.raises((PyverbsUserError, OverflowError)):
        SGE(mr.buf, 64, mr.lkey).read(length, offset)
    assert bytes(mr) == bytes(64)


def test_missing_access_flag_is_named(pd):
    with pytest.raises(PyverbsRDMAError, match=r"(?i)local_write") as caught:
        MR(pd, 64, e.IBV_ACCESS_REMOTE_WRITE)
    assert caught.value.error_code == errno.EINVAL


def test_rereg_withdraws_access(pair):
    writer, owner = pair
    with skip_if_unsupported():
        owner.mr.rereg(e.IBV_REREG_MR_CHANGE_ACCESS, access=e.IBV_ACCESS_LOCAL_WRITE)
    request = writer.request(opcode=e.IBV_WR_RDMA_WRITE)
    request.set_wr_rdma(owner.mr.rkey, owner.mr.buf)
    writer.qp.post_send(request)
    assert completions(writer.cq, 1)[0].status == e.IBV_WC_REM_ACCESS_ERR


def test_rereg_moves_to_other_memory_and_another_pd(ctx, pd):
    mr, other, memory = MR(pd, 64, FULL_ACCESS), PD(ctx), bytearray(b"new")
    with skip_if_unsupported():
        mr.rereg(e.IBV_REREG_MR_CHANGE_TRANSLATION | e.IBV_REREG_MR_CHANGE_PD, other, memory, 3)
    pd.close()
    assert (mr.length, mr.read(3, 0)) == (3, b"new")
    other.close()
    with pytest.raises(PyverbsUserError, match="closed"):
        mr.read(3, 0)


def test_device_memory(ctx, pd):
    with skip_if_unsupported():
        dm = DM(ctx, AllocDmAttr(64))
    region = DMMR(pd, 32, e.IBV_ACCESS_ZERO_BASED | e.IBV_ACCESS_LOCAL_WRITE, dm, 16)
    region.write(b"ab", 4, 4)
    assert dm.copy_from_dm(20, 4) == region.read(4, 4) == b"ab\0\0"
    with pytest.raises(PyverbsRDMAError, match="within"):
        region.read(4, 32)
    with pytest.raises(BufferError):
        memoryview(region)


def test_imported_region_shares_its_keys(ctx, pd):
    original = MR(pd, 64, FULL_ACCESS)
    original.write(b"shared")
    with skip_if_unsupported(), Context(cmd_fd=os.dup(ctx.cmd_fd)) as other:
        imported = MR(PD(other, handle=pd.handle), handle=original.handle, address=original.buf)
        assert (imported.rkey, imported.read(6, 0)) == (original.rkey, b"shared")
        imported.unimport()
    with pytest.raises(PyverbsUserError, match="not imported"):
        original.unimport()
    assert original.read(6, 0) == b"shared"


def test_parent_domain_returns_all_that_it_allocates(ctx, pd):
    def allocate(_pd, context, size, alignment, _type):
        context.user_data.append(mem_alloc.posix_memalign(size, max(alignment, 8)))
        return context.user_data[-1]

    def release(_pd, context, address, _type):
        context.user_data.remove(address)
        mem_alloc.free(address)

    held = []
    with skip_if_unsupported():
        parent = ParentDomain(ctx, ParentDomainInitAttr(pd, ParentDomainContext(pd, allocate, release, held)))
    cq = CQ(ctx, 8)
    qp = QP(parent, QPInitAttr(e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap()))
    assert held
    qp.close()
    assert not held


def test_dmabuf_reports_the_real_error(pd):
    with pytest.raises(PyverbsRDMAError, match="renderD1128") as caught:
        DmaBuf(4096, gpu=1000)
    assert caught.value.error_code == errno.ENOENT
    with open(os.devnull) as not_a_dmabuf, pytest.raises(PyverbsRDMAError, match="dma-buf"):
        DmaBufMR(pd, 4096, FULL_ACCESS, not_a_dmabuf.fileno())


def test_raw_memory():
    address = mem_alloc.mmap(length=4096)
    mem_alloc.writebe32(address, 0x01020304, 1)
    mem_alloc.writebe64(address, 5, 1)
    mem_alloc.write(address, "a", 2, 16)
    assert mem_alloc.read(address, 18) == bytes(4) + b"\1\2\3\4" + bytes(7) + b"\5a\0"
    assert mem_alloc.read32(address, 1) == array.array("I", b"\1\2\3\4")[0]
    mem_alloc.madvise(address, 4096)
    assert mem_alloc.read64(address, 1) == 0
    mem_alloc.munmap(address, 4096)
    with pytest.raises(PyverbsUserError):
        mem_alloc.read(0, 8)
    with pytest.raises(MemoryError):
        mem_alloc.malloc(2**62)


@pytest.mark.parametrize("spell", [int, np.uint64, ctypes.c_void_p])
def test_any_kind_of_integer_is_an_address(pd, spell):
    original = MR(pd, 64, FULL_ACCESS)
    assert MR(pd, 8, FULL_ACCESS, spell(original.buf)).buf == original.buf
