"""`cmake --install`, with find_package and pkg-config, and the Debian package."""

import os
import shlex
import shutil

import pytest
from consumer import check_app, check_prefix, user_project
from workshop import VERSION, documented

pytestmark = pytest.mark.timeout(1800)
NO_TESTS = "-DVERBSMITH_BUILD_TESTS=OFF"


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
    files = list((home / ".local").glob("lib*/[cp]*/**/*.*"))
    assert {"verbsmith.pc", "verbsmith-targets.cmake"} <= {file.name for file in files}
    for file in files:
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
