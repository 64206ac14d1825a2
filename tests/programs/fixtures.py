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


@pytest.fixture(scope="session")
def conda():
    """An environment with conda-forge's newest rdma-core, whose programs find their libraries by RPATH."""
    prefix = BUILD / "conda"
    if not (prefix / "bin/rping").exists():
        if not shutil.which("micromamba"):
            pytest.skip("micromamba is not installed")
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "rdma-core"], check=True
        )
    return prefix


@pytest.fixture(params=["system", "conda"])
def rdma_core(request):
    """The prefix of each installation of rdma-core."""
    return pathlib.Path("/usr") if request.param == "system" else request.getfixturevalue("conda")
