"""`verbsmith ps`."""

import json
import re

import pytest
from stage import A, B, dial, eventually, wire


def test_it_shows_hosts_processes_and_their_resources(any_stage):
    a, b = any_stage.actors(A, B)
    wire(a, b)
    port = b("(server := listen('0.0.0.0')).port")
    a("end.send('hello')")
    assert [host["addresses"] for host in any_stage.status()["hosts"]] == [[A], [B]]
    process = any_stage.status_of(b)
    assert process["listeners"] == [{"address": "0.0.0.0", "port": port, "port_space": "tcp"}]
    (qp,) = process["qps"]
    assert qp["peer"] == {"number": a("end.qp.qp_num"), "address": A, "lid": 0}
    assert (qp["state"], qp["receives_posted"], qp["counters"]["received_bytes"]) == ("rts", 7, 5)
    assert [cq["entries"] for cq in process["cqs"]] == [0, 1]
    assert [mr["length"] for mr in process["mrs"]] == [4096, 4096]

    text = any_stage.command("ps")
    for part in (
        f"host {B}",
        f"process {b.pid}",
        f"listener 0.0.0.0 port {port}",
        "receives 7/16",
        "1 packets, 5 B",
    ):
        assert part in text
    b("server.close()")
    assert any_stage.status_of(b)["listeners"] == []


@pytest.mark.parametrize("line", ["time.sleep(600)", "any(end.receives.poll()[0] for _ in iter(int, 1))"])
def test_it_works_on_a_process_that_hangs_or_spins(stage, line):
    a, b = stage.actors(A, B)
    wire(a, b)
    b.die()
    assert a("end.send('lost')") == "RETRY_EXC_ERR"
    a("end.receives.poll(64)")
    a.begin(line)
    process = stage.status_of(a)
    assert (process["answer"], process["qps"][0]["last_error"]) == ("current", "retry_exceeded")
    assert process["qps"][0]["counters"]["ack_timeouts"] == 8


def test_a_stopped_process_is_shown_by_its_snapshot(any_stage):
    client, server = any_stage.actors(A, B)
    dial(client, server, B)
    current = any_stage.status_of(server)

    def snapshot():
        with server.stopped():
            process = any_stage.status_of(server)
        return process["qps"] == current["qps"] and process

    process = eventually(snapshot)
    assert (process["answer"], process["listeners"]) == ("snapshot", current["listeners"])


def test_watching_shows_rates(stage):
    a, b = stage.actors(A, B)
    wire(a, b, options="'UD'")
    a.begin("all(end.send('x' * 100) for _ in iter(int, 1))")

    def rates():
        text = stage.command("ps", "--watch", "--interval", 0.2, "--count", 1)
        return [int(rate) for rate in re.findall(r"sent (\d+) packets/s", text)]

    of_a, _, of_b, _ = eventually(lambda: (found := rates())[0] and found)
    assert of_a > 0 == of_b
    lines = stage.command("ps", "--watch", "--json", "--interval", 0.01, "--count", 2).splitlines()
    first, second = (json.loads(line)["processes"][0] for line in lines)
    assert first["time"] < second["time"]


def test_the_name_of_a_process_stays_text(stage):
    actor = stage.actor(A)
    actor("(libc := __import__('ctypes')), (name := libc.create_string_buffer(b'odd\\x1b[2J\\n\\xff'))")
    symbol = "libc.c_void_p.in_dll(libc.CDLL(None), 'program_invocation_short_name')"
    actor(f"setattr({symbol}, 'value', libc.addressof(name)), (end := End())")
    assert r"odd\x1b[2J\n\xff" in stage.command("ps")
    assert stage.status_of(actor)["command"] == "odd\x1b[2J\n\ufffd"


def test_an_empty_fabric(stage):
    assert stage.status() == {"hosts": [], "partitions": [], "processes": []}
    assert "No process" in stage.command("ps")
