"""The soft device in a process that does not know of it. host.cpp has the scenes."""

import os
import resource
import shutil
import subprocess
import sys

import pytest
from launch import BUILD, LOOPBACK

PROGRAMS = BUILD / "tests/programs"
HOST = PROGRAMS / "host"
# GCC's runtime does not start where the kernel randomises addresses widely.
WITH_TSAN = ["setarch", "--addr-no-randomize", PROGRAMS / "host_with_tsan"]
VALGRIND = ["valgrind", "-q", "--leak-check=full", "--error-exitcode=1"]

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="changing users needs root")


def packet_count(capture):
    return len(
        subprocess.run(["tshark", "-nr", capture], check=True, capture_output=True).stdout.splitlines()
    )


@pytest.mark.parametrize(
    ("scene", "output"),
    [
        ("threads_end_with_the_last_context", ""),
        ("main_thread_ends_with_everything_open", "the handlers ran\n"),
        ("main_thread_ends_first", "the other thread finished\n"),
        ("exit_in_a_handler", "the handlers ran\n"),
        ("exit_in_a_busy_threads_handler", "the handlers ran\n"),
        ("exit_joins_a_poller", "the handlers ran\n"),
        ("fork_in_a_handler", ""),
        ("own_fault_handler", ""),
        ("closefrom_with_everything_open", ""),
        ("closefrom_in_a_conversation", ""),
        ("daemonise", ""),
        pytest.param("drop_root", "", marks=as_root),
    ],
)
def test_the_host_is_not_disturbed(launcher, scene, output):
    assert launcher.run(HOST, scene) == output


def test_a_daemons_traffic_lands_in_the_capture(launcher, tmp_path):
    launcher.run(HOST, "daemonise", env={"VERBSMITH_CAPTURE": "relative.pcapng"}, cwd=tmp_path)
    # Four writes of four packets, and their acknowledgements.
    assert packet_count(tmp_path / "relative.pcapng") == 20


def test_a_plugin_can_be_unloaded():
    script = f"""
import _ctypes, ctypes, threading
def use_and_unload():
    plugin = ctypes.CDLL("{PROGRAMS / "libplugin.so"}")
    plugin.work()
    _ctypes.dlclose(plugin._handle)
thread = threading.Thread(target=use_and_unload)
thread.start()
thread.join()
use_and_unload()
"""
    environment = os.environ | {"VERBSMITH_DRIVER": "soft"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=60)


def test_a_process_with_two_copies_of_the_device_ends_with_its_last_thread(tmp_path):
    copies = [shutil.copy(PROGRAMS / "libplugin.so", tmp_path / name) for name in ("one.so", "other.so")]
    script = f"""
import ctypes
for copy in {list(map(str, copies))}:
    ctypes.CDLL(copy).keep_a_qp()
ctypes.CDLL(None).pthread_exit(None)
"""
    environment = os.environ | {"VERBSMITH_DRIVER": "soft"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=60)


def test_tsan_reports_a_race_and_nothing_else(launcher):
    assert launcher.run(*WITH_TSAN, "read_what_a_peer_wrote") == ""
    racing = launcher.start(*WITH_TSAN, "race")
    assert racing.status() != 0 and "data race" in racing.output


def test_tsan_reports_nothing_when_the_library_drops_the_last_reference(launcher):
    program = [*WITH_TSAN[:-1], PROGRAMS / "library_with_tsan"]
    assert launcher.run(*program, env={"VERBSMITH_DRIVER": "soft"}) == ""


@pytest.mark.parametrize("scene", ["write_often", "read_what_a_peer_wrote"])
def test_valgrind_reports_nothing(launcher, scene):
    assert launcher.run(*VALGRIND, HOST, scene) == ""


def test_valgrind_reports_nothing_of_rping(launcher):
    program = ["rping", "-a", LOOPBACK, "-p", 7471, "-C", 2]
    server = launcher.start(*program, "-s").listening_on_rdma(7471)
    # It leaves one of its own threads running.
    client = launcher.start(*VALGRIND, "--num-callers=30", *program, "-c")
    client.status()
    server.succeed()
    assert "verbsmith" not in client.output


def test_a_capture_that_meets_a_full_disk_stays_readable(launcher, tmp_path):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not create namespaces")
    script = f"""
        mkdir small && mount -t tmpfs -o size=1m none small && head -c 1000000 /dev/zero >small/filler
        export VERBSMITH_CAPTURE=small/capture
        {HOST} write_often && cp small/capture cut_short && rm small/filler
        {HOST} write_often && cp small/capture continued"""
    output = launcher.run("unshare", "-rm", "sh", "-c", script, cwd=tmp_path)
    assert output.count("has stopped: No space left on device") == 1
    first = packet_count(tmp_path / "cut_short")
    assert 0 < first < 500 and packet_count(tmp_path / "continued") == first + 500


def test_a_capture_stops_short_of_the_file_size_limit(launcher, tmp_path):
    capture = tmp_path / "capture"
    output = launcher.run(
        HOST,
        "write_often",
        flags=["--capture", capture],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    assert "has stopped: File too large" in output and packet_count(capture) > 0


@as_root
def test_a_server_that_drops_root_stays_reachable_by_root(launcher):
    server = f"""
import os, verbsmith
with verbsmith.listen("{LOOPBACK}", 7471) as server:
    os.setuid(54321)
    print("ready", flush=True)
    with server.accept(timeout=60) as peer:
        peer.send(peer.recv())
"""
    client = f"""
import verbsmith
with verbsmith.connect("{LOOPBACK}", 7471) as peer:
    peer.send(b"echo")
    assert peer.recv() == b"echo"
"""
    started = launcher.start(sys.executable, "-c", server)
    launcher.converse(started.wait_until(lambda: "ready" in started.output), sys.executable, "-c", client)


@as_root
def test_another_user_that_holds_the_fabrics_names_is_named(launcher):
    holder = f"""
import os, resource, signal, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
os.setuid(54321)
held = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(1022)]
for slot, one in enumerate(held, 1):
    one.bind(f"\\0verbsmith/0/{len(launcher.fabric)}:{launcher.fabric}/node/{{slot}}")
    one.listen()
print("ready", flush=True)
signal.pause()
"""
    started = launcher.start(sys.executable, "-c", holder)
    started.wait_until(lambda: "ready" in started.output)
    host = launcher.start(HOST, "write_often", env={"VERBSMITH_LOG": "errors"})
    assert host.status() != 0
    assert "verbsmith run: some other user or program holds 1022" in host.output
