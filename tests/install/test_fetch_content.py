"""FetchContent. One unoptimised, shared build by Clang also tries conda-forge's newest CMake and headers."""

import re
import sys

import pytest
from consumer import check_app, check_prefix, user_project
from workshop import CLI11, documented

pytestmark = pytest.mark.timeout(1800)


def test_fetch_content_configures_only_the_library(workshop, without, tmp_path):
    bare = without(*CLI11, "bin/python*", "lib/*/cmake/GTest")
    user_project(workshop, tmp_path, documented("FetchContent"))
    workshop.run(*bare, "cmake", "-GNinja", "-Bbuild", cwd=tmp_path, env={"PATH": "/usr/bin"})
    plan = workshop.run(*bare, "ninja", "-C", "build", "-t", "commands", cwd=tmp_path)
    assert re.findall(r" -o (?!\S+\.o )(\S+)", plan) == ["app"]
    assert "python" not in plan.lower()


@pytest.fixture(scope="module")
def newest(conda_forge):
    return conda_forge("newest", "cmake", "rdma-core", "fmt", "nlohmann_json", "cli11", "asio")


@pytest.fixture(scope="module")
def build(workshop, newest):
    project = user_project(workshop, workshop.folder / "fetching", documented("FetchContent"))

    def build(*options):
        workshop.run(newest / "bin/cmake", "-GNinja", "-Bbuild", *options, cwd=project)
        workshop.run(newest / "bin/cmake", "--build", "build", cwd=project)
        return project / "build"

    build(
        "-DCMAKE_CXX_COMPILER=clang++-19",
        "-DCMAKE_C_COMPILER=clang-19",
        f"-DCMAKE_PREFIX_PATH={newest}",
        "-DBUILD_SHARED_LIBS=ON",
        "-DVERBSMITH_WERROR=ON",
    )
    return build


def test_fetch_content(workshop, newest, build):
    folder = build()
    check_app(workshop, folder / "app")
    headers = workshop.run("ninja", "-C", folder, "-t", "deps")
    for header in "infiniband/verbs.h", "fmt/format.h", "nlohmann/json.hpp":
        assert f"newest/include/{header}" in headers
        assert f"/usr/include/{header}" not in headers


def test_command_and_shared_install_when_asked(workshop, build, tmp_path):
    folder = build("-DVERBSMITH_BUILD_COMMAND=ON", "-DVERBSMITH_INSTALL=ON")
    workshop.run("cmake", "--install", folder, "--prefix", tmp_path / "a prefix")
    assert list(tmp_path.glob("a prefix/lib*/libverbsmith.so.*"))
    check_prefix(workshop, tmp_path / "a prefix", tmp_path / "app")


def test_examples_when_asked(workshop, build):
    programs = build("-DVERBSMITH_BUILD_EXAMPLES=ON") / "_deps/verbsmith-build/bin"
    assert (programs / "asio-echo").exists()
    check_app(workshop, programs / "extended-cq")


def test_python_when_asked(workshop, build):
    folder = build("-DVERBSMITH_BUILD_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}")
    site = folder / "_deps/verbsmith-build/python/site"
    workshop.check_exchange(sys.executable, site, env={"PYTHONPATH": site})
