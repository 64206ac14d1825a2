import os
import pathlib
import subprocess
import tempfile

import pytest
from fixtures import conda, launcher, mpi_program, namespace, rdma_core  # noqa: F401 - pytest finds them here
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


@pytest.fixture(scope="session")
def may_mount():
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not create namespaces")
