import os
import pathlib
import subprocess
import tempfile

import pytest
from fixtures import conda, launcher, rdma_core  # noqa: F401 - pytest finds them here
from launch import BUILD


@pytest.fixture(scope="session")
def installed_command():
    """The command of a `cmake --install`, in a folder that every user can read and whose name has a space."""
    with tempfile.TemporaryDirectory(prefix="verbsmith install ") as prefix:
        os.chmod(prefix, 0o755)
        subprocess.run(
            ["cmake", "--install", BUILD, "--prefix", prefix], check=True, stdout=subprocess.DEVNULL
        )
        yield pathlib.Path(prefix, "bin/verbsmith")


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
def may_mount():
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not create namespaces")
