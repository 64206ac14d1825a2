"""`cmake --install` and the Debian package, then FetchContent with the newest tools and headers."""

import os
import re
import shlex
import shutil
import sys

import pytest
from workshop import CLI11, VERSION, documented

pytestmark = pytest.mark.timeout(1800)
NO_TESTS = "-DVERBSMITH_BUILD_TESTS=OFF"


def user_project(workshop, folder, commands=""):
    folder.mkdir(exist_ok=True)
    shutil.copy(workshop.repository / "examples/extended_cq.cpp", folder / "app.cpp")
    (folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.22)\nproject(app CXX)\n{commands}"
    )
    return folder


def check_app(workshop, *command, **options):
    assert workshop.run(*command, **options).count('"hello"') == 3


def check_prefix(workshop, prefix, folder, *options):
    """Builds a program against an install, and runs it on its own soft device and on the command's."""
    user_project(workshop, folder, documented("find_package"))
    workshop.run("cmake", "-GNinja", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}", *options, cwd=folder)
    assert f"verbsmith_DIR:PATH={prefix}/" in (folder / "build/CMakeCache.txt").read_text()
    workshop.run("cmake", "--build", "build", cwd=folder)
    check_app(workshop, folder / "build/app")
    command = prefix / "bin/verbsmith"
    check_app(workshop, command, "run", "--", folder / "build/app", env={"VERBSMITH_DRIVER": "system"})
    workshop.check_command(command)


@pytest.fixture(scope="module")
def built(workshop):
    checkout = workshop.checkout("built")
    # The options of build/, whose objects then serve here too.
    options = shlex.split(os.environ.get("CMAKE_ARGS", ""))
    workshop.run("cmake", "-GNinja", "-Bbuild", NO_TESTS, *options, cwd=checkout)
    workshop.shell(documented("C++"), cwd=checkout, env={"HOME": workshop.folder / "first home"})
    return checkout


@pytest.fixture(scope="module")
def home(workshop, built):
    """Holds an install that was made for another place."""
    return (workshop.folder / "first home").rename(workshop.folder / "home")


def test_find_package(workshop, home, tmp_path):
    check_prefix(workshop, home / ".local", tmp_path)


def test_examples_configure_on_their_own(workshop, home, tmp_path):
    examples = workshop.repository / "examples"
    workshop.run("cmake", "-GNinja", "-S", examples, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={home}/.local")
    workshop.run("cmake", "--build", tmp_path, "--target", "extended-cq")
    check_app(workshop, tmp_path / "extended-cq")


def test_pkg_config(workshop, home, tmp_path):
    script = documented("pkg-config") + "pkg-config --modversion verbsmith"
    assert workshop.shell(script, cwd=user_project(workshop, tmp_path), env={"HOME": home}) == f"{VERSION}\n"
    check_app(workshop, tmp_path / "app")


def test_install_names_no_folder_of_its_build(workshop, home):
    for file in (home / ".local").glob("lib*/[cp]*/**/*.*"):
        assert str(workshop.folder) not in file.read_text(), file


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="dpkg-dev is not installed")
def test_debian_package(workshop, built, tmp_path):
    workshop.shell(documented("A Debian package"), cwd=built)
    [package] = built.glob(f"build/verbsmith_{VERSION}_*.deb")
    depends = workshop.run("dpkg-deb", "--field", package, "Depends")
    names = {dependency.split()[0] for dependency in depends.split(",")}
    assert names == {"libc6", "libgcc-s1", "libstdc++6", "libibverbs-dev", "librdmacm-dev"}
    assert "Inst verbsmith " in workshop.run("apt-get", "install", "--simulate", package)
    workshop.run("dpkg-deb", "--extract", package, tmp_path / "root")
    check_prefix(workshop, tmp_path / "root/usr", tmp_path / "app")


def test_old_rdma_core_is_refused(workshop, tmp_path):
    for header in "rdma/rdma_cma.h", "infiniband/verbs.h":
        (tmp_path / "old" / header).parent.mkdir(parents=True)
        (tmp_path / "old" / header).touch()
    configure = ["cmake", "-GNinja", "-S", workshop.repository, "-B", tmp_path / "build", NO_TESTS]
    output = workshop.fail(*configure, f"-DRDMA_CORE_INCLUDE_DIR={tmp_path}/old")
    assert f"44 or newer (those in {tmp_path}/old are older)" in output
    workshop.run(*configure)  # the refused folder is not remembered


def test_fetch_content_configures_only_the_library(workshop, without, tmp_path):
    bare = without(*CLI11, "bin/python*", "lib/*/cmake/GTest")
    user_project(workshop, tmp_path, documented("FetchContent"))
    workshop.run(*bare, "cmake", "-GNinja", "-Bbuild", cwd=tmp_path, env={"PATH": "/usr/bin"})
    plan = workshop.run(*bare, "ninja", "-C", "build", "-t", "commands", cwd=tmp_path)
    assert re.findall(r" -o (?!\S+\.o )(\S+)", plan) == ["app"]
    assert "python" not in plan.lower()


class TestNewest:
    """One unoptimised, shared build by Clang, with conda-forge's newest CMake and headers."""

    @pytest.fixture(scope="class")
    def newest(self, conda_forge):
        return conda_forge("newest", "cmake", "rdma-core", "fmt", "nlohmann_json", "cli11")

    @pytest.fixture(scope="class")
    def build(self, workshop, newest):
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

    def test_fetch_content(self, workshop, newest, build):
        folder = build()
        check_app(workshop, folder / "app")
        headers = workshop.run("ninja", "-C", folder, "-t", "deps")
        for header in "infiniband/verbs.h", "fmt/format.h", "nlohmann/json.hpp":
            assert f"newest/include/{header}" in headers
            assert f"/usr/include/{header}" not in headers

    def test_command_and_shared_install_when_asked(self, workshop, build, tmp_path):
        folder = build("-DVERBSMITH_BUILD_COMMAND=ON", "-DVERBSMITH_INSTALL=ON")
        workshop.run("cmake", "--install", folder, "--prefix", tmp_path / "a prefix")
        assert list(tmp_path.glob("a prefix/lib*/libverbsmith.so.*"))
        check_prefix(workshop, tmp_path / "a prefix", tmp_path / "app")

    def test_python_when_asked(self, workshop, build):
        folder = build("-DVERBSMITH_BUILD_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}")
        site = folder / "_deps/verbsmith-build/python/site"
        workshop.check_exchange(sys.executable, site, env={"PYTHONPATH": site})
