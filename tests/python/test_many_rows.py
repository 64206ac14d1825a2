"""write_many, read_many and recv_into, and the memory that `register` and `expose` take."""

import array
import errno
import gc
import os
import random
import signal
import weakref

import numpy as np
import pytest
from cm_peers import in_thread
from joined import client_process, ends_fixture, server_fixture  # noqa: F401
from memfds import memfd_create
from rdma import PATIENCE, on_soft_engine

from pyverbs.pyverbs_error import PyverbsUserError
from verbsmith import RemoteSlice
from verbsmith._core import Operation

needs_soft_engine = pytest.mark.skipif(not on_soft_engine(), reason="it needs the soft device's engine")


class Tensor:
    def __array__(self):
        return np.array([4, 2, 0])


@pytest.mark.parametrize(
    "column",
    [
        lambda: [4, 2, 0],
        lambda: range(4, -1, -2),
        lambda: (offset for offset in np.array([4, 2, 0])),
        lambda: array.array("H", [4, 2, 0]),
        lambda: np.array([0, 1, 2, 3, 4], np.int8)[::-2],
        lambda: np.array([(4, 9), (2, 9), (0, 9)], "u8,u1")["f0"],
        Tensor,
    ],
)
def test_a_column_is_any_sequence_of_integers(ends, column):
    near, far = ends
    remote, back = far.expose(exposed := bytearray(6)), bytearray(6)
    near.write_many(b"aabbcc", remote, column(), [0, 2, 4], np.int32(2), b"there")
    assert far.recv(timeout=PATIENCE) == b"there" and exposed == b"ccbbaa"
    near.read_many(region=back, remote=remote, local_offsets=[0, 2, 4], remote_offsets=column(), lengths=2)
    assert back == b"aabbcc"


def test_weights_move_as_pairs(ends):
    near, far = ends
    weights = [np.random.default_rng(size).random(size) for size in (1, 0, 40_000, 7)]
    copies, again = ([np.zeros_like(each) for each in weights] for _ in range(2))
    remotes = [far.expose(each) for each in copies]
    with near.register(weights[2]):
        near.write_many(zip(weights, remotes, strict=True), notice=b"")
    assert far.recv(timeout=PATIENCE) == b""
    near.read_many(list(zip(again, remotes, strict=True)))
    assert all(map(np.array_equal, weights * 2, copies + again))


def test_bad_input_is_named_and_nothing_moves(ends):
    near, far = ends
    remote, local = far.expose(exposed := bytearray(8)), bytearray(b"abcd")
    for call in near.write_many, near.read_many:
        for arguments, error, words in (
            ((local, remote, [0, 4], 0, 1), ValueError, "row 1 is out of range.* local memory has 4"),
            ((local, remote, 0, np.array([0, 0, 8]), 1), ValueError, "row 2 .* remote memory has 8"),
            ((local, remote, 0, 0, np.array([1, -1], np.int16)), ValueError, "row 1 .* length is -1"),
            ((local, remote, [0, 1 << 64], 0, 1), ValueError, "row 1 of local_offsets is out of range"),
            ((local, remote, [0, 1], [0], 1), ValueError, "row 1 .* 2 rows, but remote_offsets has 1"),
            ((local, remote, [0, 1.0], 0, 1), TypeError, "row 1 of local_offsets .* not float"),
            ((local, remote, 0, np.zeros(2), 1), TypeError, "remote_offsets must be .* integers"),
            ((local, remote, 0, np.zeros((2, 2), int), 1), TypeError, "one-dimensional"),
            ((local, remote, {1, 0}, [0, 1], 1), TypeError, "local_offsets must be .* not set"),
            ((local, remote, 0, 0), TypeError, "lengths must be"),
            ((local, remote), TypeError, "need local_offsets"),
            ((local,), TypeError, "pairs"),
            ((local, b"remote", 0, 0, 1), TypeError, "RemoteSlice"),
            (([(local, remote), (local, remote[5:])],), ValueError, "row 1 is out of range"),
            (([(local, remote), local],), TypeError, "row 1: it must be"),
            (([(local, remote), (remote, local)],), TypeError, "row 1: The memory"),
            (([(local, remote), (np.zeros(4)[::2], remote)],), ValueError, "row 1: .* strided"),
        ):
            with pytest.raises(error, match=words):
                call(*arguments, notice=b"wrong")
    with pytest.raises(TypeError, match="not str"):
        near.write_many(local, remote, 0, 0, 1, "text")
    with pytest.raises(ValueError, match="read-only"):
        near.read_many(b"abcd", remote, 0, 0, 1)
    near.write_many(local, remote, np.array([]), [], 1, b"no rows")
    assert far.recv(timeout=PATIENCE) == b"no rows"
    assert (local, exposed) == (b"abcd", bytes(8))


def test_rows_take_no_memory_of_their_own(ends):
    def resident_kib():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmRSS"))

    near, far = ends
    remote, rows = far.expose(bytearray(1)), np.broadcast_to(np.int8(0), 2_000_000)
    before = resident_kib()
    with near._link.start_write_many(Operation(), b"a", remote, rows, rows, 1, None):
        assert resident_kib() - before < 4000


@needs_soft_engine
@pytest.mark.parametrize("fate", [signal.SIGCONT, signal.SIGKILL])
def test_memory_outlives_a_timeout_until_the_device_has_finished(server, fate):
    body = "peer.send(bytes(peer.expose(bytearray(b'ab' * 5000)))); peer.send(peer.recv())"
    with client_process(server, body) as (process, peer):
        remote = RemoteSlice.from_bytes(peer.recv(timeout=PATIENCE))
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        target = np.zeros(20_000, np.uint8)
        region, watch, rows = peer.register(target), weakref.ref(target), np.arange(5000) * 2
        with pytest.raises(TimeoutError):
            peer.read_many(target[100:], remote, rows, rows, 1, b"too early", timeout=0.01)
        region.close()
        del target, region
        gc.collect()
        assert watch() is not None

        process.send_signal(fate)
        if fate == signal.SIGCONT:
            peer.read(remote, timeout=PATIENCE)
            peer.send(b"first")
            assert peer.recv(timeout=PATIENCE) == b"first"
        else:
            with pytest.raises(ConnectionResetError):
                peer.write_many(b"a", remote, 0, 0, 1, b"never", timeout=PATIENCE)
        assert watch() is None


def test_recv_into_gives_the_length_and_keeps_what_does_not_fit(ends):
    near, far = ends
    room = np.zeros(2, np.int32)
    with pytest.raises(TimeoutError):
        far.recv_into(room, timeout=0)
    near.send(b"nine byte")
    near.send(np.array([7], np.int32))
    with pytest.raises(OSError, match="9 bytes, but the buffer only 8") as caught:
        far.recv_into(room, timeout=PATIENCE)
    assert caught.value.errno == errno.EMSGSIZE
    with pytest.raises(ValueError, match="read-only"):
        far.recv_into(bytes(9))
    assert far.recv() == b"nine byte"
    assert far.recv_into(room[1:], timeout=PATIENCE) == 4 and list(room) == [0, 7]


def test_messages_of_changing_lengths_keep_theirs(ends):
    near, far = ends
    sizes = [100_000, 100_000, 99_999, 0, 1, 100_001, 60_000, 5, 40_000, 5, 5, 5, 5, 200_000]
    messages = [random.Random(size).randbytes(size) for size in sizes]
    receiving = in_thread(lambda: [far.recv(timeout=PATIENCE) for _ in sizes])
    for message in messages:
        near.send(message, timeout=PATIENCE)
    assert receiving.result() == messages


@needs_soft_engine
def test_a_memfd_stands_in_for_a_dma_buf(ends):
    near, far = ends
    with open(memfd_create("here"), "r+b", 0) as here, open(memfd_create("there"), "r+b", 0) as there:
        here.write(b"..abcd")
        there.truncate(8192)
        region, remote = near.register(here.fileno(), offset=2), far.expose(there, offset=4097, length=4)
        assert (region.length, len(remote), here.tell()) == (4, 4, 6)
        near.write_many(region, remote, [0, 2], [2, 0], 2)
        assert os.pread(there.fileno(), 6, 4096) == b"\0cdab\0"
        near.read_into(region, remote)
        assert region.read(4) == far.read(near.expose(region)) == b"cdab"

        for keywords, words in (
            ({"offset": 7}, "has 6"),
            ({"length": 7}, "has 6"),
            ({"offset": -1}, "negative"),
        ):
            with pytest.raises(ValueError, match=words):
                near.register(here, **keywords)
        with open(f"/proc/self/fd/{here.fileno()}", "rb") as read_only:
            assert far.read(near.expose(read_only)) == b"..cdab"
    with pytest.raises(ValueError, match="not the open descriptor"):
        near.expose(1 << 20)
    with pytest.raises(TypeError, match="slice any other buffer"):
        near.register(bytearray(8), offset=1)


@needs_soft_engine
def test_a_region_does_not_follow_its_descriptor_to_another_file(ends):
    near, far = ends
    with open(memfd_create("one"), "r+b", 0) as one, open(memfd_create("other"), "r+b", 0) as other:
        one.write(b"public")
        other.write(b"secret")
        region = near.register(one)
        os.dup2(other.fileno(), one.fileno())
        with pytest.raises(ValueError, match="has been closed"):
            near.expose(region)
        with pytest.raises(PyverbsUserError, match="has been closed"):
            region.read(6)
        near.write(region, far.expose(copy := bytearray(6)))
        assert copy == b"public"


@needs_soft_engine
def test_a_read_into_a_read_only_dma_buf_is_refused(ends):
    near, far = ends
    remote = far.expose(b"new")
    with open(memfd_create("pages"), "r+b", 0) as pages:
        pages.write(b"old")
        with open(f"/proc/self/fd/{pages.fileno()}", "rb") as read_only:
            region = near.register(read_only)
        with pytest.raises(ValueError, match="read-only"):
            near.read_into(region, remote, timeout=PATIENCE)
        with pytest.raises(ValueError, match="read-only"):
            near.read_many(region, remote, 0, 0, 3, timeout=PATIENCE)
        assert os.pread(pages.fileno(), 3, 0) == b"old"
    assert near.read(remote, timeout=PATIENCE) == b"new"


@needs_soft_engine
def test_an_integer_of_numpy_is_a_descriptor_but_an_array_of_one_is_memory(ends):
    near, far = ends
    with open(memfd_create("pages"), "r+b", 0) as pages:
        pages.write(b"weights")
        assert near.read(far.expose(np.int32(pages.fileno())), timeout=PATIENCE) == b"weights"
        assert near.register(np.int64(pages.fileno()), offset=1).length == 6
    counter = np.array(5, np.uint64)
    assert near.fetch_add(far.expose(counter), 2, timeout=PATIENCE) == 5 and counter == 7
