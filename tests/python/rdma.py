"""What the tests share: one end of a connection, and waiting for results."""

import contextlib
import errno
import ipaddress
import os
import pathlib
import subprocess
import sys
import textwrap
import time

import pytest

import pyverbs.enums as e
import verbsmith
from pyverbs.addr import AH, AHAttr, GlobalRoute
from pyverbs.cq import CQ, CQEX, CompChannel, CqInitAttrEx
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPAttr, QPCap, QPEx, QPInitAttr, QPInitAttrEx
from pyverbs.wr import SGE, RecvWR, SendWR

REMOTE = e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_READ | e.IBV_ACCESS_REMOTE_ATOMIC
FULL_ACCESS = e.IBV_ACCESS_LOCAL_WRITE | REMOTE
QKEY = 0x11111111
GRH_SIZE = 40
PATIENCE = 60  # seconds


def ipv4_gid(ctx):
    """Return the index of the first RoCE v2 GID that is an IPv4 address, and that address."""
    for entry in ctx.query_gid_table(1024):
        address = ipaddress.IPv6Address(entry.gid_str()).ipv4_mapped
        if address and entry.gid_type != e.IBV_GID_TYPE_ROCE_V1:
            return entry.gid_index, str(address)
    raise AssertionError("the device has no IPv4 address")


def own_route(ctx):
    index = ipv4_gid(ctx)[0]
    return AHAttr(is_global=1, gr=GlobalRoute(dgid=ctx.query_gid(1, index), sgid_index=index))


def connection_attr(ctx, peer_qp_num):
    attr = QPAttr()
    attr.ah_attr, attr.dest_qp_num, attr.qkey, attr.qp_access_flags = (
        own_route(ctx),
        peer_qp_num,
        QKEY,
        REMOTE,
    )
    attr.max_rd_atomic = attr.max_dest_rd_atomic = attr.min_rnr_timer = 1
    attr.timeout, attr.retry_cnt, attr.rnr_retry = 18, 7, 7
    return attr


def until(condition):
    """Return the first true result of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
    return result


def completions(cq, count):
    found = []
    until(lambda: found.extend(cq.poll(count - len(found))[1]) or len(found) == count)
    return found


def succeeded(cq):
    (completion,) = completions(cq, 1)
    assert completion.status == e.IBV_WC_SUCCESS, str(completion)
    return completion


@contextlib.contextmanager
def current_entry(cq):
    """Stand at the next entry of an extended CQ."""
    try:
        until(lambda: cq.start_poll() == 0)
        assert cq.status == e.IBV_WC_SUCCESS
        yield cq
    finally:
        cq.end_poll()


def on_soft_engine():
    """The soft device, or an emulated card: both have its network and its connection manager."""
    return verbsmith.driver_name() == "soft" or "VERBSMITH_CARD" in os.environ


@contextlib.contextmanager
def skip_if_unsupported():
    """Skip on a system device that lacks a feature. The soft device must have them all."""
    try:
        yield
    except PyverbsRDMAError as error:
        if (
            error.error_code in (errno.EOPNOTSUPP, errno.EPROTONOSUPPORT)
            and verbsmith.driver_name() != "soft"
        ):
            pytest.skip(str(error))
        raise


def run_program(source):
    """Run Python source in a new interpreter, which must end quietly. Return what it printed."""
    prelude = f"import sys; sys.path.insert(0, {str(pathlib.Path(__file__).parent)!r})\n"
    command = [sys.executable, "-X", "dev", "-c", prelude + textwrap.dedent(source)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=4 * PATIENCE)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


class Side:
    """A context with a PD, a CQ, an MR and a QP. With `operations` the QP is an extended one."""

    ah = None

    def __init__(
        self, device_name, qp_type=e.IBV_QPT_RC, *, extended_cq=False, operations=0, access=FULL_ACCESS
    ):
        self.ctx = Context(name=device_name)
        self.pd, self.channel = PD(self.ctx), CompChannel(self.ctx)
        if extended_cq:
            self.cq = CQEX(self.ctx, CqInitAttrEx(2000, self.channel, wc_flags=e.IBV_WC_STANDARD_FLAGS))
        else:
            self.cq = CQ(self.ctx, 256, None, self.channel)
        self.mr = MR(self.pd, 4096, access)
        shape = {"qp_type": qp_type, "scq": self.cq, "rcq": self.cq, "cap": QPCap(128, 128, 4, 4, 64)}
        with skip_if_unsupported():
            if operations:
                mask = e.IBV_QP_INIT_ATTR_PD | e.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
                init_attr = QPInitAttrEx(**shape, pd=self.pd, comp_mask=mask, send_ops_flags=operations)
                self.qp = QPEx(self.ctx, init_attr)
            else:
                self.qp = QP(self.pd, QPInitAttr(**shape))

    def connect(self, peer):
        self.peer_qp_num = peer.qp.qp_num
        self.qp.to_rts(connection_attr(self.ctx, self.peer_qp_num))
        self.ah = AH(self.pd, attr=own_route(self.ctx)) if self.qp.qp_type == e.IBV_QPT_UD else None

    def sge(self, length=None, offset=0):
        return SGE(self.mr.buf + offset, self.mr.length if length is None else length, self.mr.lkey)

    def post_recv(self, wr_id=0):
        self.qp.post_recv(RecvWR(wr_id, 1, [self.sge()]))

    def request(self, length=8, **options):
        request = SendWR(num_sge=1, sg=[self.sge(length)], **options)
        if self.ah:
            request.set_wr_ud(self.ah, self.peer_qp_num, QKEY)
        return request

    def send(self, data, **options):
        self.mr.write(data)
        self.qp.post_send(self.request(len(data), **options))
