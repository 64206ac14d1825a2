"""perftest, UCX and libfabric."""

import re

import pytest
from launch import LOOPBACK, free_tcp_port


def run_perftest(launcher, name, *options):
    """The message sizes for which the client reports a result."""
    port = free_tcp_port()
    program = [f"ib_{name}", "-d", "soft0", "-F", "-p", port, "-n", 10, *options]
    server = launcher.start(*program, *([] if "-R" in options else ["-x", 1]))
    server.listening_on_rdma(port) if "-R" in options else server.listening_on_tcp(port)
    _, client = launcher.converse(server, *program, *([] if "-R" in options else ["-x", 1]), LOOPBACK)
    return [int(size) for size in re.findall(r"^ (\d+)\s+10\s+\d", client, re.MULTILINE)]


@pytest.mark.parametrize(
    ("measure", "connection"), [("lat", []), ("bw", ["-R"])], ids=["lat-sockets", "bw-rdma_cm"]
)
@pytest.mark.parametrize("operation", ["send", "write", "read"])
def test_perftest_at_all_sizes(launcher, operation, measure, connection):
    sizes = run_perftest(launcher, f"{operation}_{measure}", "--all", *connection)
    assert sizes == [2**power for power in range(1, 24)]


@pytest.mark.parametrize(
    "variant",
    [
        "atomic_lat",
        "send_lat -s 8 -R",
        "read_bw -s 8",
        "atomic_bw -A CMP_AND_SWAP",
        "send_lat -s 8 --events",
        "send_lat -s 8 -c UD",
        "send_bw -s 8 -c UC",
        "send_bw -s 8 -c XRC",
        "send_bw -s 8 --use-srq",
        "write_bw -s 8 --bidirectional",
    ],
)
def test_perftest_variants(launcher, variant):
    assert run_perftest(launcher, *variant.split()) == [8]


def run_ucx_perftest(launcher, *options, transports):
    port = free_tcp_port()
    environment = {"UCX_TLS": transports, "UCX_NET_DEVICES": "soft0:1", "UCX_IB_GID_INDEX": "1"}
    environment["VERBSMITH_LOG"] = "errors"
    server = launcher.start("ucx_perftest", "-p", port, env=environment).listening_on_tcp(port)
    outputs = launcher.converse(
        server, "ucx_perftest", LOOPBACK, "-p", port, "-n", 200, "-w", 10, *options, env=environment
    )
    assert re.search(r"Final:\s+200\s", outputs[1])
    assert not re.search(r"ERROR|WARN|verbsmith\[", "".join(outputs))


@pytest.mark.parametrize(
    "test", ["tag_lat -s 8", "tag_bw -s 1048576", "ucp_put_bw -s 65536", "ucp_get -s 4096"]
)
@pytest.mark.parametrize("transports", ["rc_verbs,ud_verbs:aux", "ud_verbs"])
def test_ucx_protocols(launcher, transports, test):
    run_ucx_perftest(launcher, "-t", *test.split(), transports=transports)


@pytest.mark.parametrize("transport", ["rc_verbs", "ud_verbs"])
def test_ucx_transports(launcher, transport):
    run_ucx_perftest(launcher, "-t", "am_lat", "-x", transport, "-d", "soft0:1", transports=transport)


@pytest.mark.parametrize("program", ["ucx_info -d", "fi_info -p verbs", "ibv_devinfo -v"])
def test_probing_leaves_the_error_log_empty(launcher, namespace, program):
    output = launcher.run(*program.split(), env={"VERBSMITH_LOG": "errors"}, within=namespace)
    assert "soft0" in output and "verbsmith[" not in output


@pytest.mark.parametrize("endpoint", ["msg", "rdm", "dgram"])
def test_fi_pingpong(launcher, namespace, endpoint):
    """libfabric passes over loopback, so the test gives it a network of its own."""
    program = ["fi_pingpong", "-p", "verbs", "-e", endpoint, "-c", "-I", 5]
    server = launcher.start(*program, "-B", 7471, within=namespace).listening_on_tcp(7471)
    for output in launcher.converse(server, *program, "-P", 7471, LOOPBACK, within=namespace):
        assert re.search(r"^1k\s+5\s+=5", output, re.MULTILINE)
