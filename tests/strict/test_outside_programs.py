"""Other people's programs get no report but those that docs/strict.md lists, and their data stays right."""

import re
import sys

import pytest
from launch import BUILD, LOOPBACK, free_tcp_port

PORT = 7471
CARDS = {"soft": [], "mlx5": ["--card", "mlx5"]}
GID_OF_LOOPBACK = {"soft": 1, "mlx5": 3}
UCX_MISTAKES = "buffer-changed,buffer-freed,region-deregistered"
on_both = pytest.mark.parametrize("device", CARDS)


def strict(device="soft", but=None):
    """With these flags a report fails the run."""
    return ["--strict", "--require-traffic", *CARDS[device], *(["--strict-off", but] if but else [])]


def pingpong(launcher, device, transport, *options, but=None):
    port = free_tcp_port()
    program = [f"ibv_{transport}_pingpong", "-g", GID_OF_LOOPBACK[device], "-p", port, "-n", 50, *options]
    flags = strict(device, but)
    server = launcher.start(*program, flags=flags).listening_on_tcp(port)
    for output in launcher.converse(server, *program, LOOPBACK, flags=flags):
        assert "50 iters" in output and "invalid data" not in output


@on_both
@pytest.mark.parametrize("transport", ["rc", "uc", "ud", "srq"])
def test_pingpong_checks_its_data(launcher, device, transport):
    pingpong(launcher, device, transport, "--chk", but="buffer-changed")


@on_both
@pytest.mark.parametrize("options", [["--events"], ["--new_send"], ["--odp"]], ids=" ".join)
def test_pingpong_that_leaves_its_buffer_alone(launcher, device, options):
    pingpong(launcher, device, "rc", *options)


@on_both
def test_rping(launcher, device):
    program = ["rping", "-p", PORT, "-C", 50, "-S", 4000, "-V", "-v"]
    server = launcher.start(*program, "-s", "-a", "0.0.0.0", flags=strict(device)).listening_on_rdma(PORT)
    _, client = launcher.converse(server, *program, "-c", "-a", LOOPBACK, flags=strict(device))
    assert client.count("ping data: rdma-ping-") == 50


@on_both
@pytest.mark.parametrize("variant", ["read_bw -q 4", "atomic_bw -q 4", "write_bw -b", "send_bw"])
def test_perftest(launcher, device, variant):
    name, *options = variant.split()
    port = free_tcp_port()
    program = [f"ib_{name}", "-F", "-x", GID_OF_LOOPBACK[device], "-p", port, "-s", 8, "-n", 200, *options]
    server = launcher.start(*program, flags=strict(device)).listening_on_tcp(port)
    _, client = launcher.converse(server, *program, LOOPBACK, flags=strict(device))
    assert re.search(r"^ 8\s+(200|800)\s+\d", client, re.MULTILINE), client


@pytest.mark.parametrize(
    ("endpoint", "mistakes"), [("msg", "loopback-listener"), ("dgram", "buffer-changed")]
)
def test_fi_pingpong(launcher, namespace, endpoint, mistakes):
    program = ["fi_pingpong", "-p", "verbs", "-e", endpoint, "-c", "-I", 5, "-S", 1024]
    options = {"flags": strict(but=mistakes), "within": namespace}
    server = launcher.start(*program, "-B", PORT, **options).listening_on_tcp(PORT)
    for output in launcher.converse(server, *program, "-P", PORT, LOOPBACK, **options):
        assert re.search(r"^1k\s+5\s+=5", output, re.MULTILINE)


UCX = "--mca pml ucx --mca osc ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS="
OPENIB = (
    "--mca pml ob1 --mca osc rdma --mca btl openib,self --mca btl_openib_allow_ib 1 "
    "--mca btl_openib_warn_no_device_params_found 0"
)


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        (OPENIB, [*strict(), "--profile", "ib"]),
        (UCX + "rc_verbs,ud_verbs,self", strict(but=UCX_MISTAKES)),
        (UCX + "rc_mlx5,ud_mlx5:aux,self", strict("mlx5", but=UCX_MISTAKES)),
    ],
    ids=["openib", "rc_verbs", "rc_mlx5"],
)
def test_open_mpi(launcher, namespace, mpi_program, options, flags):
    mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", 2, *options.split()]
    output = launcher.run(*mpirun, mpi_program, flags=flags, within=namespace)
    assert sorted(re.findall(r"^rank (\d) of 2 checked its data$", output, re.MULTILINE)) == ["0", "1"]


@pytest.mark.parametrize(
    ("device", "options", "rules"),
    [
        (
            "soft",
            ["--dev", "soft0", "--at-least", 150],
            {"buffer-changed", "region-deregistered", "ah-destroyed", "empty-sge", "loopback-listener"},
        ),
        ("mlx5", ["--dev", "mlx5_0", "--at-least", 15, "test_qpex"], {"buffer-changed"}),
    ],
    ids=CARDS,
)
def test_rdma_cores_suite(strictly, device, options, rules):
    suite = [sys.executable, BUILD.parent / "scripts/upstream-suite", "--quiet", "--ip", LOOPBACK]
    _, output, reports = strictly(*suite, "--gid", GID_OF_LOOPBACK[device], *options, flags=CARDS[device])
    assert re.search(r"^upstream: \d+ passed, 0 failed", output, re.MULTILINE) and "must pass" not in output
    assert {report["rule"] for report in reports} == rules
