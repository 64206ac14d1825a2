"""Every call that waits takes `timeout=`, and every channel can be given to `select`."""

import inspect
import operator
import pathlib
import re
import select
import threading

import pytest
from declared import classes
from rdma import PATIENCE, completions

import pyverbs.cm_enums as ce
import pyverbs.enums as e
import verbsmith
from pyverbs.cmid import CMID, AddrInfo, CMEvent, CMEventChannel
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsTimeoutError
from pyverbs.qp import QP, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.wr import RecvWR
from verbsmith import aio

# Each public call that waits, and the native function in which it does.
WAITS = {
    "AddrInfo.__init__": "AddrInfo._resolve_",
    "CMEvent.__init__": "CMEvent._take_",
    "CMID.accept": "CMID._accept_",
    "CMID.connect": "CMID._connect_",
    "CMID.get_recv_comp": "CMID.get_recv_comp",
    "CMID.get_request": "CMID._next_request_",
    "CMID.get_send_comp": "CMID.get_send_comp",
    "CMID.join_multicast": "CMID._join_",
    "CMID.resolve_addr": "CMID.resolve_addr",
    "CMID.resolve_addrinfo": "CMID._resolve_addrinfo_",
    "CMID.resolve_route": "CMID.resolve_route",
    "CompChannel.get_cq_event": "CompChannel.get_cq_event",
    "Context.get_async_event": "Context._wait_event_",
}


@pytest.mark.parametrize("name", WAITS)
def test_wait_takes_a_timeout(name):
    owner, method = name.split(".")
    [kind] = [kind for kind in classes() if kind.__name__ == owner]
    timeout = inspect.signature(getattr(kind, method)).parameters["timeout"]
    assert timeout.default is None
    assert timeout.kind in (timeout.KEYWORD_ONLY, timeout.POSITIONAL_OR_KEYWORD)


PEER_WAITS = [
    "send",
    "recv",
    "recv_into",
    "write",
    "write_many",
    "read",
    "read_into",
    "read_many",
    "fetch_add",
    "compare_swap",
    "close",
]


@pytest.mark.parametrize("module", [verbsmith, aio], ids=["blocking", "asyncio"])
@pytest.mark.parametrize("name", ["connect", "Server.accept", *(f"Peer.{name}" for name in PEER_WAITS)])
def test_connection_level_wait_takes_a_timeout(module, name):
    timeout = inspect.signature(operator.attrgetter(name)(module)).parameters["timeout"]
    assert timeout.kind is timeout.KEYWORD_ONLY


def test_table_has_every_method_that_asyncio_awaits():
    awaited = {name for name, _ in inspect.getmembers(aio.Peer, inspect.iscoroutinefunction)}
    assert {name for name in awaited if not name.startswith("_")} == set(PEER_WAITS)


def test_table_has_every_native_function_that_blocks():
    sources = (pathlib.Path(__file__).parents[2] / "python/src").glob("*.cpp")
    bodies = [body for source in sources for body in re.split(r'\bdef\(\s*"', source.read_text())[1:]]
    blocking = {body.partition('"')[0] for body in bodies if re.search(r"\bblocking\(|\bTimeout\b", body)}
    owners = {kind.__name__ for kind in classes()}
    assert {name for name in blocking if name.partition(".")[0] in owners} == set(WAITS.values())


def test_resolving_takes_seconds(own_ip):
    with CMEventChannel() as channel:
        cmid, address = CMID(creator=channel), AddrInfo(own_ip, "7471", ce.RDMA_PS_TCP, timeout=PATIENCE)
        cmid.resolve_addr(address, timeout=PATIENCE)
        assert CMEvent(channel, timeout=PATIENCE).event_type == ce.RDMA_CM_EVENT_ADDR_RESOLVED
        cmid.resolve_route(timeout=PATIENCE)
        assert CMEvent(channel, timeout=PATIENCE).event_type == ce.RDMA_CM_EVENT_ROUTE_RESOLVED


def test_silent_resolver_is_left_behind(monkeypatch):
    answer = threading.Event()
    monkeypatch.setattr(AddrInfo, "_resolve_", lambda *_: answer.wait(PATIENCE))
    with pytest.raises(PyverbsTimeoutError, match="resolver"):
        AddrInfo("localhost", "7471", timeout=0.01)
    answer.set()


def test_look_up_with_a_timeout_still_reports_its_error():
    with pytest.raises(PyverbsRDMAError, match="no-such-service"):
        AddrInfo("127.0.0.1", "no-such-service", ce.RDMA_PS_TCP, timeout=PATIENCE)


def assert_tells_of(channel, cause, take):
    assert select.select([channel], [], [], 0)[0] == []
    cause()
    assert select.select([channel], [], [], PATIENCE)[0] == [channel]
    return take(timeout=0)


def test_completion_channel_can_be_selected(pair):
    sender, receiver = pair
    receiver.post_recv()
    receiver.cq.req_notify()
    channel = receiver.channel
    assert_tells_of(channel, lambda: sender.send(b"x"), lambda **at: channel.get_cq_event(receiver.cq, **at))
    assert completions(receiver.cq, 1)[0].byte_len == 1


def test_context_can_be_selected(make_side):
    sender, receiver = make_side(), make_side()
    srq = SRQ(receiver.pd, SrqInitAttr(SrqAttr(max_wr=8)))
    receiver.qp = QP(receiver.pd, QPInitAttr(e.IBV_QPT_RC, None, receiver.cq, receiver.cq, srq, QPCap()))
    sender.connect(receiver)
    receiver.connect(sender)
    srq.post_recv(RecvWR(sg=[receiver.sge()]))
    srq.modify(SrqAttr(srq_limit=1), e.IBV_SRQ_LIMIT)
    event = assert_tells_of(receiver.ctx, lambda: sender.send(b"x"), receiver.ctx.get_async_event)
    assert event.event_type == e.IBV_EVENT_SRQ_LIMIT_REACHED


def test_event_channel_can_be_selected(own_ip):
    with CMEventChannel() as channel:
        cmid, address = CMID(creator=channel), AddrInfo(own_ip, "7471", ce.RDMA_PS_TCP)
        event = assert_tells_of(
            channel, lambda: cmid.resolve_addr(address), lambda **at: CMEvent(channel, **at)
        )
        assert event.event_type == ce.RDMA_CM_EVENT_ADDR_RESOLVED
