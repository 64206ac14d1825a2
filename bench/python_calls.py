"""Times the data path of whichever binding it imports.

    python_calls.py pyverbs|ibverbs|counted

Each line of input names a piece of work, and is answered with its nanoseconds. With `counted`, it runs
pyverbs' calls on the mlx5 card between calls of getppid, at which callgrind writes its counts.
"""

import importlib
import os
import sys
import time
import timeit
from typing import Any

BATCH = 128
ROUND = "A round: build a receive and a send, post, poll, read 1 KiB"
POLL = "`CQ.poll(16)`, per completion"
ARRAYS = "Array calls, per message, beside our C++"
CALLS = [
    "SGE(address, 8, key)",
    "SendWR(num_sge=1, sg=entries)",
    "RecvWR(num_sge=1, sg=entries)",
    "send.set_wr_rdma(key, address)",
    "atomic.set_wr_atomic(key, address, 1, 2)",
    "send.wr_id = 70000",
    "send.send_flags = 2",
    "entry.addr = address",
    "entry.length",
    "cq.poll()",
    "cq.req_notify()",
    "cq.ack_events(0)",
    "extended_cq.start_poll(poll_attr)",
    "qp.wr_id = 70000",
    "open_cq.status",
    "open_cq.wr_id",
    "open_cq.read_opcode()",
    "open_cq.read_byte_len()",
    "mr.read(64, 0)",
    "mr.write(data, 1024)",
    "mr.buf",
    "mr.lkey",
    "sender.qp_num",
    "completion.status",
    "completion.imm_data",
    "x = completion.wr_id; x = other_completion.wr_id",
    "x = entry.addr; x = other_entry.addr",
]
#: In this order they fill the queues and empty them. Each is a statement, and how often it runs.
PHASES = [
    ("receiver.post_recv(receive)", BATCH),
    ("sender.post_send(send)", BATCH),
    ("cq.poll(16)", BATCH // 8),
]
#: The same for an extended QP and CQ. The last entry stays for the calls that read one.
EXTENDED_PHASES = [
    ("open_cq.end_poll(); open_cq.start_poll(poll_attr)", BATCH // 2),
    ("open_cq.poll_next()", BATCH // 2),
]
WRITE = "qp.wr_start(); qp.wr_rdma_write(rkey, address); qp.wr_set_sge(entry); qp.wr_complete()"
COUNTED = [("pass", BATCH), *PHASES, (WRITE, BATCH), *EXTENDED_PHASES, *((call, BATCH) for call in CALLS)]
PYVERBS = """
import pyverbs.enums as e
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ, CQEX, WC, CqInitAttrEx, PollCqAttr
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPEx, QPInitAttr, QPInitAttrEx
from pyverbs.wr import SGE, RecvWR, SendWR

ACCESS = e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE
ctx = Context(name=DEVICE)
pd, cq, extended_cq, poll_attr = PD(ctx), CQ(ctx, 2 * BATCH), CQEX(ctx, CqInitAttrEx()), PollCqAttr()
mr, data, completion = MR(pd, 4096, ACCESS), bytes(1024), WC(wr_id=70000)
shape = QPInitAttr(e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(BATCH, BATCH))
sender, receiver = QP(pd, shape), QP(pd, shape)
open_cq = CQEX(ctx, CqInitAttrEx(4 * BATCH, wc_flags=e.IBV_WC_STANDARD_FLAGS))
qp = QPEx(ctx, QPInitAttrEx(
    e.IBV_QPT_RC, scq=open_cq, rcq=open_cq, cap=QPCap(2 * BATCH), pd=pd,
    send_ops_flags=e.IBV_QP_EX_WITH_SEND | e.IBV_QP_EX_WITH_RDMA_WRITE,
    comp_mask=e.IBV_QP_INIT_ATTR_PD | e.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
for own, peer in (sender, receiver), (receiver, sender), (qp, qp):
    attr = QPAttr()
    attr.ah_attr = AHAttr(is_global=1, gr=GlobalRoute(dgid=ctx.query_gid(1, GID), sgid_index=GID))
    attr.dest_qp_num, attr.qp_access_flags = peer.qp_num, ACCESS
    own.to_rts(attr)
address, key, rkey, qp.wr_flags = mr.buf, mr.lkey, mr.rkey, e.IBV_SEND_SIGNALED
entries = [SGE(address, 8, key)]
send, receive = SendWR(num_sge=1, sg=entries), RecvWR(num_sge=1, sg=entries)
entry, atomic, other_completion = SGE(address, 8, key), SendWR(num_sge=1, sg=entries), WC(wr_id=70001)
other_entry = SGE(address + 8, 8, key)
qp.post_recv(receive)
qp.post_send(send)
assert open_cq.start_poll(poll_attr) == 0

def one_round():
    receiver.post_recv(RecvWR(num_sge=1, sg=[SGE(mr.buf + 1024, 1024, mr.lkey)]))
    sender.post_send(SendWR(num_sge=1, sg=[SGE(mr.buf, 1024, mr.lkey)]))
    count, done = cq.poll(2)
    assert count == 2 and done[0].status == done[1].status == 0
    return mr.read(1024, 1024)
"""
IBVERBS = """
import ctypes
import ibverbs as ib
from ibverbs import SGE, RecvWR, SendWR

ctx = ib.get_device_list()[0].open()
pd, cq, memory = ctx.alloc_pd(), ctx.create_cq(2 * BATCH), bytearray(4096)
mr = pd.reg_mr(ctypes.addressof(ctypes.c_char.from_buffer(memory)), 4096, ib.AccessFlags.LOCAL_WRITE)
sender, receiver = (pd.create_qp(ib.QPInitAttr(cq, cq)) for _ in range(2))
for qp, peer in (sender, receiver), (receiver, sender):
    remote = ib.local_qp_info(peer, ctx.query_port(1), ctx.query_gid(1, 1), port=1, psn=0)
    ib.connect_rc(qp, remote, port=1, sgid_index=1, access=0)
SEND, SIGNALED, view = int(ib.WROpcode.SEND), int(ib.SendFlags.SIGNALED), memoryview(memory)
send = SendWR(wr_id=0, sg_list=[mr.sge(8)], opcode=SEND, send_flags=SIGNALED)
receive = RecvWR(wr_id=0, sg_list=[mr.sge(8)])

def one_round():
    receiver.post_recv(RecvWR(wr_id=0, sg_list=[SGE(mr, 1024, offset=1024)]))
    sender.post_send(SendWR(wr_id=0, sg_list=[SGE(mr, 1024)], opcode=SEND, send_flags=SIGNALED))
    done = cq.poll(2)
    assert done[0].status == done[1].status == 0
    return view[1024:2048].tobytes()
"""


def round_time(names: dict[str, Any]) -> float:
    """Short runs, of which the quickest is the one that nothing interrupted."""
    return min(timeit.repeat("one_round()", number=200, repeat=15, globals=names)) / 200 * 1e9


def poll_time(names: dict[str, Any]) -> float:
    """Fills the queues and empties them, and gives the time for one completion."""
    timers = [(timeit.Timer(statement, globals=names), calls) for statement, calls in PHASES]
    times = [[timer.timeit(calls) for timer, calls in timers][-1] for _ in range(15)]
    return min(times) / (2 * BATCH) * 1e9


def array_time(names: dict[str, Any], rounds: int = 1000) -> float:
    """The work of batch_rate.cpp."""
    numpy = importlib.import_module("numpy")
    sender, receiver, cq, key = (names[name] for name in ("sender", "receiver", "cq", "key"))
    ids = numpy.arange(BATCH)
    sources = names["address"] + 8 * ids
    targets = sources + 8 * BATCH
    completions = numpy.empty(2 * BATCH, importlib.import_module("pyverbs.cq").WC_DTYPE)
    start = time.perf_counter()
    for _ in range(rounds):
        receiver.post_recv_many(targets, 8, key, wr_id=ids)
        sender.post_send_many(sources, 8, key, wr_id=ids)
        done = 0
        while done < 2 * BATCH:
            done += cq.poll_into(completions)
    elapsed = time.perf_counter() - start
    assert not completions["status"].any()
    return elapsed / (rounds * BATCH) * 1e9


def run_counted() -> None:
    """Twice, so that the interpreter has specialised the code and the loader has bound the functions."""
    names: dict[str, Any] = {"BATCH": BATCH, "DEVICE": "mlx5_0", "GID": 3}
    exec(PYVERBS, names)
    timers = [(timeit.Timer(statement, globals=names), calls) for statement, calls in COUNTED]
    for timer, calls in 2 * timers:
        timer.timeit(calls)
        os.getppid()
    names["open_cq"].end_poll()


def main(kind: str) -> None:
    if kind == "counted":
        run_counted()
        return
    # The set-up is source text because the bindings differ in their types, and timeit wants globals.
    names: dict[str, Any] = {"BATCH": BATCH, "DEVICE": "soft0", "GID": 1}
    exec(IBVERBS if kind == "ibverbs" else PYVERBS, names)
    timings = {ROUND: round_time, POLL: poll_time, ARRAYS: array_time}
    for work in map(str.strip, sys.stdin):
        print(timings[work](names), flush=True)
    if kind == "pyverbs":
        names["open_cq"].end_poll()


if __name__ == "__main__":
    main(sys.argv[1])
