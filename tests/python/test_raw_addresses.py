"""An address is only a number, and may outlive its memory."""

import ctypes
import mmap

import pytest
from rdma import FULL_ACCESS, completions, skip_if_unsupported, succeeded

import pyverbs.enums as e
from pyverbs import mem_alloc
from pyverbs.addr import AH
from pyverbs.cq import WC
from pyverbs.mr import MR
from pyverbs.pyverbs_error import PyverbsUserError
from pyverbs.qp import DataBuffer
from pyverbs.wr import SGE, SendWR

SIZE = 1 << 28  # so large that nothing is mapped in its middle soon after


def build(side, add):
    side.qp.wr_start()
    side.qp.wr_send()
    add(side.qp)


FOLLOWERS = {
    "MR.read": lambda side, mr: mr.read(8, 0),
    "MR.write": lambda side, mr: mr.write(b"x"),
    "memoryview": lambda side, mr: memoryview(mr),
    "SGE.read": lambda side, mr: SGE(mr.buf, 8, mr.lkey).read(8, 0),
    "inline send": lambda side, mr: side.qp.post_send(
        SendWR(sg=[SGE(mr.buf, 8, 0)], send_flags=e.IBV_SEND_INLINE)
    ),
    "inline rows": lambda side, mr: side.qp.post_send_many(mr.buf, 8, 0, send_flags=e.IBV_SEND_INLINE),
    "inline data": lambda side, mr: build(side, lambda qp: qp.wr_set_inline_data(mr.buf, 8)),
    "inline list": lambda side, mr: build(
        side, lambda qp: qp.wr_set_inline_data_list(1, [DataBuffer(mr.buf, 8)])
    ),
    "TSO header": lambda side, mr: build(side, lambda qp: qp.wr_send_tso(mr.buf, 8, 100)),
    "route header": lambda side, mr: AH(side.pd, wc=WC(), grh=mr.buf),
    "mem_alloc.read": lambda side, mr: mem_alloc.read(mr.buf, 8),
    "mem_alloc.write": lambda side, mr: mem_alloc.writebe32(mr.buf, 1),
}


@pytest.mark.parametrize("follow", FOLLOWERS.values(), ids=FOLLOWERS)
def test_an_address_whose_memory_is_gone_is_not_followed(make_pair, follow):
    side = make_pair(operations=e.IBV_QP_EX_WITH_SEND)[0]
    with mmap.mmap(-1, SIZE) as mapping:
        mr = MR(side.pd, 64, FULL_ACCESS, ctypes.addressof(ctypes.c_char.from_buffer(mapping, SIZE // 2)))
    with pytest.raises(PyverbsUserError, match="not mapped"):
        follow(side, mr)


def moved(pd, mr):
    with skip_if_unsupported():
        mr.rereg(e.IBV_REREG_MR_CHANGE_TRANSLATION, addr=mr.buf + 8, length=8)
    return mr


@pytest.mark.parametrize("borrow", [lambda pd, mr: MR(pd, 8, FULL_ACCESS, mr.buf + 8), moved])
def test_an_address_within_a_region_keeps_that_memory(pair, borrow):
    sender, receiver = pair
    original = MR(sender.pd, 64, FULL_ACCESS)
    original.write(b"abcdefgh", offset=8)
    nearer = MR(sender.pd, 1, FULL_ACCESS, original.buf + 1)
    mr = borrow(sender.pd, original)
    del original, nearer
    receiver.post_recv()
    sender.qp.post_send(SendWR(sg=[SGE(mr.buf, 8, mr.lkey)]))
    succeeded(sender.cq)
    succeeded(receiver.cq)
    assert receiver.mr.read(8, 0) == mr.read(8, 0) == b"abcdefgh"


@pytest.mark.parametrize(
    ("allocate", "release"),
    [
        (lambda: mem_alloc.mmap(length=4096), lambda address: mem_alloc.munmap(address, 1)),
        (lambda: mem_alloc.malloc(4096), mem_alloc.free),
        (lambda: mem_alloc.posix_memalign(4096), mem_alloc.free),
    ],
    ids=["mmap", "malloc", "posix_memalign"],
)
def test_releasing_memory_closes_its_regions_and_no_others(pair, allocate, release):
    sender, receiver = pair
    addresses = allocate(), allocate()
    gone, kept = (MR(receiver.pd, 64, FULL_ACCESS, address + 64) for address in addresses)
    request = sender.request(opcode=e.IBV_WR_RDMA_WRITE)
    request.set_wr_rdma(gone.rkey, gone.buf)
    release(addresses[0])
    sender.qp.post_send(request)
    assert completions(sender.cq, 1)[0].status == e.IBV_WC_REM_ACCESS_ERR
    with pytest.raises(PyverbsUserError, match="is closed"):
        gone.read(1, 0)
    assert len(kept.read(1, 0)) == 1
    release(addresses[1])


def test_only_what_was_allocated_is_freed():
    address = mem_alloc.malloc(64)
    with pytest.raises(PyverbsUserError, match="not from malloc"):
        mem_alloc.free(address + 8)
    mem_alloc.free(address)
    with pytest.raises(PyverbsUserError, match="freed already"):
        mem_alloc.free(address)
    mem_alloc.free(0)
