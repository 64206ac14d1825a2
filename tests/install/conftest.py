import pathlib
import shutil
import tempfile

import pytest
from workshop import RDMA_CORE_LIBRARIES, Workshop


@pytest.fixture(scope="session")
def workshop():
    with tempfile.TemporaryDirectory(prefix="verbsmith-install-") as folder:
        yield Workshop(pathlib.Path(folder).resolve())


@pytest.fixture(scope="session")
def without(workshop):
    """`Workshop.without`, where this machine allows it."""
    trial = workshop.attempt(*workshop.without(*RDMA_CORE_LIBRARIES), "true")
    if trial.returncode != 0:
        pytest.skip(f"this user may not mount an overlay in a namespace: {trial.stdout}")
    return workshop.without


@pytest.fixture(scope="session")
def conda_forge(workshop):
    """Makes an environment of conda-forge's packages, and gives its prefix."""
    if not shutil.which("micromamba"):
        pytest.skip("micromamba, which fetches conda-forge's packages, is not installed")

    def create(name, *packages):
        prefix = workshop.folder / name
        workshop.run(
            "micromamba", "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", *packages
        )
        return prefix

    return create
