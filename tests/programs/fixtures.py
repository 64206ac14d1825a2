"""The fixtures that tests/programs and tests/cards share."""

import pathlib
import shutil
import subprocess

import pytest
from launch import BUILD, Launcher


@pytest.fixture
def launcher():
    with Launcher() as launcher:
        yield launcher


@pytest.fixture
def namespace():
    """Makes a private network with one address besides loopback, and gives the command that enters it."""
    if subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not create namespaces")
    script = """
        PATH=$PATH:/usr/sbin:/sbin
        ip link add left type veth peer name right && ip addr add 10.99.0.1/24 dev left &&
        ip link set lo up && ip link set left up && ip link set right up && echo ready && exec cat"""
    pipe = subprocess.PIPE
    with subprocess.Popen(["unshare", "-rn", "sh", "-c", script], stdin=pipe, stdout=pipe) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield ["nsenter", "--target", str(holder.pid), "--user", "--net", "--preserve-credentials"]


@pytest.fixture(scope="session")
def mpi_program(tmp_path_factory):
    program = tmp_path_factory.mktemp("mpi") / "exchange"
    subprocess.run(
        ["mpicc.openmpi", "-O1", pathlib.Path(__file__).with_name("mpi_exchange.c"), "-o", program],
        check=True,
    )
    return program


def conda_environment(folder, package, program):
    """Installs conda-forge's newest `package`, whose programs find their libraries by RPATH."""
    prefix = BUILD / folder
    if not (prefix / "bin" / program).exists():
        if not shutil.which("micromamba"):
            pytest.skip("micromamba is not installed")
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", package], check=True
        )
    return prefix


@pytest.fixture(scope="session")
def conda():
    return conda_environment("conda", "rdma-core", "rping")


@pytest.fixture(params=["system", "conda"])
def rdma_core(request):
    """The prefix of each installation of rdma-core."""
    return pathlib.Path("/usr") if request.param == "system" else request.getfixturevalue("conda")


@pytest.fixture(scope="session")
def may_mount():
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not create namespaces")
