"""pyverbs' queues on the real libmlx5, which holds a CQ's spinlock throughout an extended poll.

Each check runs in a process of its own, over the kernel of tests/scripted_mlx5.
"""

import ctypes
import errno
import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pyverbs.enums as e
from pyverbs.cq import CQEX, CqInitAttrEx
from pyverbs.device import Context
from pyverbs.fork import is_fork_initialized
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsCompletionError, PyverbsRDMAError
from pyverbs.qp import QPAttr, QPCap, QPEx, QPInitAttrEx
from pyverbs.wq import WQ, WQAttr, WQInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

SCRIPTED = Path(__file__).parents[2] / "build/tests/scripted_mlx5"
card = ctypes.CDLL(None)


class Queues:
    """An extended CQ, with two receives complete on a QP that the checks leave alone."""

    def __init__(self):
        self.context = Context(name="mlx5_0")
        self.pd = PD(self.context)
        self.cq = CQEX(self.context, CqInitAttrEx(16, wc_flags=e.IBV_WC_STANDARD_FLAGS))
        self.witness, self.qp = self.make_qp(), self.make_qp()
        for wr_id in 1, 2:
            self.witness.post_recv(RecvWR(wr_id))
            card.scripted_complete_receive(self.witness.qp_num, 100 * wr_id)

    def make_qp(self, qp_type=e.IBV_QPT_RC):
        attr = QPInitAttrEx(qp_type, scq=self.cq, rcq=self.cq, cap=QPCap(4, 4), pd=self.pd)
        attr.comp_mask = e.IBV_QP_INIT_ATTR_PD | e.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
        attr.send_ops_flags = e.IBV_QP_EX_WITH_SEND | e.IBV_QP_EX_WITH_SEND_WITH_IMM
        qp = QPEx(self.context, attr)
        for state in e.IBV_QPS_INIT, e.IBV_QPS_RTS:
            qp.modify(QPAttr(state), e.IBV_QP_STATE)
        return qp


def fill_queue(post):
    with pytest.raises(PyverbsRDMAError) as refusal:
        for _ in range(10_000):
            post()
    assert refusal.value.error_code == errno.ENOMEM


def send_in_batch(qp):
    qp.wr_start()
    qp.wr_send_imm(7)
    qp.wr_complete()


def collect_qp(queues):
    queues.qp.cycle = queues.qp
    collected = weakref.ref(queues.qp)
    del queues.qp
    gc.collect()
    assert collected() is None


def use_work_queue(queues):
    with WQ(queues.context, WQInitAttr(None, queues.pd, queues.cq, max_wr=4)) as queue:
        queue.modify(WQAttr(e.IBV_WQ_ATTR_STATE, e.IBV_WQS_RDY))
        fill_queue(lambda: queue.post_recv(RecvWR()))


CALLS = [
    lambda queues: queues.qp.close(),
    lambda queues: queues.qp.modify(QPAttr(e.IBV_QPS_RESET), e.IBV_QP_STATE),
    lambda queues: fill_queue(lambda: queues.qp.post_recv(RecvWR())),
    lambda queues: fill_queue(lambda: queues.qp.post_send(SendWR())),
    lambda queues: fill_queue(lambda: queues.qp.post_recv_many(0, 0, 0)),
    lambda queues: fill_queue(lambda: queues.qp.post_send_many(0, 0, 0)),
    lambda queues: fill_queue(lambda: send_in_batch(queues.qp)),
    collect_qp,
    use_work_queue,
]


def survives(call):
    queues, seen = Queues(), []
    with queues.cq.batch() as entries:
        for entry in entries:
            if not seen:
                call(queues)
            card.scripted_reuse_entries(queues.witness.qp_num)
            seen.append((entry.wr_id, entry.status, entry.read_byte_len()))
    assert seen == [(1, e.IBV_WC_SUCCESS, 100), (2, e.IBV_WC_SUCCESS, 200)]


def check_calls_within_a_batch():
    for call in CALLS:
        survives(call)


def check_calls_of_another_thread_within_a_batch():
    with ThreadPoolExecutor(1) as other:
        for call in CALLS:
            survives(lambda queues, call=call: other.submit(call, queues).result())


def check_an_exception_within_a_batch_closes_the_context():
    queues = Queues()
    queues.qp.post_send(SendWR())
    card.scripted_flush_send(queues.qp.qp_num)
    with pytest.raises(PyverbsCompletionError, match="flushed"), queues.context:
        assert [queues.cq.start_poll(), queues.cq.poll_next(), queues.cq.poll_next()] == [0, 0, 0]
        queues.cq.check()
    assert repr(queues.qp) == "<closed QPEx>"


def check_the_interpreter_exits_within_a_batch():
    sys.kept = Queues()
    assert sys.kept.cq.start_poll() == 0


def check_a_request_without_data_reaches_the_card():
    qp = Queues().qp
    send_in_batch(qp)
    assert card.scripted_blocks_sent(qp.qp_num) == 1


def check_a_first_batch_on_a_full_queue_is_refused():
    qp = Queues().qp
    fill_queue(lambda: qp.post_send(SendWR()))
    qp.wr_start()
    qp.wr_send_imm(1)
    qp.wr_set_sge_list(0, [])
    with pytest.raises(PyverbsRDMAError) as refusal:
        qp.wr_complete()
    assert refusal.value.error_code == errno.ENOMEM


def check_an_xrc_request_without_an_srq_is_refused():
    with pytest.raises(PyverbsRDMAError, match="names no SRQ"):
        send_in_batch(Queues().make_qp(e.IBV_QPT_XRC_SEND))


def check_a_small_receive_into_a_region_with_an_iova():
    queues = Queues()
    region = MR(queues.pd, address=bytearray(64), access=e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_ZERO_BASED)
    qp = queues.make_qp()
    qp.post_recv(RecvWR(3, sg=[SGE(8, 32, region.lkey)]))
    card.scripted_complete_receive(qp.qp_num, 8)
    with queues.cq.batch() as entries:
        assert [entry.read_byte_len() for entry in entries] == [100, 200, 8]


def check_a_qp_from_before_takes_a_region_with_an_iova():
    queues = Queues()
    region = MR(queues.pd, 64, e.IBV_ACCESS_LOCAL_WRITE, iova=0x1000)
    queues.qp.post_recv(RecvWR(3, sg=[SGE(0x1000, 32, region.lkey)]))
    card.scripted_complete_receive(queues.qp.qp_num, 8)
    with queues.cq.batch() as entries:
        assert [entry.read_byte_len() for entry in entries] == [100, 200, 8]


def check_a_qp_that_scatters_refuses_a_region_with_an_iova():
    os.environ["MLX5_SCATTER_TO_CQE"] = "1"
    queues = Queues()
    region = MR(queues.pd, 64, e.IBV_ACCESS_LOCAL_WRITE, iova=0x1000)
    with pytest.raises(PyverbsRDMAError, match="MLX5_SCATTER_TO_CQE=0"):
        queues.qp.post_recv(RecvWR(sg=[SGE(0x1000, 32, region.lkey)]))
    with pytest.raises(PyverbsRDMAError, match="MLX5_SCATTER_TO_CQE=0"):
        queues.qp.post_recv_many(0x1000, 32, region.lkey)


def check_a_forked_child_cannot_reach_pages_that_were_kept_from_it():
    assert is_fork_initialized() == e.IBV_FORK_DISABLED
    region = MR(Queues().pd, 4097)
    entry = SGE(region.buf, 8, region.lkey)
    if (child := os.fork()) == 0:
        calls = [
            lambda: region.read(1),
            lambda: region.write("x"),
            lambda: memoryview(region),
            lambda: entry.read(1, 0),
        ]
        refused = 0
        for call in calls:
            try:
                call()
            except Exception as error:
                refused += "forked" in str(error)
        os._exit(len(calls) - refused)
    assert os.waitpid(child, 0)[1] == 0
    assert region.read(1) == b"\0"


@pytest.mark.parametrize("check", [name for name in dir() if name.startswith("check_")])
def test_on_the_real_libmlx5(check):
    variables = {
        "VERBSMITH_DRIVER": "system",
        "LD_PRELOAD": str(SCRIPTED / "libscripted_mlx5_kernel.so"),
        "SYSFS_PATH": str(SCRIPTED / "sysfs"),
    }
    command = [sys.executable, "-c", f"import runpy; runpy.run_path({__file__!r})[{check!r}]()"]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr
