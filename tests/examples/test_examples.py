import contextlib
import json
import os
import pathlib
import random
import re
import signal
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "build/bin"
PING_PONG = {"c++": [PROGRAMS / "ping-pong"], "python": [sys.executable, ROOT / "examples/ping_pong.py"]}
COPY = PROGRAMS / "copy-file"
MIB = 1 << 20
soft_only = pytest.mark.skipif(
    os.environ.get("VERBSMITH_DRIVER") == "system" and "VERBSMITH_CARD" not in os.environ,
    reason="rxe lacks the feature",
)


@pytest.fixture(scope="module")
def address():
    return re.search(r"::ffff:([\d.]+)", succeed(PROGRAMS / "verbsmith", "info", "--json"))[1]


@pytest.fixture
def endpoint(address, monkeypatch):
    monkeypatch.setenv("VERBSMITH_FABRIC", f"examples-{os.getpid()}")
    return [address, "7471"]


def succeed(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def fail(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    return result.stderr


@contextlib.contextmanager
def started(*command, **options):
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def listening(*command, **options):
    with started(*command, **options) as server:
        assert b"listening" in server.stdout.readline(), server.stderr.read()
        yield server


@pytest.mark.parametrize("client", PING_PONG)
@pytest.mark.parametrize("server", PING_PONG)
@pytest.mark.rdma_strict_off("loopback-listener")
def test_ping_pong(endpoint, server, client):
    with listening(*PING_PONG[server], "server", *endpoint) as process:
        assert "median of 100" in succeed(*PING_PONG[client], "client", *endpoint)
        assert process.communicate() == (b"answered 100 messages\n", b"")
        assert process.returncode == 0


@pytest.mark.parametrize("language", PING_PONG)
def test_ping_pong_with_nobody_listening(endpoint, language):
    [message] = fail(*PING_PONG[language], "client", *endpoint).splitlines()
    assert "7471" in message


@pytest.mark.parametrize("size", [0, 1, MIB, 9 * MIB + 7])
def test_copy(endpoint, tmp_path, size):
    content = random.Random(size).randbytes(size)
    (tmp_path / "original").write_bytes(content)
    (tmp_path / "copy").write_text("an older version")
    with listening(COPY, "receive", tmp_path / "copy", *endpoint) as receiver:
        assert f"{size} bytes" in succeed(COPY, "send", tmp_path / "original", *endpoint)
        assert receiver.wait() == 0
    assert (tmp_path / "copy").read_bytes() == content
    assert sorted(os.listdir(tmp_path)) == ["copy", "original"]


@pytest.mark.parametrize(
    ("victim", "how"),
    [("sender", signal.SIGKILL), ("receiver", signal.SIGINT), ("receiver", signal.SIGKILL)],
)
def test_interrupted_copy_keeps_the_old_file(endpoint, tmp_path, victim, how):
    (tmp_path / "copy").write_text("an older version")
    with (
        listening(COPY, "receive", tmp_path / "copy", *endpoint) as receiver,
        started(COPY, "send", "/dev/fd/0", *endpoint) as sender,
    ):
        sender.stdin.write(bytes(10 * MIB))  # more than the sender can hold, so some has arrived
        sender.stdin.flush()
        ended, survivor = (sender, receiver) if victim == "sender" else (receiver, sender)
        ended.send_signal(how)
        ended.wait()
        assert b"copy-file: " in survivor.communicate()[1]
        assert survivor.returncode == 1
    assert (tmp_path / "copy").read_text() == "an older version"
    if (victim, how) != ("receiver", signal.SIGKILL):
        assert os.listdir(tmp_path) == ["copy"]


def test_copy_that_cannot_be_stored_fails_on_both_sides(endpoint, tmp_path):
    (tmp_path / "original").write_bytes(bytes(MIB))
    with listening(COPY, "receive", tmp_path / "copy", *endpoint) as receiver:
        [partial] = set(tmp_path.iterdir()) - {tmp_path / "original"}
        (tmp_path / "copy/in-the-way").mkdir(parents=True)
        assert "copy-file: " in fail(COPY, "send", tmp_path / "original", *endpoint)
        assert b"Is a directory" in receiver.communicate()[1]
    assert not partial.exists()


def test_copy_to_the_longest_name(endpoint, tmp_path):
    target = tmp_path / ("x" * 255)
    with listening(COPY, "receive", target, *endpoint):
        succeed(COPY, "send", __file__, *endpoint)
    assert target.read_bytes() == pathlib.Path(__file__).read_bytes()


def test_copy_names_a_bad_path(endpoint, tmp_path):
    assert "No such file" in fail(COPY, "send", tmp_path / "absent", *endpoint)
    assert "absent/copy (No such file" in fail(COPY, "receive", tmp_path / "absent/copy", *endpoint)
    assert "not a regular file" in fail(COPY, "receive", tmp_path, *endpoint)


@soft_only
def test_extended_cq():
    lines = succeed(PROGRAMS / "extended-cq").splitlines()
    assert [line.split()[:2] for line in lines] == [[name, '"hello"'] for name in ("UD", "RC", "XRC")]


@soft_only
def test_tso():
    frames = re.findall(r"(\d+) bytes of payload, sequence number (\d+)", succeed(PROGRAMS / "tso"))
    assert frames == [("1460", "1000"), ("1460", "2460"), ("1080", "3920")]


@soft_only
def test_mlx5_query():
    command = [sys.executable, ROOT / "examples/mlx5_query.py"]
    if "VERBSMITH_CARD" in os.environ:
        assert "CQE v1" in succeed(*command)
        return
    assert "an illustration" in succeed(*command, env=os.environ | {"VERBSMITH_PROFILE": "mlx5"})
    assert "mlx5" in fail(*command).removeprefix("mlx5_query")


@soft_only
def test_mlx5_query_passes_over_a_device_that_is_down(tmp_path):
    devices = [{"name": "dark", "mlx5": {}}, {"name": "lit", "mlx5": {}}]
    (tmp_path / "profile.json").write_text(json.dumps({"devices": devices}))
    settings = {
        "VERBSMITH_PROFILE": str(tmp_path / "profile.json"),
        "VERBSMITH_FAULTS": "port-down:device=dark",
    }
    assert succeed(sys.executable, ROOT / "examples/mlx5_query.py", env=os.environ | settings).startswith(
        "lit,"
    )


def test_write_array_is_short_and_moves_the_array(endpoint):
    program = ROOT / "examples/write_array.py"
    assert len([line for line in program.read_text().splitlines()[1:] if line]) <= 15
    with started(sys.executable, program, "receive", *endpoint) as receiver:
        sender = [sys.executable, program, "send", *endpoint]
        # The example has no line to spare for saying that it listens.
        while (sent := subprocess.run(sender, capture_output=True, text=True)).returncode != 0:
            assert "nobody listens" in sent.stderr and receiver.poll() is None
        assert receiver.communicate() == (b"written, with a sum of 499999500000.0\n", b"")


def test_kv_cache_reaches_a_decoder_after_one_that_asked_for_too_much(endpoint):
    program = [sys.executable, ROOT / "examples/kv_cache.py"]
    greedy = (
        f"import verbsmith; peer = verbsmith.connect('{endpoint[0]}', {endpoint[1]})\n"
        "peer.send(bytes(peer.expose(bytearray(8))))\n"
        """peer.send(b'{"prompt": 0, "blocks": [1]}')\n"""
        "print(list(peer))"
    )
    with listening(*program, "prefill", *endpoint) as server:
        assert subprocess.check_output([sys.executable, "-c", greedy], text=True) == "[]\n"
        assert subprocess.check_output([*program, "decode", *endpoint], text=True).splitlines() == [
            f"prompt {prompt}: {count} blocks in 8 layers, checked" for prompt, count in enumerate((20, 3, 9))
        ]
        assert server.poll() is None


@pytest.mark.parametrize(
    "server",
    [[PROGRAMS / "asio-echo"], [sys.executable, ROOT / "examples/echo_server.py"]],
    ids=["c++", "python"],
)
def test_echo_server_outlives_a_client_that_dies(endpoint, server):
    connect = f"import os, verbsmith; connect = lambda: verbsmith.connect('{endpoint[0]}', {endpoint[1]})\n"
    calls = (
        "peers, message = [connect() for _ in range(3)], os.urandom(300_000)\n"
        "for peer in peers: peer.send(message)\n"
        "print([peer.recv() == message for peer in peers])"
    )
    with listening(*server, *endpoint) as process:
        succeed(sys.executable, "-c", connect + "peer = connect(); peer.send(b''); peer.recv(); os._exit(0)")
        assert b"went away" in process.stderr.readline()
        assert succeed(sys.executable, "-c", connect + calls) == "[True, True, True]\n"
