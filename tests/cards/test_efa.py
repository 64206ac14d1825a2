"""The EFA card under the real libefa: outside programs, and the cases of efa_cases.c."""

import functools
import json
import pathlib
import subprocess

import pytest
from launch import COMMAND, LOOPBACK, free_tcp_port

HERE = pathlib.Path(__file__).parent
EFA = ["--card", "efa"]
USES_EFA = [*EFA, "--require-traffic"]
LOG = {"VERBSMITH_LOG": "errors"}
SYSTEM = pathlib.Path("/usr")


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Gives efa_cases.c, built for the rdma-core at a prefix."""

    @functools.cache
    def build(prefix):
        program = tmp_path_factory.mktemp("efa") / "cases"
        newest = ["-DNEWEST", f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
        options = [] if prefix == SYSTEM else newest
        subprocess.run(
            ["cc", *options, HERE / "efa_cases.c", "-o", program, "-libverbs", "-lefa"], check=True
        )
        return program

    return build


def converse(launcher, *program, server=(), client=(), listen="-p", connect="-p", env=None):
    port = free_tcp_port()
    waiting = launcher.start(*program, listen, port, flags=[*USES_EFA, *server], env=env).listening_on_tcp(
        port
    )
    return launcher.converse(waiting, *program, connect, port, LOOPBACK, flags=[*USES_EFA, *client], env=env)


def test_devinfo(launcher, rdma_core):
    words = " ".join(launcher.run(rdma_core / "bin/ibv_devinfo", "-v", flags=EFA).split())
    for line in ["hca_id: efa_0", "transport: unspecified", "vendor_id: 0x1d0f", "max_srq: 0", "max_qp: 256"]:
        assert line in words


def test_ud_pingpong(launcher, rdma_core):
    for output in converse(launcher, rdma_core / "bin/ibv_ud_pingpong", "-g", 0, "-n", 20, "-c", "-e"):
        assert "20 iters" in output
        assert "invalid data" not in output


def fi_pingpong(launcher, endpoint, size, **options):
    program = ["fi_pingpong", "-p", "efa", "-e", endpoint, "-c", "-I", 5, "-S", size]
    env = {"FI_EFA_ENABLE_SHM_TRANSFER": "0"}
    return converse(launcher, *program, listen="-B", connect="-P", env=env, **options)


@pytest.mark.parametrize(("endpoint", "size"), [("rdm", 200_000), ("dgram", 8000)])
def test_libfabric_moves_all_its_data_over_the_card(launcher, tmp_path, endpoint, size):
    capture = tmp_path / "client.pcapng"
    for output in fi_pingpong(launcher, endpoint, size, client=["--capture", capture]):
        assert "=5" in output
    assert capture.stat().st_size > 5 * size


def test_libfabric_between_hosts_that_reorder_and_lose_packets(launcher):
    hard = ["--srd-reorder", "3", "--fault", "drop:rate=0.01"]
    server, client = ([*hard, "--address", address] for address in ["10.9.0.1", "10.9.0.2"])
    for output in fi_pingpong(launcher, "rdm", 100_000, server=server, client=client):
        assert "=5" in output


@pytest.mark.parametrize("program", ["ib_send_bw", "ib_read_bw"])
def test_perftest_on_srd(launcher, program):
    assert "BW average" in converse(launcher, program, "-c", "SRD", "-x", 0, "-s", 8192, "-n", 50, "-F")[1]


@pytest.mark.parametrize("case", ["messages", "reads", "failures"])
def test_with_each_provider(launcher, cases, rdma_core, case):
    launcher.run(cases(rdma_core), case, flags=USES_EFA)


def test_writes(launcher, cases, conda):
    launcher.run(cases(conda), "writes", flags=USES_EFA)


def test_malformed_entries_fail_alone(launcher, cases, conda):
    log = launcher.run(cases(conda), "malformed", flags=EFA, env=LOG)
    for part in [
        "request 2 (operation 15, control 0x1c8f, 1 buffers",
        "not marked as a header",
        "a read has neither immediate nor inline data",
        "too many buffers",
        "no such address handle",
        "a reserved field is not zero",
        "longer than max_msg_sz",
        "more than 24 bits",
        "covers 1048576 bytes",
        "cannot take receive 0",
    ]:
        assert part in log


def test_a_wild_doorbell_ends_the_qp(launcher, cases, conda):
    receive, send = launcher.run(cases(conda), "wild_doorbells", flags=EFA, env=LOG).splitlines()
    assert "the receive doorbell" in receive
    assert "the send doorbell" in send
    assert "says 39321 after 0" in send


@pytest.mark.parametrize("limit", [None, 20])
def test_all_of_max_qp_can_be_made(launcher, cases, tmp_path, limit):
    profile = tmp_path / "profile.json"
    profile.write_text(json.dumps({"devices": [{"max_qp": limit}]}))
    assert (
        launcher.run(cases(SYSTEM), "numbers", flags=EFA, profile=limit and profile)
        == f"{limit or 256} QPs\n"
    )


def orders(launcher, cases, *flags):
    """In which the messages of a burst arrived, and in which they completed."""
    lines = launcher.run(cases(SYSTEM), "order", flags=[*EFA, *flags]).splitlines()
    return [[int(word) for word in line.split()[1:]] for line in lines]


def test_srd_keeps_the_order_by_default(launcher, cases):
    assert orders(launcher, cases) == [list(range(64))] * 2


def test_a_seed_reorders_srd_reproducibly_and_loses_nothing(launcher, cases):
    first, again, other = (orders(launcher, cases, "--srd-reorder", seed) for seed in ["7", "7", "0"])
    assert first == again != other
    for order in [*first, *other]:
        assert order != sorted(order) == list(range(64))


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ([*EFA, "--srd-reorder", "yes"], "must be a whole number of up to 64 bits, not 'yes'"),
        (["--srd-reorder", "1"], "--srd-reorder needs --card efa"),
    ],
)
def test_a_bad_reordering_gets_one_line(launcher, flags, problem):
    process = launcher.start("true", flags=flags)
    assert process.status() == 2
    [line] = process.output.splitlines()
    assert problem in line


def test_a_bad_seed_that_a_program_sets_gets_one_line(launcher, cases):
    process = launcher.start("env", "VERBSMITH_SRD_REORDER=-1", cases(SYSTEM), "order", flags=EFA)
    assert process.status() == 1
    assert process.output.count("must be a whole number of up to 64 bits, not '-1'") == 1


def test_ps_lists_an_srd_qp(launcher):
    port = free_tcp_port()
    program = ["ib_send_lat", "-c", "SRD", "-x", 0, "-F", "-D", 100, "-p", port]
    launcher.start(*program, flags=EFA).listening_on_tcp(port)
    client = launcher.start(*program, LOOPBACK, flags=EFA)
    client.wait_until(lambda: launcher.run(COMMAND, "ps").count(" at fe80::") == 2)
    assert launcher.run(COMMAND, "ps").count("driver rts  efa_0/1") == 2
