"""Two machines on Soft-RoCE: the tests run on the first, against server.py on the second.

`scripts/test machines` boots both. pytest collects the file only if it is named."""

import contextlib
import json
import os
import subprocess
import sys
import time

import pytest
from server import COMMAND, CONTROL_PORT, PATIENCE, SPARE_ADDRESS, boot_id, payload

import verbsmith

HERE, THERE = os.environ["RXE_VM_ADDRESS"], os.environ["RXE_VM_PEER"]
# One byte, more than a packet, and more than a connection's buffers.
SIZES = [1, 1025, 300_001]


@pytest.fixture(scope="module")
def peer():
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            connection = verbsmith.connect(THERE, CONTROL_PORT, timeout=PATIENCE)
            break
        except ConnectionRefusedError:  # the server is still starting
            assert time.monotonic() < deadline
            time.sleep(0.2)
    with connection:
        yield connection


def ask(peer, *request):
    peer.send(json.dumps(request).encode(), timeout=PATIENCE)


def ask_for_memory(peer, *request):
    ask(peer, *request)
    return verbsmith.RemoteSlice.from_bytes(peer.recv(timeout=PATIENCE))


def perf(*arguments):
    command = [COMMAND, "perf", THERE, "--seconds", "0.02", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


@contextlib.contextmanager
def spare_address_cut_off():
    """What this machine sends there goes to a MAC address that nobody has."""
    entry = [SPARE_ADDRESS, "dev", "rdma0"]
    subprocess.run(["ip", "neighbour", "replace", *entry, "lladdr", "02:00:00:00:00:99"], check=True)
    try:
        yield
    finally:
        subprocess.run(["ip", "neighbour", "delete", *entry], check=True)


def test_connect_reaches_another_kernel(peer):
    ask(peer, "identify")
    theirs = peer.recv(timeout=PATIENCE).decode()
    assert len(theirs) == len(boot_id()) and theirs != boot_id()
    assert (verbsmith.driver_name(), peer.context.name) == ("system", "rxe0")


def test_server_at_one_address_accepts_and_sees_the_close(peer):
    with verbsmith.listen(HERE) as server:
        ask(peer, "call_back", server.port)
        with server.accept(timeout=PATIENCE) as caller:
            assert caller.recv(timeout=PATIENCE).decode() not in ("", boot_id())
            with pytest.raises(verbsmith.PeerClosedError):
                caller.recv(timeout=PATIENCE)


def test_port_without_a_listener_refuses(peer):
    with pytest.raises(ConnectionRefusedError, match="nobody listens"):
        verbsmith.connect(THERE, CONTROL_PORT + 1, timeout=PATIENCE)


@pytest.mark.parametrize("size", [0, *SIZES])
def test_send(peer, size):
    ask(peer, "exchange", size)
    peer.send(payload("request", size), timeout=PATIENCE)
    assert peer.recv(timeout=PATIENCE) == payload("reply", size)


@pytest.mark.parametrize("size", SIZES)
def test_write(peer, size):
    remote = ask_for_memory(peer, "be_written", size, 3)
    peer.write(payload("write", size), remote[3:], timeout=PATIENCE)
    peer.send(b"written")
    assert peer.recv(timeout=PATIENCE) == b"intact"


@pytest.mark.parametrize("size", SIZES)
def test_read(peer, size):
    remote = ask_for_memory(peer, "be_read", size)
    assert peer.read(remote, timeout=PATIENCE) == payload("read", size)


def test_atomics(peer):
    remote = ask_for_memory(peer, "count", 40)
    assert peer.fetch_add(remote, 2, timeout=PATIENCE) == 40
    assert peer.compare_swap(remote, 42, 7, timeout=PATIENCE) == 42
    assert int.from_bytes(peer.read(remote, timeout=PATIENCE), sys.byteorder) == 7


def test_both_peers_learn_of_a_cut(peer):
    """This kernel reports the changed MAC address. The other has only its retries to go by."""
    ask(peer, "hold_another")
    with verbsmith.connect(SPARE_ADDRESS, int(peer.recv(timeout=PATIENCE)), timeout=PATIENCE) as other:
        other.recv(timeout=PATIENCE)
        with spare_address_cut_off():
            with pytest.raises(ConnectionResetError, match="no longer be reached"):
                other.recv(timeout=PATIENCE)
            peer.send(b"cut")
            assert peer.recv(timeout=2 * PATIENCE).endswith(b"no longer answers")


@pytest.fixture
def perf_server(peer):
    ask(peer, "serve_perf")
    assert peer.recv(timeout=PATIENCE) == b"listening at 0.0.0.0:7471\n"
    yield
    peer.send(b"finished")
    assert peer.recv(timeout=PATIENCE) == b""


def test_perf_serves_one_client_after_another(perf_server):
    """The command checks its data itself."""
    first = perf("--json", "--sizes", "8,4K")
    second = perf("--device", "rxe0", "--operations", "write", "--sizes", "8")
    assert [(result.returncode, result.stderr) for result in (first, second)] == [(0, "")] * 2
    report = json.loads(first.stdout)
    assert (report["device"], report["server"]) == ("rxe0", THERE)
    expected = [(operation, size) for operation in ("send", "write", "read") for size in (8, 4096)]
    assert [(row["operation"], row["bytes"]) for row in report["results"]] == expected
    assert all(row["latency_us"]["p50"] > 0 and row["bytes_per_second"] > 0 for row in report["results"])
    assert second.stdout.startswith(f"rxe0 to {THERE}.")
    assert second.stdout.splitlines()[-1].split()[:2] == ["write", "8"]


def test_perf_server_outlives_a_client_that_is_cut_off(peer, perf_server):
    """No disconnect crosses a dead link, and a server that is only read has no request that could fail."""
    command = [COMMAND, "perf", SPARE_ADDRESS, "--operations", "read", "--sizes", "8", "--seconds", "600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as client:
        try:
            assert client.stdout.readline().startswith("rxe0 to")
            with spare_address_cut_off():
                peer.send(b"next complaint")
                assert b"transport retries exceeded" in peer.recv(timeout=2 * PATIENCE)
                assert client.wait(timeout=PATIENCE) == 1
        finally:
            client.kill()
    result = perf("--operations", "send", "--sizes", "8")
    assert (result.returncode, result.stderr) == (0, "")
