"""The wheel, the sdist and an install from git. Each is built once, by another Python, in pip's isolation."""

import os
import re
import shutil
import sys
import warnings
import zipfile

import pytest
from workshop import CLI11, RDMA_CORE_HEADERS, RDMA_CORE_LIBRARIES, documented

pytestmark = pytest.mark.timeout(1800)


def environment(workshop, folder, python=sys.executable, *options):
    """Makes a fresh virtual environment, and gives the variables that activate it."""
    workshop.run(python, "-m", "venv", *options, folder)
    return {"PATH": f"{folder}/bin:{os.environ['PATH']}"}


def check_package(workshop, prefix, python=None, within=(), env=None):
    workshop.check_exchange(python or prefix / "bin/python", prefix, within, env)
    workshop.check_command(prefix / "bin/verbsmith", within)


@pytest.fixture(scope="module")
def release(workshop):
    checkout = workshop.checkout("release")
    workshop.shell(documented("A wheel"), cwd=checkout, env=environment(workshop, workshop.folder / "tools"))
    return checkout


@pytest.fixture(scope="module")
def wheel(release):
    [wheel] = release.glob("wheelhouse/*.whl")
    return wheel


@pytest.fixture(scope="module")
def installed_wheel(workshop, wheel):
    prefix = workshop.folder / "from wheel"
    workshop.run("pip", "install", "--no-index", wheel, env=environment(workshop, prefix))
    return prefix


def test_wheel_is_manylinux_with_no_library_added(release, wheel):
    assert re.search(r"manylinux_2_\d+", wheel.name)
    [original] = release.glob("dist/*.whl")

    def files(path):
        with zipfile.ZipFile(path) as archive:
            return {
                name for name in archive.namelist() if not name.endswith("/") and ".dist-info/" not in name
            }

    assert files(wheel) == files(original)
    assert {"pyverbs/py.typed", "verbsmith/py.typed"} <= files(wheel)
    providers = "efa/efadv", "efa/efa_enums", "mlx5/dr_rule", "mlx5/mlx5_enums"
    assert {f"pyverbs/providers/{name}.py" for name in providers} <= files(wheel)


def test_wheel(workshop, installed_wheel):
    check_package(workshop, installed_wheel)


def test_wheel_without_rdma_core(workshop, installed_wheel, without):
    bare = without(*RDMA_CORE_LIBRARIES, *RDMA_CORE_HEADERS)
    assert "libibverbs.so.1: cannot open" in workshop.fail(*bare, "ibv_devices")
    check_package(workshop, installed_wheel, within=bare, env={"VERBSMITH_DRIVER": "auto"})


def test_wheel_brings_the_pytest_plugin(workshop, wheel, tmp_path):
    variables = environment(workshop, tmp_path / "python")
    workshop.run("pip", "install", "pytest", wheel, env=variables)
    (tmp_path / "test_mine.py").write_text(
        "def test_mine(rdma_pair, rdma_run):\n"
        "    rdma_pair[0].send(b'ping')\n"
        "    assert rdma_pair[1].recv(timeout=60) == b'ping'\n"
        "    assert b'soft0' in rdma_run('ibv_devices', stdout=-1).communicate()[0]\n"
    )
    assert "1 passed" in workshop.run("pytest", "test_mine.py", cwd=tmp_path, env=variables)


@pytest.mark.parametrize("layout", ["user", "target"])
def test_wheel_in_another_layout(workshop, wheel, tmp_path, layout):
    prefix, python = tmp_path / "prefix", tmp_path / "python/bin/python"
    # Only an environment that sees the system's packages sees the user's.
    environment(workshop, tmp_path / "python", sys.executable, "--system-site-packages")
    variable, options = {
        "user": ("PYTHONUSERBASE", ["--user"]),
        "target": ("PYTHONPATH", ["--target", prefix]),
    }[layout]
    workshop.run(python, "-m", "pip", "install", "--no-index", *options, wheel, env={variable: prefix})
    check_package(workshop, prefix, python, env={variable: prefix})


def test_wheel_by_pipx(workshop, wheel, tmp_path):
    variables = environment(workshop, tmp_path / "python")
    variables |= {f"PIPX_{name}": tmp_path / name for name in ("HOME", "BIN_DIR", "MAN_DIR")}
    workshop.run("pip", "install", "pipx", env=variables)
    workshop.run("pipx", "install", wheel, env=variables)
    workshop.check_command(tmp_path / "BIN_DIR/verbsmith")


@pytest.mark.parametrize("source", ["sdist", "git"])
def test_source_install(workshop, request, tmp_path, source):
    """The sdist gets the oldest Python and git the newest, where there is a choice."""
    python = sys.executable
    if shutil.which("micromamba"):
        package = {"sdist": "python=3.10", "git": "python"}[source]
        python = request.getfixturevalue("conda_forge")(f"python-for-{source}", package) / "bin/python"
    else:
        warnings.warn("micromamba is not installed, so no other version of Python is tried", stacklevel=1)
    if source == "sdist":
        script = f"pip install {request.getfixturevalue('release')}/dist/*.tar.gz"
    else:
        script = documented("Python")
    # pip would keep the wheel that it builds.
    variables = environment(workshop, tmp_path, python) | {"PIP_CACHE_DIR": tmp_path / "cache"}
    workshop.shell(script, env=variables)
    check_package(workshop, tmp_path)
    workshop.shell(
        "pip install -r python/requirements-dev.txt && python -m pytest -q tests/python",
        cwd=workshop.checkout(f"tests-for-{source}"),
        env=variables,
    )


def test_source_install_names_all_that_is_missing(workshop, without, tmp_path):
    bare = without(*RDMA_CORE_HEADERS, *CLI11, "lib/*/cmake/fmt", "share/cmake/nlohmann_json")
    output = workshop.fail(*bare, "bash", "-c", documented("Python"), env=environment(workshop, tmp_path))
    assert (
        "apt-get install libibverbs-dev librdmacm-dev libfmt-dev nlohmann-json3-dev libcli11-dev\n" in output
    )
