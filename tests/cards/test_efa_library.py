"""Verbsmith's own EFA calls, in C++ and in Python, with the oldest libefa and the newest."""

import errno
import pathlib
import re
import sys

import pytest
from launch import BUILD

ON_EFA = ["--card", "efa", "--require-traffic"]


@pytest.fixture
def libraries(rdma_core):
    """The environment in which Verbsmith loads that installation."""
    newest = {"LD_LIBRARY_PATH": f"{rdma_core}/lib", "LIBEFA_IS_NEWEST": "1"}
    return {"VERBSMITH_DRIVER": "system"} | ({} if rdma_core == pathlib.Path("/usr") else newest)


def test_cpp(launcher, libraries):
    assert "[  PASSED  ] 10 tests" in launcher.run(
        BUILD / "tests/cards/efa_tests", flags=ON_EFA, env=libraries
    )


def test_python(launcher, libraries):
    cases = (BUILD.parent / "tests/cards/efa").glob("*_cases.py")
    assert "8 passed" in launcher.run(
        sys.executable, "-m", "pytest", "-q", *cases, flags=ON_EFA, env=libraries
    )


def test_the_example(launcher):
    output = launcher.run(BUILD / "bin/srd", flags=[*ON_EFA, "--srd-reorder", "1"])
    reads = dict(re.findall(r'read "hello from client (\d)" from QP (\d+)', output))
    assert sorted(reads) == ["0", "1", "2"]
    assert len(set(reads.values())) == 3


def test_the_example_on_another_card(launcher):
    process = launcher.start(BUILD / "bin/srd", flags=["--card", "mlx5"])
    assert process.status() == 1
    assert process.output == "srd: there is no EFA device (No such device)\n"


@pytest.mark.parametrize(("flags", "device"), [(["--card", "mlx5"], "mlx5_0"), ([], "soft0")])
def test_another_vendors_device_is_refused_by_name(launcher, flags, device):
    program = BUILD.parent / "tests/cards/efa/other_vendor.py"
    lines = launcher.run(sys.executable, program, device, flags=flags).splitlines()
    assert len(lines) == 8
    for line in lines:
        assert line.startswith(f"{errno.EOPNOTSUPP} ") and f"{device} is not an EFA device" in line


def test_a_missing_libefa_is_named(launcher, tmp_path):
    """Not on a card, where libibverbs loads every provider by its full path."""
    (tmp_path / "libefa.so.1").touch()
    program = ["env", "VERBSMITH_DRIVER=system", f"LD_LIBRARY_PATH={tmp_path}", BUILD / "bin/srd"]
    process = launcher.start(*program)
    assert process.status() == 1
    assert "there is no EFA device, or libefa is missing" in process.output
