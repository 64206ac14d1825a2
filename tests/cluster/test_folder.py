"""A fabric in a folder: what it leaves there, bad folders, and members that misbehave."""

import array
import os
import random
import socket
import stat
import struct
import subprocess

import pytest
from launch import COMMAND
from stage import A, B, Failure, dial


def files(stage):
    return sorted(path.name for path in (stage.folder / "verbsmith").iterdir())


def sockets(stage):
    return [path for path in (stage.folder / "verbsmith").iterdir() if path.is_socket()]


def open_socket(path):
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.settimeout(60)
    connection.connect(str(path))
    return connection


def test_what_a_killed_process_leaves_blocks_nothing_and_goes(in_folder):
    for _ in range(3):
        server = in_folder.actor(A)
        server(f"(server := listen({A!r}, 7471))")
        assert len(sockets(in_folder)) == 2
        server.die()
    assert in_folder.status()["processes"] == []
    assert files(in_folder) == ["locks"]


def test_a_process_that_leaves_takes_its_files_along(in_folder):
    actor = in_folder.actor()
    actor("(end := End())")
    assert len(sockets(in_folder)) == 1
    actor("end.context.close()")
    assert files(in_folder) == ["locks"]


def test_a_name_divides_the_folder(in_folder):
    in_folder.actor(A, fabric="other")(f"(server := listen({A!r}, 7471))")
    with pytest.raises(Failure, match="no process of this fabric"):
        in_folder.actor(B)(f"connect({A!r}, 7471)")


@pytest.mark.parametrize(("mode", "inner"), [(0o1777, 0o777), (0o770, 0o777), (0o775, 0o770), (0o755, 0o700)])
def test_only_those_who_may_write_to_the_folder_get_in(in_folder, mode, inner):
    in_folder.status()
    in_folder.folder.chmod(mode)
    in_folder.status()
    assert stat.S_IMODE((in_folder.folder / "verbsmith").stat().st_mode) == inner


@pytest.mark.parametrize("command", [["ps"], ["fault", "heal"], ["run", "true"]])
def test_a_bad_folder_gives_one_line(stage, folder, command):
    (folder / "file").touch()
    (folder / ("x" * 80)).mkdir()
    for name, cause in ("missing", "does not exist"), ("file", "is not a folder"), ("x" * 80, "too long"):
        line = stage.refusal(command[0], "--fabric-dir", folder / name, *command[1:])
        assert str(folder / name) in line
        assert cause in line
    assert "/proc/sys" in stage.refusal(*command, VERBSMITH_FABRIC_DIR="/proc/sys")


def test_garbage_breaks_only_the_link_that_brought_it(in_folder):
    client, server = in_folder.actors(A, B)
    dial(client, server, B)
    chance = random.Random(1)
    starts = b"", b"mgmt", b"mgmt\1\0\0\0", b"\1\0\0\0", b"\1\0"
    for path in sockets(in_folder):
        for size in [0, 1, 8, 272, 4152 - 8, 5000] * 10:
            with open_socket(path) as connection:
                connection.send(chance.choice(starts) + chance.randbytes(size))
    client("peer.send(b'still there')")
    assert server("peer.recv(timeout=PATIENCE)") == "still there"
    dial(client, server, B, "second")
    assert [process["answer"] for process in in_folder.status()["processes"]] == ["current"] * 2


def test_a_peer_of_another_version_is_named_once(in_folder):
    actor = in_folder.actor(A, stderr=subprocess.PIPE)
    actor("(end := End())")
    (node,) = sockets(in_folder)
    actor(f"(server := listen({A!r}))")
    (listener,) = set(sockets(in_folder)) - {node}
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [memory := os.memfd_create("rings")]))]
    for _ in range(2):
        with open_socket(node) as connection:
            connection.sendmsg([struct.pack("II", 99, 5)], rights)
            assert connection.recv(100)[:4] == struct.pack("I", 1)
        with open_socket(listener) as connection:
            connection.send(struct.pack("H", 99) + bytes(300))
            assert connection.recv(1000)[:2] == struct.pack("H", 1)
    os.close(memory)
    actor.die()
    link, connection = actor.stderr.read().splitlines()
    assert "another version of Verbsmith" in link
    assert "format 99, and ours 1" in connection


def test_ps_names_a_member_that_answers_with_garbage(in_folder):
    actor = in_folder.actor(A)
    actor("(end := End())")
    (node,) = sockets(in_folder)
    node.unlink()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as impostor:
        impostor.bind(str(node))
        impostor.listen()
        asker = in_folder.actor()
        asker.begin("__import__('verbsmith.cluster').cluster.status()['processes']")
        with impostor.accept()[0] as connection:
            connection.recv(5000)
            connection.send(b"garbage")
        assert [process["answer"] for process in asker.result()] == ["unreadable"]


def test_run_is_no_member_itself(in_folder):
    in_folder.command("run", "--", "true")
    assert files(in_folder) == ["locks"]
    shown = in_folder.attempt("run", "--require-traffic", "--", COMMAND, "ps")
    assert "No process" in shown.stdout
