"""Open MPI and Mooncake. Both can fall back to TCP, so each run must show that it has used RDMA."""

import pathlib
import platform
import re
import signal
import sys

import pytest

HERE = pathlib.Path(__file__).parent
REQUIRE = ["--require-traffic"]
OPENIB = "--mca pml ob1 --mca osc rdma --mca btl openib,self --mca btl_openib_warn_no_device_params_found 0"
UCX = "--mca pml ucx --mca osc ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any"


def start_mpi(launcher, namespace, program, options, profile=None):
    mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", 2, *options.split()]
    return launcher.start(*mpirun, program, profile=profile, flags=REQUIRE, within=namespace)


@pytest.mark.parametrize(
    ("profile", "options"),
    [
        ("ib", f"{OPENIB} --mca btl_openib_allow_ib 1"),
        (None, f"{UCX} -x UCX_TLS=rc_verbs,ud_verbs,self"),
    ],
    ids=["openib", "UCX"],
)
def test_open_mpi(launcher, namespace, mpi_program, profile, options):
    output = start_mpi(launcher, namespace, mpi_program, options, profile).succeed()
    assert sorted(output.splitlines()) == [f"rank {rank} of 2 checked its data" for rank in range(2)]


def test_open_mpi_over_shared_memory_is_found_out(launcher, namespace, mpi_program):
    job = start_mpi(launcher, namespace, mpi_program, "--mca pml ob1 --mca btl vader,self")
    assert job.status() == 1
    assert job.output.count("checked its data") == 2 and "moved nothing over RDMA" in job.output


@pytest.mark.skipif(platform.machine() != "x86_64", reason="scripts/setup installs Mooncake only on x86-64")
def test_mooncake_finds_the_device_with_no_topology_file(launcher, namespace):
    peer = [sys.executable, HERE / "mooncake_peer.py"]
    target = launcher.start(*peer, within=namespace)
    offer = re.compile(r"^offering (\S+) (\d+)\n", re.MULTILINE)
    target.wait_until(lambda: offer.search(target.output))
    output = launcher.run(*peer, *offer.search(target.output).groups(), flags=REQUIRE, within=namespace)
    assert "RDMA device: soft0" in output and "\nchecked\n" in output
    target.popen.send_signal(signal.SIGUSR1)
    assert "\nchecked\n" in target.succeed()
