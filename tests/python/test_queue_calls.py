"""Scoped polls, rate limits, counters and raw addresses of queues."""

import ctypes
import errno
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest
from cm_peers import join, listening
from rdma import skip_if_unsupported, succeeded, until

import pyverbs.enums as e
from pyverbs.cmid import CMID, AddrInfo
from pyverbs.comp_cntr import CompCntr, CompCntrInitAttr
from pyverbs.pyverbs_error import PyverbsError, PyverbsRDMAError, PyverbsUserError
from pyverbs.qp import QPAttachCompCntrAttr, QPCap, QPInitAttr, QPRateLimitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.wr import SendWR


@pytest.fixture
def receiver(make_pair):
    """A side whose extended CQ has the receives 1, 2 and 3."""
    sender, receiver = make_pair(extended_cq=True)
    sent = []
    for wr_id in 1, 2, 3:
        receiver.post_recv(wr_id)
        sender.send(b"x" * wr_id)
    until(lambda: sent.extend(drain(sender.cq)) or len(sent) == 3)
    return receiver


def drain(cq):
    with cq.batch() as entries:
        return [entry.wr_id for entry in entries]


def test_a_scoped_batch_visits_every_entry(receiver):
    with receiver.cq.batch() as entries:
        assert [(entry.wr_id, entry.read_byte_len()) for entry in entries] == [(1, 1), (2, 2), (3, 3)]
    assert drain(receiver.cq) == []


def test_a_scoped_batch_ends_however_it_is_left(receiver):
    with receiver.cq.batch() as unused:
        pass
    assert list(unused) == []
    with pytest.raises(KeyError, match="1"), receiver.cq.batch() as entries:
        raise KeyError(next(entries).wr_id)
    with pytest.raises(PyverbsError, match="no batch to continue"):
        receiver.cq.poll_next()
    assert drain(receiver.cq) == [2, 3]


def test_a_scoped_batch_outlives_its_cq(receiver):
    with receiver.cq.batch() as entries:
        assert [receiver.ctx.close() for _ in entries] == [None]
    with pytest.raises(PyverbsUserError, match="closed"):
        drain(receiver.cq)


def test_a_batched_request_without_data_is_an_empty_one(make_pair):
    sender, receiver = make_pair(operations=e.IBV_QP_EX_WITH_SEND)
    receiver.post_recv()
    receiver.post_recv()
    sender.qp.wr_start()
    sender.qp.wr_send()
    sender.qp.wr_send()
    sender.qp.wr_set_sge(sender.sge(5))
    sender.qp.wr_complete()
    assert [succeeded(receiver.cq).byte_len for _ in range(2)] == [0, 5]


def test_a_rate_that_the_device_cannot_give_is_explained(pair):
    attr = QPRateLimitAttr(2**32 - 1, max_burst_sz=4096, typical_pkt_sz=1024)
    assert (attr.rate_limit, attr.max_burst_sz, attr.typical_pkt_sz, attr.comp_mask) == (
        2**32 - 1,
        4096,
        1024,
        0,
    )
    with pytest.raises(PyverbsRDMAError, match=r"does not pace|kbit/s"):
        pair[0].qp.modify_rate_limit(attr)


def test_an_attached_counter_counts_the_operations_of_its_mask(make_side):
    side = make_side()
    with skip_if_unsupported():
        counter = CompCntr(side.ctx, CompCntrInitAttr())
    side.qp.attach_comp_cntr(counter, QPAttachCompCntrAttr(e.IBV_QP_ATTACH_COMP_CNTR_OP_RECV))
    side.connect(side)
    side.post_recv()
    side.send(b"x")
    succeeded(side.cq)
    succeeded(side.cq)
    assert until(counter.read) == 1
    with pytest.raises(TypeError, match="comp_cntr"):
        side.qp.attach_comp_cntr(None, QPAttachCompCntrAttr())


def test_queues_give_the_addresses_of_their_c_structs(make_side):
    side = make_side()
    srq = SRQ(side.pd, SrqInitAttr(SrqAttr()))
    for address in side.qp.qp, srq.srq:  # both structs begin with their context
        assert ctypes.c_void_p.from_address(address).value == side.ctx.context


def test_a_request_shows_its_remote_memory():
    request = SendWR(opcode=e.IBV_WR_RDMA_WRITE)
    request.set_wr_rdma(0x1234, 2**40)
    assert (request.rdma_rkey, request.rdma_remote_addr) == (0x1234, 2**40)


def sleeps_in(wait):
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    with pytest.raises(PyverbsRDMAError) as failure:
        wait(timeout=0.5)
    assert failure.value.error_code == errno.ETIMEDOUT
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before


@pytest.mark.rdma_strict_off("loopback-listener")
def test_threads_that_wait_for_a_completion_sleep(own_ip, make_side):
    side = make_side()
    with (
        listening(own_ip) as listener,
        CMID(
            AddrInfo(dst=own_ip, dst_service=listener.local_address[1]), QPInitAttr(cap=QPCap(8, 8))
        ) as client,
        join(client, listener),
        ThreadPoolExecutor(4) as threads,
    ):
        for wait in client.get_recv_comp, lambda timeout: side.channel.get_cq_event(side.cq, timeout):
            # Naps would be 500. The few that there are go to waiting for the GIL.
            assert max(threads.map(sleeps_in, [wait] * 4)) < 100
