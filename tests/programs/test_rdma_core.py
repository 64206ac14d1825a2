"""The programs that come with libibverbs and librdmacm."""

import re

import pytest
from launch import LOOPBACK, free_tcp_port

PORT = 7471
DEFAULT_PORTS = {"ucmatose": 7471, "udaddy": 7174}


def test_ibv_devices(launcher, rdma_core):
    assert re.search(r"soft0\s+[0-9a-f]{16}", launcher.run(rdma_core / "bin/ibv_devices"))


def test_ibv_devinfo(launcher, rdma_core):
    output = launcher.run(rdma_core / "bin/ibv_devinfo", "-v")
    assert re.search(r"hca_id:\s+soft0", output)
    assert re.search(r"state:\s+PORT_ACTIVE", output)
    assert re.search(r"GID\[\s*1\]:\s+::ffff:127.0.0.1, RoCE v2", output)


@pytest.mark.parametrize("events", [[], ["--events"]], ids=["polling", "events"])
@pytest.mark.parametrize(
    "variant",
    ["rc", "uc", "ud", "srq", "xsrq", "rc --new_send", "rc --odp", "rc --iodp --odp", "rc --dm"],
)
def test_pingpong(launcher, rdma_core, variant, events):
    transport, *options = variant.split()
    port = free_tcp_port()
    check = [] if transport == "xsrq" else ["--chk"]  # it has no such option
    program = [
        rdma_core / f"bin/ibv_{transport}_pingpong",
        "-g",
        1,
        "-p",
        port,
        "-n",
        200,
        *check,
        *options,
        *events,
    ]
    server = launcher.start(*program).listening_on_tcp(port)
    for output in launcher.converse(server, *program, LOOPBACK):
        assert "invalid data" not in output
        assert ("success" if transport == "xsrq" else "200 iters") in output


def test_pingpong_with_timestamps(launcher):
    """Only polling: with events this mode fails on any device if an event's completion was polled already."""
    port = free_tcp_port()
    program = ["ibv_rc_pingpong", "-g", 1, "--ts", "--chk", "-p", port, "-n", 200]
    server = launcher.start(*program).listening_on_tcp(port)
    for output in launcher.converse(server, *program, LOOPBACK):
        assert "Max receive completion clock cycles" in output


def test_pingpong_by_lid(launcher):
    port = free_tcp_port()
    program = ["ibv_rc_pingpong", "--chk", "-p", port, "-n", 200]
    server = launcher.start(*program, profile="ib").listening_on_tcp(port)
    for output in launcher.converse(server, *program, LOOPBACK, profile="ib"):
        assert "200 iters" in output


@pytest.mark.parametrize("address", [LOOPBACK, "::1"])
@pytest.mark.parametrize("options", [[], ["-q"]], ids=["managed_qp", "own_qp"])
def test_rping(launcher, rdma_core, address, options):
    program = [rdma_core / "bin/rping", "-a", address, "-p", PORT, "-C", 50, "-S", 4000, "-V", "-v", *options]
    server = launcher.start(*program, "-s").listening_on_rdma(PORT)
    _, client = launcher.converse(server, *program, "-c")
    assert client.count("ping data: rdma-ping-") == 50


def test_persistent_rping_serves_client_after_client(launcher):
    program = ["rping", "-a", LOOPBACK, "-p", PORT, "-V"]
    server = launcher.start(*program, "-s", "-P").listening_on_rdma(PORT)
    for _ in range(5):
        assert launcher.run(*program, "-c", "-C", 3, "-v").count("ping data") == 3
    assert server.popen.poll() is None


@pytest.mark.parametrize(
    "variant", ["ucmatose", "ucmatose -c 16", "ucmatose -m -t 8", "udaddy", "udaddy -c 4"]
)
def test_connection_tests(launcher, rdma_core, variant):
    name, *options = variant.split()
    program = [rdma_core / "bin" / name, *options]
    server = launcher.start(*program, "-b", LOOPBACK).listening_on_rdma(DEFAULT_PORTS[name])
    for output in launcher.converse(server, *program, "-s", LOOPBACK):
        assert "return status 0" in output


def test_mckey(launcher, rdma_core):
    program = ["stdbuf", "-oL", rdma_core / "bin/mckey", "-m", "239.1.2.3", "-b", LOOPBACK]
    receiver = launcher.start(*program)
    receiver.wait_until(lambda: "joined dgid" in receiver.output)
    for output in launcher.converse(receiver, *program, "-s"):
        assert "data transfers complete" in output


def test_rdma_server_and_client(launcher, rdma_core):
    server = launcher.start(rdma_core / "bin/rdma_server", "-s", LOOPBACK, "-p", PORT).listening_on_rdma(PORT)
    for output in launcher.converse(server, rdma_core / "bin/rdma_client", "-s", LOOPBACK, "-p", PORT):
        assert "end 0" in output


def test_rsockets_are_refused(launcher, rdma_core):
    client = launcher.start(rdma_core / "bin/rstream", "-s", LOOPBACK, "-p", PORT)
    assert client.status() > 0
    assert "Operation not supported" in client.output
