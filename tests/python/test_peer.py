"""verbsmith.connect and verbsmith.listen."""

import _thread
import errno
import functools
import gc
import operator
import os
import pickle
import random
import select
import signal
import socket
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
from cm_peers import in_thread
from joined import client_process, ends_fixture, join, server_fixture  # noqa: F401
from rdma import PATIENCE, on_soft_engine

import pyverbs.enums as e
import verbsmith
from pyverbs.mr import MR
from pyverbs.pd import PD
from verbsmith import RemoteSlice
from verbsmith._core import Link, Operation

MIB = 1 << 20
soft_only = pytest.mark.skipif(
    os.environ.get("VERBSMITH_DRIVER") == "system", reason="it needs the soft device"
)


@pytest.mark.parametrize("size", [0, 1, 2040, 2041, 3 * MIB + 1])
def test_a_message_arrives_whole(ends, size):
    near, far = ends
    message = random.Random(size).randbytes(size)
    receiving = in_thread(far.recv, timeout=PATIENCE)
    near.send(message, timeout=PATIENCE)
    assert receiving.result() == message


def test_every_kind_of_memory_is_sent_and_written(ends):
    near, far = ends
    array = np.arange(6, dtype=np.int32).reshape(2, 3)
    raw = array.tobytes()
    for data in (array, raw, bytearray(raw), memoryview(raw), near.register(array), near.register(raw)):
        near.send(data)
        assert far.recv(timeout=PATIENCE) == raw
        target = np.zeros_like(array)
        near.write(data, far.expose(target), timeout=PATIENCE)
        assert (target == array).all()


class Tensor:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


@pytest.mark.parametrize("wrap", [np.asarray, Tensor])
def test_an_array_in_fortran_order_is_not_silently_transposed(ends, wrap):
    near, far = ends
    array, target = np.arange(6).reshape(2, 3).T, np.zeros((3, 2), int, order="F")
    remote = far.expose(wrap(target.T))
    for call, *rest in ((near.send,), (near.expose,), (near.write, remote), (near.read_into, remote)):
        with pytest.raises(ValueError, match="Fortran order"):
            call(wrap(array), *rest)
    near.write(wrap(array.T), remote, timeout=PATIENCE)
    assert (target == array).all()


def test_reads_and_atomics(ends):
    near, far = ends
    source = np.arange(100_000, dtype=np.int64)
    remote = far.expose(source)
    assert near.read(remote[8:24]) == source[1:3].tobytes()
    for wrap in (lambda array: array, near.register):
        target = np.zeros_like(source)
        near.read_into(wrap(target), remote, timeout=PATIENCE)
        assert (target == source).all()
    assert near.fetch_add(remote[40:], -7) == 5
    assert near.compare_swap(remote[40:], 0, 1) == 2**64 - 2
    assert near.compare_swap(remote[40:], -2, 9) == 2**64 - 2
    assert source[5] == 9


def test_an_exposed_array_lives_until_it_is_withdrawn_or_the_peer_closed(ends):
    near, far = ends
    arrays = [np.ones(8), np.ones(8)]
    first, second = map(far.expose, arrays)
    watches = [weakref.ref(array) for array in arrays]
    del arrays
    gc.collect()
    assert near.read(first) == near.read(second) == np.ones(8).tobytes()
    far.withdraw(first)
    assert [watch() is None for watch in watches] == [True, False]
    with pytest.raises(ValueError, match="not one that this connection exposes"):
        far.withdraw(first)
    far.close()
    assert watches[1]() is None


def test_read_only_memory_cannot_be_written_by_the_peer(ends):
    near, far = ends
    remote = far.expose(b"constant")
    assert near.read(remote) == b"constant"
    with pytest.raises(ConnectionAbortedError, match="remote access error"):
        near.write(b"variable", remote, timeout=PATIENCE)
    with pytest.raises(ConnectionResetError):
        far.recv(timeout=PATIENCE)


def test_bad_arguments_leave_the_connection_good(ends):
    near, far = ends
    remote = far.expose(bytearray(64))
    for error, words, call in [
        (TypeError, "buffer", lambda: near.send("text")),
        (TypeError, "real number", lambda: near.send(b"unsent", timeout="1")),
        (ValueError, "nan", lambda: near.send(b"unsent", timeout=float("nan"))),
        (ValueError, "strided", lambda: near.send(np.zeros(8)[::2])),
        (TypeError, "RemoteSlice", lambda: near.write(b"x", bytes(remote))),
        (ValueError, "65", lambda: near.write(bytes(65), remote)),
        (ValueError, "read-only", lambda: near.read_into(b"x", remote)),
        (ValueError, "read-only", lambda: near.read_into(near.register(b"x"), remote)),
        (ValueError, "read-only", lambda: near.expose(b"x", writable=True)),
        (ValueError, "multiple of 8", lambda: near.fetch_add(remote[1:], 1)),
        (OverflowError, "64 bits", lambda: near.fetch_add(remote, 2**64)),
        (OSError, "read_into", lambda: near.read(RemoteSlice(0, 2**40, 0))),
    ]:
        with pytest.raises(error, match=words):
            call()
    near.send(b"good")
    assert far.recv(timeout=PATIENCE) == b"good"


def test_a_remote_slice_survives_bytes_and_pickle():
    remote = RemoteSlice(0x1000, 64, 7)
    assert RemoteSlice.from_bytes(bytes(remote)) == pickle.loads(pickle.dumps(remote)) == remote
    assert remote[8:24] == remote[-56:-40] == RemoteSlice(0x1008, 16, 7)
    assert len(remote[64:]) == 0
    for part in (slice(65, None), slice(0, 65), slice(9, 8), slice(-65, None)):
        with pytest.raises(IndexError, match="64"):
            remote[part]
    for part in (0, slice(0, 8, 2)):
        with pytest.raises(TypeError, match="range of bytes"):
            remote[part]
    for data in (b"", bytes(remote)[:-1], bytes(remote) + b"\0", b"\xff" * 20):
        with pytest.raises(ValueError, match="RemoteSlice"):
            RemoteSlice.from_bytes(data)
    with pytest.raises(ValueError, match="address space"):
        RemoteSlice(2**64 - 1, 2, 0)


def test_a_region_that_the_peer_cannot_reach_has_no_remote_slice(ends):
    near, far = ends
    local = MR(far.pd, 8, e.IBV_ACCESS_LOCAL_WRITE)
    for mr in far.register(bytearray(8)), far.register(b"constant"), local:
        with pytest.raises(ValueError, match=r"no remote access.*expose"):
            RemoteSlice.of(mr)
    near.write(b"exposed!", far.expose(local))
    assert local.read(8) == b"exposed!"
    assert near.read(RemoteSlice.of(MR(far.pd, 8, e.IBV_ACCESS_REMOTE_READ))) == bytes(8)


def test_the_objects_underneath_are_within_reach(server, own_ip, ends):
    near, far = ends
    assert near.qp.query(e.IBV_QP_DEST_QPN)[0].dest_qp_num == far.qp.qp_num
    assert near.recv_cq.cqe >= 64 <= near.send_cq.cqe
    assert near.peer_address == far.local_address == (own_ip, server.port)
    mr = MR(far.pd, 8, e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE)
    near.write(b"12345678", RemoteSlice.of(mr))
    assert mr.read(8) == b"12345678"

    own = PD(near.context)
    other, its_server = join(server, own_ip, pd=own)
    with other, its_server:
        assert other.pd.handle == own.handle
        other.write(near.register(b"stranger"), RemoteSlice.of(mr))
    assert mr.read(8) == b"stranger"


def test_a_timeout_loses_nothing_and_delivers_no_half(ends):
    near, far = ends
    with pytest.raises(TimeoutError, match="a message from"):
        far.recv(timeout=0.01)
    with pytest.raises(TimeoutError, match="room to send"):
        near.send(bytes(MIB), timeout=0.01)
    receiving = in_thread(far.recv, timeout=PATIENCE)
    near.send(b"whole", timeout=PATIENCE)
    assert receiving.result() == b"whole"


def test_iteration_ends_when_the_peer_closes(ends):
    near, far = ends
    for word in (b"one", b"", b"three"):
        near.send(word)
    near.close()
    assert list(far) == [b"one", b"", b"three"]
    for kind in (verbsmith.PeerClosedError, EOFError, ConnectionError):
        with pytest.raises(kind, match="has closed"):
            far.recv()
    with pytest.raises(BrokenPipeError):
        far.send(b"late")
    with pytest.raises(ConnectionAbortedError, match="closed on this side"):
        near.send(b"late")
    assert near.closed and not far.closed


def test_closing_wakes_other_threads(server, ends):
    near, far = ends
    near.send(b"first")
    messages, clients = in_thread(list, near), in_thread(list, server)
    sending = in_thread(near.send, bytes(8 * MIB))
    assert far.recv(timeout=PATIENCE) == b"first"
    near.close()
    server.close()
    assert messages.result(PATIENCE) == clients.result(PATIENCE) == []
    assert isinstance(sending.exception(PATIENCE), ConnectionAbortedError)


def test_a_threaded_echo_server(server, own_ip):
    def echo(peer):
        with peer:
            for message in peer:
                peer.send(message)

    def call(seed):
        messages = [random.Random(seed).randbytes(size) for size in (10, 300_000, 0, 5000)]
        with verbsmith.connect(own_ip, server.port, timeout=PATIENCE) as peer:
            for message in messages:
                peer.send(message, timeout=PATIENCE)
            return [peer.recv(timeout=PATIENCE) for _ in messages] == messages

    serving = in_thread(lambda: [in_thread(echo, peer) for peer in server])
    assert all(calling.result() for calling in [in_thread(call, seed) for seed in range(4)])
    server.close()
    assert [echoing.result(PATIENCE) for echoing in serving.result(PATIENCE)] == [None] * 4


def test_select_sees_a_message_that_was_taken_in_already(ends):
    near, far = ends
    near.send(b"one")
    near.send(b"two")
    near.read(far.expose(b"behind both"))
    assert far.recv() == b"one"
    assert select.select([far], [], [], PATIENCE)[0] == [far]
    assert far.recv(timeout=0) == b"two"
    assert select.select([far], [], [], 0)[0] == []
    near.send(b"three")
    assert select.select([far], [], [], PATIENCE)[0] == [far]


def test_a_process_that_just_ends_has_delivered_its_messages(server):
    with client_process(server, "for number in range(50): peer.send(bytes([number]))") as (process, peer):
        assert process.wait(4 * PATIENCE) == 0
        assert list(peer) == [bytes([number]) for number in range(50)]


def test_a_killed_peer_is_a_reset(server):
    with client_process(server, "peer.send(b'alive'); peer.recv()") as (process, peer):
        assert peer.recv(timeout=PATIENCE) == b"alive"
        process.kill()
        with pytest.raises(ConnectionResetError, match=peer.peer_address[0]):
            list(peer)


def test_ctrl_c_ends_a_wait(server):
    body = "try: peer.send(b'waiting'); peer.recv()\nexcept KeyboardInterrupt: peer.send(b'interrupted')"
    with client_process(server, body) as (process, peer):
        assert peer.recv(timeout=PATIENCE) == b"waiting"
        process.send_signal(signal.SIGINT)
        assert list(peer) == [b"interrupted"]


@pytest.mark.parametrize("after_the_start", [False, True])
def test_ctrl_c_in_a_recv_that_need_not_wait_loses_no_message(ends, monkeypatch, after_the_start):
    near, far = ends
    near.send(b"first")
    near.send(b"second")
    near.read(far.expose(b"they have arrived"), timeout=PATIENCE)
    start, wait = Link.start_recv, Operation.wait

    def interrupted_start(link, operation):
        start(link, operation)
        raise KeyboardInterrupt

    def interrupted_wait(operation, timeout):
        # No bytecode runs between the two calls, so the signal is still pending in the second.
        calls = (_thread.interrupt_main, functools.partial(wait, operation, timeout))
        return list(map(operator.methodcaller("__call__"), calls))[1]

    with monkeypatch.context() as patch:
        if after_the_start:
            patch.setattr(Link, "start_recv", interrupted_start)
        else:
            patch.setattr(Operation, "wait", interrupted_wait)
        with pytest.raises(KeyboardInterrupt) as still_held:
            far.recv(timeout=PATIENCE)
    assert [far.recv(timeout=PATIENCE), far.recv(timeout=PATIENCE)] == [b"first", b"second"], still_held


SERVER_OUT_OF_DESCRIPTORS = """
import asyncio, contextlib, os, resource, warnings, verbsmith, verbsmith.aio
hoard = []
def leave_one_descriptor():
    with contextlib.suppress(OSError):
        while True: hoard.append(os.dup(1))
    os.close(hoard.pop())
def on_warning(message, *_):
    print(message, flush=True)
    while hoard: os.close(hoard.pop())
def blocking():
    server = verbsmith.listen("127.0.0.1")
    print(server.port, flush=True)
    first = next(server)
    leave_one_descriptor()
    first.send(b"full")
    with first, next(server):
        first.send(b"served")
async def awaiting():
    server = await verbsmith.aio.listen("127.0.0.1")
    print(server.port, flush=True)
    first = await anext(server)
    leave_one_descriptor()
    await first.send(b"full")
    async with first, await anext(server):
        await first.send(b"served")
warnings.showwarning = on_warning
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
"""


@soft_only
@pytest.mark.parametrize("serve", ["blocking()", "asyncio.run(awaiting())"])
@pytest.mark.skipif("UBSAN_OPTIONS" in os.environ, reason="UBSan needs a pipe to check a virtual call")
def test_a_server_out_of_descriptors_turns_a_client_away_and_goes_on(serve):
    command = [sys.executable, "-c", SERVER_OUT_OF_DESCRIPTORS + serve]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = int(process.stdout.readline())
            call = functools.partial(verbsmith.connect, "127.0.0.1", port, timeout=PATIENCE)
            with call() as first:
                assert first.recv(timeout=PATIENCE) == b"full"
                with pytest.raises(ConnectionRefusedError, match="cannot take it: Too many open files"):
                    call()
                assert "ulimit -n" in process.stdout.readline()
                with call():
                    assert first.recv(timeout=PATIENCE) == b"served"
        finally:
            process.kill()


@soft_only
def test_a_client_is_told_why_the_server_cannot_take_it(server, own_ip):
    accepting = in_thread(server.accept, timeout=PATIENCE)
    no_memory_for_the_server = verbsmith.Faults("verb:name=ibv_reg_mr,errno=ENOMEM,nth=3")
    with no_memory_for_the_server, pytest.raises(ConnectionRefusedError, match=r"cannot take it: .*memory"):
        verbsmith.connect(own_ip, server.port, timeout=PATIENCE)
    assert accepting.exception().errno == errno.ENOMEM


def test_pickling_says_what_to_do(server, ends):
    for local in (server, ends[0]):
        with pytest.raises(TypeError, match="in the process that uses it"):
            pickle.dumps(local)


def test_a_forked_child_leaves_the_connection_to_its_parent(server):
    body = (
        "if os.fork() == 0:\n"
        "    try: peer.send(b'child')\n"
        "    except ValueError: peer.close(); os._exit(7)\n"
        "peer.send(bytes([os.wait()[1] >> 8]))"
    )
    with client_process(server, body) as (_, peer):
        assert list(peer) == [b"\7"]


def test_closing_gives_the_descriptors_back(server, own_ip, ends):
    def round_trip():
        near, far = join(server, own_ip)
        with near, far:
            near.fileno()
        return near, far

    before = len(os.listdir("/proc/self/fd"))
    kept = [round_trip() for _ in range(20)]
    assert len(os.listdir("/proc/self/fd")) < before + len(kept)


def test_connecting_fails_as_with_sockets(server, own_ip):
    with pytest.raises(TimeoutError, match="a connection with"):
        verbsmith.connect(own_ip, server.port, timeout=0.05)
    with pytest.raises(TimeoutError, match="a client"):
        server.accept(timeout=0.05)
    with pytest.raises(OSError) as taken:
        verbsmith.listen(own_ip, server.port)
    assert taken.value.errno == errno.EADDRINUSE
    server.close()
    with pytest.raises(ConnectionRefusedError, match="nobody listens"):
        verbsmith.connect(own_ip, server.port, timeout=PATIENCE)
    with pytest.raises(OSError, match="closed"):
        server.accept()
    with pytest.raises(socket.gaierror, match="::1"):
        verbsmith.connect("::1", 1, source=own_ip)
    with pytest.raises(OverflowError, match=r"listen\(\): port"):
        verbsmith.listen(own_ip, 65536)
    with pytest.raises(ValueError, match="buffer_size"):
        verbsmith.listen(own_ip, buffer_size=1)


def test_the_timeout_covers_looking_up_a_name(monkeypatch):
    answer = threading.Event()
    monkeypatch.setattr(verbsmith._core, "look_up", lambda *_: answer.wait(PATIENCE))
    with pytest.raises(TimeoutError, match="resolver"):
        verbsmith.connect("localhost", 1, timeout=0.01)
    answer.set()


@pytest.mark.skipif(not on_soft_engine(), reason="loopback belongs to no real device")
@pytest.mark.parametrize(("bound", "called"), [("::1", "::1"), ("", "127.0.0.1"), ("localhost", "localhost")])
def test_hosts(bound, called):
    with verbsmith.listen(bound) as server:
        near, far = join(server, called)
        with near, far:
            assert far.peer_address == near.local_address
            near.send(b"hello")
            assert far.recv(timeout=PATIENCE) == b"hello"
