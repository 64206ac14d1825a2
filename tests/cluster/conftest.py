import os
import pathlib
import tempfile

import pytest
from stage import Stage

# They set their own driver, so the soft suite has run them.
collect_ignore_glob = ["test_*"] if os.environ.get("VERBSMITH_DRIVER") == "system" else []


@pytest.fixture
def folder():
    """Short enough for a fabric, which pytest's own may not be."""
    with tempfile.TemporaryDirectory() as path:
        yield pathlib.Path(path)


@pytest.fixture
def stage():
    with Stage() as stage:
        yield stage


@pytest.fixture
def in_folder(folder):
    with Stage(folder) as stage:
        yield stage


@pytest.fixture(params=["stage", "in_folder"])
def any_stage(request):
    return request.getfixturevalue(request.param)
