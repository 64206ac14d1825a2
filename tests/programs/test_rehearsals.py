"""Faults, the error log and capture, by the flags of `verbsmith run`, on unmodified programs."""

import collections
import re
import subprocess

import pytest
from launch import LOOPBACK, free_tcp_port

LOGGING = {"VERBSMITH_LOG": "errors"}


def ping_pong(launcher, *options, transport="rc"):
    """Start the server, and return it with the client's command."""
    port = free_tcp_port()
    program = [f"ibv_{transport}_pingpong", "-g", 1, "-p", port, "-n", 20, "--events", *options]
    server = launcher.start(*program, env=LOGGING).listening_on_tcp(port)
    return server, [*program, LOOPBACK]


def decoded(capture, *fields):
    # That guess takes any send shorter than its own header for a broken message of its protocol.
    command = ["tshark", "-n", "-r", capture, "--disable-heuristic", "rpcrdma_infiniband", "-T", "fields"]
    command += [word for field in ("_ws.malformed", *fields) for word in ("-e", field)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    assert all(line.startswith("\t") for line in lines), lines
    return [tuple(int(word, 0) for word in line.split()) for line in lines]


@pytest.mark.parametrize(
    "rule", ["drop:rate=0.1", "duplicate", "delay:ms=2", "rnr:rate=0.2", "port-down:nth=5,ms=20"]
)
def test_a_fault_that_is_survived_shows_in_the_traffic(launcher, tmp_path, rule):
    capture = tmp_path / "traffic.pcapng"
    server, client = ping_pong(launcher, "--chk", "-s", 64)
    for output in launcher.converse(server, *client, flags=["--fault", rule, "--capture", capture]):
        assert "20 iters" in output and "invalid data" not in output
    packets = decoded(capture, "infiniband.bth.opcode", "infiniband.aeth.syndrome")
    assert packets.count((4,)) >= (40 if rule == "duplicate" else 20)
    assert ((17, 0x20 | 12) in packets) == rule.startswith("rnr")


@pytest.mark.parametrize(
    ("rule", "complaint", "logged"),
    [
        ("drop", "retry counter exceeded (12)", "did not answer"),
        ("port-down:nth=5", "retry counter exceeded (12)", "port 1 of soft0 has been taken down"),
        ("fail:nth=5,status=REM_ACCESS_ERR", "remote access error (10)", "a fault rule asked for it"),
        (
            "verb:name=ibv_reg_mr,errno=ENOMEM",
            "Couldn't register MR",
            "ibv_reg_mr failed with errno 12: a fault",
        ),
        ("remove-device:nth=5", "Flushed Error (5)", "soft0 has been removed"),
    ],
)
def test_a_fault_that_ends_the_program(launcher, rule, complaint, logged):
    _, program = ping_pong(launcher)
    client = launcher.start(*program, flags=["--fault", rule], env=LOGGING)
    assert client.status() == 1
    assert complaint in client.output and logged in client.output


def test_a_seed_repeats(launcher, tmp_path):
    def surviving(seed):
        port, capture = free_tcp_port(), tmp_path / "traffic.pcapng"
        program = ["ib_write_bw", "-d", "soft0", "-x", 1, "-F", "-p", port, "-n", 50, "-s", 64, "-c", "UC"]
        server = launcher.start(*program).listening_on_tcp(port)
        flags = ["--fault", "drop:rate=0.3", "--seed", seed, "--capture", capture]
        launcher.converse(server, *program, LOOPBACK, flags=flags)
        numbers = [psn for (psn,) in decoded(capture, "infiniband.bth.psn")]
        return [(psn - numbers[0]) % 2**24 for psn in numbers]

    assert surviving(1) == surviving(1) != surviving(2)


def test_the_log_says_what_only_the_responder_knows(launcher):
    server, program = ping_pong(launcher, "-s", 64)
    client = launcher.start(*program, "-s", 100)
    assert (client.status(), server.status()) == (1, 1)
    assert "100" in server.output.partition("verbsmith[")[2]


@pytest.mark.parametrize(
    ("transport", "opcodes"), [("rc", [0, 1, 1, 2]), ("uc", [32, 33, 33, 34]), ("ud", [100])]
)
def test_capture_of_a_ping_pong(launcher, tmp_path, transport, opcodes):
    capture = tmp_path / "traffic.pcapng"
    server, client = ping_pong(launcher, transport=transport)
    output = launcher.converse(server, *client, flags=["--capture", capture])[1]
    own, peer = re.findall(r"QPN (0x\w+), PSN (0x\w+)", output)
    packets = decoded(capture, "infiniband.bth.opcode", "infiniband.bth.destqp", "infiniband.bth.psn")
    assert [packet for packet in packets if packet[0] != 17] == [
        (opcode, int(peer[0], 0), (int(own[1], 0) + index) % 2**24)
        for index, opcode in enumerate(opcodes * 20)
    ]


def test_capture_of_both_ends_of_rping(launcher, tmp_path):
    capture = tmp_path / "traffic.pcapng"
    program, variables = ["rping", "-a", LOOPBACK, "-p", 7471, "-C", 3], {"VERBSMITH_CAPTURE": str(capture)}
    server = launcher.start(*program, "-s", env=variables).listening_on_rdma(7471)
    launcher.converse(server, *program, "-c", env=variables)
    counts = collections.Counter(opcode for (opcode,) in decoded(capture, "infiniband.bth.opcode"))
    assert [counts[opcode] for opcode in (4, 10, 12, 16)] == [12, 3, 3, 3]
