"""`verbsmith run` itself: its arguments, what a command inherits, and who can reach a fabric."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from launch import COMMAND, LOOPBACK

PORT = 7471
RPING = ["rping", "-a", LOOPBACK, "-p", PORT, "-C", 3, "-V", "-v"]
NOBODY = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": "/"}
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can start another user's process")


def assert_one_line(process, status, *words):
    assert process.status() == status
    assert len(process.output.splitlines()) == 1
    for word in words:
        assert word in process.output


def test_exit_status_passes_through(launcher):
    assert launcher.start("sh", "-c", "exit 42").status() == 42


def test_signals_pass_through(launcher):
    server = launcher.start(*RPING, "-s").listening_on_rdma(PORT)
    server.popen.send_signal(signal.SIGTERM)
    assert server.status() == -signal.SIGTERM


def test_arguments_and_input_pass_through():
    script = 'printf "[%s]" "$@"; cat'
    for separator in ["--"], []:
        command = [
            COMMAND,
            "run",
            *separator,
            "sh",
            "-c",
            script,
            "sh",
            "",
            "a b",
            "--",
            "--fabric",
            "[x,y]",
            "++",
        ]
        assert subprocess.check_output(command, input=b"input") == b"[][a b][--][--fabric][[x,y]][++]input"


def test_children_inherit_the_device(launcher):
    assert "soft0" in launcher.run("sh", "-c", "cd / && env sh -c ibv_devices")


def test_children_find_a_relative_profile_from_any_folder(launcher, tmp_path):
    described = launcher.run(COMMAND, "info", "--json")
    (tmp_path / "lab.json").write_text(described.replace("soft0", "lab7"))
    assert "lab7" in launcher.run("sh", "-c", "cd / && ibv_devices", profile="lab.json", cwd=tmp_path)


def test_nested_runs_keep_the_users_preloads_and_do_not_repeat_ours(launcher):
    options = {"env": {"LD_PRELOAD": "libm.so.6"}}
    once = launcher.run("printenv", "LD_PRELOAD", **options)
    assert once.startswith("libm.so.6:")
    assert launcher.run(COMMAND, "run", "--", "printenv", "LD_PRELOAD", **options) == once


def test_installed_command_and_a_link_to_it(launcher, installed_command, tmp_path):
    (tmp_path / "link").symlink_to(installed_command)
    server = launcher.start(*RPING, "-s", command=installed_command).listening_on_rdma(PORT)
    assert "rdma-ping-2" in launcher.converse(server, *RPING, "-c", command=tmp_path / "link")[1]


def test_program_built_with_address_sanitizer(launcher, tmp_path):
    source = """#include <infiniband/verbs.h>
        int main() { int n = 0; ibv_free_device_list(ibv_get_device_list(&n)); return n != 1; }"""
    compiler = ["gcc", "-fsanitize=address", "-xc", "-", "-libverbs", "-o", tmp_path / "program"]
    subprocess.run(compiler, input=source, text=True, check=True)
    assert launcher.run(tmp_path / "program") == ""


@pytest.mark.parametrize("own", ["", "die_after_fork=1"])
def test_thread_sanitizer_lets_a_child_use_the_device_unless_the_user_says_otherwise(launcher, own):
    nested = [COMMAND, "run", "--", "printenv", "TSAN_OPTIONS"]
    assert launcher.run(*nested, env={"TSAN_OPTIONS": own}).strip() == f"die_after_fork=0:{own}".rstrip(":")


def test_command_not_found(launcher):
    assert_one_line(launcher.start("no-such-program"), 127, "no-such-program", "not found")


def test_command_not_executable(launcher, tmp_path):
    (tmp_path / "text").touch()
    assert_one_line(launcher.start(tmp_path / "text"), 126, "text", "Permission denied")


def test_unknown_option():
    result = subprocess.run([COMMAND, "run", "--fabirc", "x", "--", "true"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (2, "verbsmith run: unknown option --fabirc\n")


def test_no_command(launcher):
    assert_one_line(launcher.start(), 2, "command")


@pytest.mark.parametrize("content", [None, "{", '{"version": 1, "devcies": []}'])
def test_bad_profile(launcher, tmp_path, content):
    if content is not None:
        (tmp_path / "bad.json").write_text(content)
    assert_one_line(launcher.start("echo", "started", profile=tmp_path / "bad.json"), 2, "bad.json")


def test_fabric_name_too_long(launcher):
    assert_one_line(launcher.start("echo", "started", fabric="x" * 200), 2, "200 bytes")


def test_command_without_its_libraries(launcher, tmp_path):
    assert_one_line(launcher.start("true", command=shutil.copy(COMMAND, tmp_path)), 2, "preload")


def test_fabrics_share_ports_and_never_meet(launcher):
    other, empty = launcher.fabric + "-other", launcher.fabric + "-empty"
    servers = [launcher.start(*RPING, "-s", fabric=name).listening_on_rdma(PORT) for name in (None, other)]
    stranger = launcher.start(*RPING, "-c", fabric=empty)
    assert stranger.status() != 0
    assert "RDMA_CM_EVENT_REJECTED" in stranger.output
    for server in servers:
        assert "rdma-ping-2" in launcher.converse(server, *RPING, "-c", fabric=server.fabric)[1]


@needs_root
def test_another_user_has_a_fabric_of_their_own(launcher, installed_command):
    as_nobody = {"command": installed_command, **NOBODY}
    ours = launcher.start(*RPING, "-s").listening_on_rdma(PORT)
    assert launcher.start(*RPING, "-c", **as_nobody).status() != 0
    theirs = launcher.start(*RPING, "-s", **as_nobody)
    theirs.wait_until(lambda: len(theirs.listeners(PORT)) == 2)
    assert "rdma-ping-2" in launcher.converse(theirs, *RPING, "-c", **as_nobody)[1]
    assert "rdma-ping-2" in launcher.converse(ours, *RPING, "-c")[1]


def start_as_nobody(launcher, script, *arguments):
    prologue = f"import os, socket, sys; os.setuid({NOBODY['user']})\n"
    return launcher.start(sys.executable, "-uc", prologue + script, *arguments)


@needs_root
def test_another_user_who_knows_the_names_is_turned_away(launcher):
    server = launcher.start(*RPING, "-s").listening_on_rdma(PORT)
    script = """for name in sys.argv[1:]:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as peer:
            peer.connect("\\0" + name)
            print(peer.recv(4096))"""
    names = [name for name in server.fabric_names() if "/node/" in name] + server.listeners(PORT)
    assert start_as_nobody(launcher, script, *names).succeed().split() == ["b''"] * len(names)
    assert "rdma-ping-2" in launcher.converse(server, *RPING, "-c")[1]


@needs_root
def test_another_user_cannot_pose_as_a_server(launcher):
    server = launcher.start(*RPING, "-s").listening_on_rdma(PORT)
    [name] = server.listeners(PORT)
    server.close()
    script = """with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind("\\0" + sys.argv[1])
        listener.listen()
        print("heard", listener.accept()[0].recv(4096))"""
    impostor = start_as_nobody(launcher, script, name).listening_on_rdma(PORT)
    assert launcher.start(*RPING, "-c").status() != 0
    assert impostor.succeed() == "heard b''\n"


def test_sigkill_leaves_nothing_behind(launcher, tmp_path):
    options = {"cwd": tmp_path, "env": dict.fromkeys(["HOME", "TMPDIR", "XDG_RUNTIME_DIR"], str(tmp_path))}
    endless = ["rping", "-a", LOOPBACK, "-p", PORT, "-v"]
    server = launcher.start(*endless, "-s", **options).listening_on_rdma(PORT)
    client = launcher.start(*endless, "-c", **options)
    client.wait_until(lambda: "ping data" in client.output)

    for process in server, client:
        folder = f"/proc/{process.popen.pid}"
        held = [os.readlink(entry) for entry in os.scandir(f"{folder}/fd") if int(entry.name) > 2]
        with open(f"{folder}/maps") as maps:
            held += [line.split(None, 5)[5] for line in maps if line.split()[1] == "rw-s"]
        assert any(name.startswith("/memfd:") for name in held)
        assert [
            name for name in held if not name.startswith(("/memfd:", "socket:", "pipe:", "anon_inode:"))
        ] == []
    server.close()
    client.close()

    assert list(tmp_path.iterdir()) == []
    with open("/proc/net/unix", errors="replace") as sockets:
        assert launcher.fabric not in sockets.read()
