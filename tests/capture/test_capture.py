"""VERBSMITH_CAPTURE and `verbsmith run --capture`, judged by tshark."""

import os
import resource
import signal
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

import verbsmith

BUILD = Path(__file__).parents[2] / "build"
SCENES = BUILD / "tests/capture_scenes"
FIELDS = {
    "opcode": "infiniband.bth.opcode",
    "qp": "infiniband.bth.destqp",
    "psn": "infiniband.bth.psn",
    "pad": "infiniband.bth.padcnt",
    "solicited": "infiniband.bth.se",
    "address": "infiniband.reth.va",
    "rkey": "infiniband.reth.r_key",
    "size": "infiniband.reth.dmalen",
    "syndrome": "infiniband.aeth.syndrome",
    "swap": "infiniband.atomiceth.swapdt",
    "compare": "infiniband.atomiceth.cmpdt",
    "original": "infiniband.atomicacketh.origremdt",
    "qkey": "infiniband.deth.q_key",
    "source": "infiniband.deth.srcqp",
    "length": "frame.len",
    "tcp": "tcp.len",
    "hops": "ipv6.hlim",
}
TEXT_FIELDS = {
    "immediate": "infiniband.immdt",
    "invalidated": "infiniband.ieth",
    "to": "ip.dst",
    "payload": "udp.payload",
}
ENVELOPE = 14 + 20 + 8 + 12 + 4

pytestmark = pytest.mark.skipif(verbsmith.driver_name() != "soft", reason="only the soft device captures")


def run(*command, capture=None, **options):
    variables = {"VERBSMITH_DRIVER": "soft", "VERBSMITH_CAPTURE": str(capture or "")}
    return subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=120, **options
    )


def decode(capture):
    fields = FIELDS | TEXT_FIELDS | {"complaint": "_ws.expert.message", "malformed": "_ws.malformed"}
    options = [word for field in fields.values() for word in ("-e", field)]
    options += [word for layer in ("ip", "udp", "tcp") for word in ("-o", f"{layer}.check_checksum:TRUE")]
    result = run("tshark", "-n", "-r", capture, "-T", "fields", "-E", "occurrence=f", *options)
    assert result.returncode == 0, result.stderr
    packets = []
    for line in result.stdout.replace("True", "1").replace("False", "0").splitlines():
        found = {name: text for name, text in zip(fields, line.split("\t"), strict=True) if text}
        assert not found.keys() & {"complaint", "malformed"}, found
        packets.append({name: int(text, 0) if name in FIELDS else text for name, text in found.items()})
    return packets


@pytest.fixture
def capture(tmp_path):
    return tmp_path / "traffic.pcapng"


def record(scene, capture):
    """Plays a scene, and returns its packets with the numbers that it printed."""
    result = run(SCENES, scene, capture=capture)
    assert result.returncode == 0, result.stderr
    return decode(capture), {name: int(value) for name, value in map(str.split, result.stdout.splitlines())}


def column(packets, name):
    return [packet[name] for packet in packets if name in packet]


def check_connection(packets, facts, requests, responses):
    """Each expected packet is an opcode and the distance of its PSN from the first."""
    for qp, expected in (facts["responder"], requests), (facts["requester"], responses):
        found = [(p["opcode"], (p["psn"] - facts["psn"]) % 2**24) for p in packets if p["qp"] == qp]
        assert found == expected
    assert len(packets) == len(requests) + len(responses)


@pytest.mark.parametrize("scene", ["rc", "rc-two-processes", "rc-ipv6"])
def test_sends_and_writes_are_cut_at_the_mtu(capture, scene):
    packets, facts = record(scene, capture)
    opcodes = [4, 5, 0, *[1] * 98, 3, 10, 11, 6, 7, 8, 6, 9]
    acknowledgements = [(17, psn) for psn in (0, 1, 101, 102, 103, 106, 108)]
    check_connection(packets, facts, list(zip(opcodes, range(109), strict=True)), acknowledgements)
    assert column(packets, "size") == [0, 64, 2049, 2048]
    assert set(column(packets, "rkey")) == {facts["rkey"]}
    assert set(column(packets, "address")) == {facts["address"]}
    assert column(packets, "immediate") == ["01020304"] * 4
    assert sum(column(packets, "solicited")) == 1
    assert set(column(packets, "syndrome")) == {0x1F}
    assert bool(column(packets, "hops")) == (scene == "rc-ipv6")
    first = packets[0]
    assert (first["pad"], bytes.fromhex(first["payload"])[12:-4]) == (3, bytes(range(1, 62)) + bytes(3))


def test_reads_and_atomics(capture):
    packets, facts = record("reads", capture)
    requests = [(12, 0), (12, 1), (20, 4), (19, 5)]
    check_connection(packets, facts, requests, [(16, 0), (13, 1), (14, 2), (15, 3), (18, 4), (18, 5)])
    assert column(packets, "size") == [64, 3000]
    assert (column(packets, "swap"), column(packets, "compare")) == ([5, 9], [0, 5])
    assert column(packets, "original") == [0, 5]


def test_invalidation_and_atomic_write(capture):
    packets, facts = record("invalidation-atomic-write", capture)
    requests = [(0x17, 0), (0, 1), (0x16, 2), (0x1D, 3)]
    check_connection(packets, facts, requests, [(17, 0), (17, 2), (17, 3)])
    assert [int(key, 16) for key in column(packets, "invalidated")] == [
        facts["first_key"],
        facts["second_key"],
    ]
    target = struct.pack(">QII", facts["address"], facts["rkey"], 8)
    assert bytes.fromhex(packets[-2]["payload"])[12:-4] == target + bytes(range(1, 9))


def test_refusals(capture):
    packets, facts = record("refusals", capture)
    answers = [(p["syndrome"], (p["psn"] - facts["psn"]) % 2**24) for p in packets if p["opcode"] == 17]
    not_ready = 0x20 | 12
    assert (answers[0], answers[-2:]) == ((not_ready, 0), [(0x1F, 0), (0x62, 1)])


def test_uc_and_xrc_have_opcodes_of_their_own(capture):
    packets, facts = record("uc-xrc", capture)
    assert column(packets, "opcode") == [0x20, 0x22, 0xA4, 0xB1]
    assert int(packets[2]["payload"][24:32], 16) == facts["srq"]


def test_a_datagram_or_frame_appears_once_however_many_receive_it(capture):
    packets, facts = record("connectionless", capture)
    assert column(packets, "opcode") == [0x65, 0x64, 0x64]
    assert column(packets, "qp") == [facts["receiver"], 0xFFFFFF, 0xFFFFFF]
    assert column(packets, "to")[1:3] == ["239.1.2.3"] * 2
    assert set(column(packets, "source")) == {facts["sender"]}
    assert set(column(packets, "qkey")) == {0x11111111}
    assert packets[1]["length"] == ENVELOPE + 8 + 64
    assert column(packets, "tcp") == [1000, 500, 1000, 500]


def test_the_invariant_crc_is_that_of_the_masked_packet(capture):
    assert run(SCENES, "reads", capture=capture).returncode == 0
    rest, checked = capture.read_bytes()[60:], 0
    while rest:
        size, length = (int.from_bytes(rest[at : at + 4], sys.byteorder) for at in (4, 20))
        packet, rest = bytearray(rest[28 + 14 : 28 + length]), rest[size:]
        for variant in 1, 8, 10, 11, 26, 27, 32:
            packet[variant] = 0xFF
        assert zlib.crc32(b"\xff" * 8 + packet[:-4]).to_bytes(4, "little") == packet[-4:]
        checked += 1
    assert checked == 10


def test_run_starts_the_file_anew_and_the_variable_adds_to_it(capture):
    command = [
        BUILD / "bin/verbsmith",
        "run",
        "--capture",
        capture.name,
        "--",
        "env",
        "-C",
        "/",
        SCENES,
        "reads",
    ]
    for _ in range(2):
        assert run(*command, cwd=capture.parent).returncode == 0
    assert len(record("reads", capture)[0]) == 20


def test_a_file_that_cannot_be_used_is_named_and_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("keep me")
    cases = {
        notes: "something other",
        tmp_path / "no/file": "No such file",
        "/dev/null": "not a regular file",
    }
    for path, cause in cases.items():
        by_flag = run(BUILD / "bin/verbsmith", "run", "--capture", path, "--", "true")
        for result in by_flag, run(SCENES, "reads", capture=path):
            assert result.returncode != 0
            assert f"cannot capture to {path}" in result.stderr
            assert cause in result.stderr
    assert notes.read_text() == "keep me"


def test_traffic_goes_on_when_the_file_cannot_grow(capture):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    result = run(SCENES, "reads", capture=capture, preexec_fn=limit_files)
    assert result.returncode == 0
    assert result.stderr.count("has stopped: File too large") == 1
