"""rdma-core's programs and perftest on the mlx5 card, and what the card shares with the soft device."""

import json
import re

import pytest
from launch import COMMAND, LOOPBACK, free_tcp_port

PORT = 7471
CARD = ["--card", "mlx5", "--require-traffic"]
LOG = {"VERBSMITH_LOG": "errors"}
ROCE_V2_OF_LOOPBACK = 3


class Link:
    """Runs programs on a card whose port is RoCE or InfiniBand."""

    def __init__(self, launcher, profile):
        self.launcher = launcher
        self.is_roce = profile is None
        self.options = {"profile": profile, "flags": CARD, "env": LOG}

    def gid(self, flag):
        return [flag, ROCE_V2_OF_LOOPBACK] if self.is_roce else []

    def start(self, *program):
        return self.launcher.start(*program, **self.options)

    def converse(self, server, *client):
        outputs = self.launcher.converse(server, *client, **self.options)
        assert not re.search("failed with errno|cannot carry out", "".join(outputs))
        return outputs


@pytest.fixture(params=[None, "connectx6-ib"], ids=["roce", "infiniband"])
def link(request, launcher):
    return Link(launcher, request.param)


def test_the_real_libraries_find_the_card(launcher, rdma_core):
    script = f"{rdma_core}/bin/ibv_devinfo -v && LD_DEBUG=files {rdma_core}/bin/ibv_devices"
    output = launcher.run("sh", "-c", script, flags=["--card", "mlx5"], env=LOG)
    assert re.search(r"hca_id:\s+mlx5_0\n.*vendor_part_id:\s+4125\n.*PORT_ACTIVE", output, re.DOTALL)
    assert re.search(r"calling init: \S*/libibverbs.so.1\n", output)
    assert re.search(r"calling init: \S*libmlx5", output)
    assert "verbsmith[" not in output


def pingpong(link, rdma_core, transport, *options):
    port = free_tcp_port()
    check = [] if transport == "xsrq" else ["--chk"]  # it has no such option
    program = [
        rdma_core / f"bin/ibv_{transport}_pingpong",
        *link.gid("-g"),
        "-p",
        port,
        "-n",
        200,
        *check,
        *options,
    ]
    for output in link.converse(link.start(*program).listening_on_tcp(port), *program, LOOPBACK):
        assert "invalid data" not in output
        assert ("success" if transport == "xsrq" else "200 iters") in output


@pytest.mark.parametrize("events", [[], ["--events"]], ids=["polling", "events"])
@pytest.mark.parametrize("transport", ["rc", "uc", "ud", "srq", "xsrq"])
def test_pingpong(link, rdma_core, transport, events):
    pingpong(link, rdma_core, transport, *events)


@pytest.mark.parametrize(
    "options", ["--new_send", "--ts", "--odp", "--iodp --odp", "--dm", "-s 16", "-s 1000000"]
)
def test_rc_pingpong_options(launcher, rdma_core, options):
    pingpong(Link(launcher, None), rdma_core, "rc", *options.split())


@pytest.mark.parametrize("options", [[], ["-q"]], ids=["managed_qp", "own_qp"])
def test_rping(link, rdma_core, options):
    program = [
        rdma_core / "bin/rping",
        "-a",
        LOOPBACK,
        "-p",
        PORT,
        "-C",
        50,
        "-S",
        4000,
        "-V",
        "-v",
        *options,
    ]
    _, client = link.converse(link.start(*program, "-s").listening_on_rdma(PORT), *program, "-c")
    assert client.count("ping data: rdma-ping-") == 50


@pytest.mark.parametrize(("name", "port"), [("ucmatose", 7471), ("udaddy", 7174)])
def test_connection_tests(link, name, port):
    for output in link.converse(
        link.start(name, "-b", LOOPBACK).listening_on_rdma(port), name, "-s", LOOPBACK
    ):
        assert "return status 0" in output


PERFTESTS = [
    *(
        f"{name} -c {transport}"
        for transport in ("RC", "DC")
        for name in ("send_bw", "write_bw", "read_bw", "atomic_bw")
    ),
    *(
        f"{name} -c {transport}"
        for transport in ("RC", "DC")
        for name in ("send_lat", "write_lat", "read_lat")
    ),
    "send_bw -c UD",
    "send_lat -c UD",
    "send_bw -c XRC",
    "write_bw -c DC -q 4 --log_dci_streams=2",
    "write_bw -R",
]


@pytest.mark.parametrize("variant", PERFTESTS)
def test_perftest(link, variant):
    name, *options = variant.split()
    port = free_tcp_port()
    uses_cm = "-R" in options
    program = [
        f"ib_{name}",
        "-d",
        "mlx5_0",
        "-F",
        "-p",
        port,
        "-n",
        200,
        *options,
        *([] if uses_cm else link.gid("-x")),
    ]
    server = link.start(*program)
    server.listening_on_rdma(port) if uses_cm else server.listening_on_tcp(port)
    _, client = link.converse(server, *program, LOOPBACK)
    assert re.search(r"^ \d+\s+(200|800)\s+\d", client, re.MULTILINE), client


@pytest.mark.parametrize("card_serves", [True, False])
def test_the_card_talks_to_the_soft_device(launcher, card_serves):
    program = ["rping", "-a", LOOPBACK, "-p", PORT, "-C", 20, "-S", 4000, "-V", "-v"]
    server = launcher.start(*program, "-s", flags=CARD if card_serves else []).listening_on_rdma(PORT)
    _, client = launcher.converse(server, *program, "-c", flags=[] if card_serves else CARD)
    assert client.count("ping data: rdma-ping-") == 20


def test_hosts_loss_and_capture_are_the_engines(launcher, tmp_path):
    capture = tmp_path / "card.pcapng"
    program = ["rping", "-a", "10.7.0.1", "-p", PORT, "-C", 30, "-V", "-v"]
    server = launcher.start(*program, "-s", flags=[*CARD, "--address", "10.7.0.1"])
    server.wait_until(lambda: any(name.endswith("!") for name in server.fabric_names()))
    lossy = ["--address", "10.7.0.2", "--fault", "drop:nth=3,device=mlx5_0", "--capture", capture]
    _, client = launcher.converse(server, *program, "-c", flags=[*CARD, *lossy])
    assert client.count("ping data: rdma-ping-") == 30
    assert b"rdma-ping-29" in capture.read_bytes()


def test_a_fault_rule_fails_a_command(launcher):
    rule = ["--fault", "verb:name=ibv_reg_mr,errno=ENOMEM"]
    program = launcher.start("ibv_rc_pingpong", "-p", free_tcp_port(), flags=["--card", "mlx5", *rule])
    assert program.status() == 1
    assert "Couldn't register MR" in program.output


def test_ps_shows_the_cards_queue_pairs(launcher):
    port = free_tcp_port()
    server = launcher.start("ibv_ud_pingpong", "-p", port, flags=["--card", "mlx5"]).listening_on_tcp(port)

    def queue_pairs():
        report = json.loads(launcher.run(COMMAND, "ps", "--json"))
        return [(qp["device"], qp["type"]) for process in report["processes"] for qp in process["qps"]]

    server.wait_until(queue_pairs)
    assert queue_pairs() == [("mlx5_0", "ud")]
