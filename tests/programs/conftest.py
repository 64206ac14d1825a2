import os
import pathlib
import subprocess
import tempfile

import pytest
from fixtures import (  # noqa: F401 - pytest finds them here
    conda,
    launcher,
    may_mount,
    mpi_program,
    namespace,
    rdma_core,
)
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
