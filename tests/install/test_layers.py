"""The build's check of who includes whom."""

import itertools
import re

import pytest
from workshop import ROOT


@pytest.fixture
def refused(workshop, tmp_path):
    """Checks a tree of one file that includes one header, and tells whether that is an error."""

    def refused(file, header, *existing):
        root = tmp_path / str(len(list(tmp_path.iterdir())))
        for name in file, *existing:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        (root / file).write_text(f"#include <vector>  // [a; b\n#  include {header}\n")
        result = workshop.attempt("cmake", f"-DROOT={root}", "-P", ROOT / "cmake/CheckIncludes.cmake")
        assert (result.returncode != 0) == (f"{file}: error: " in result.stdout), result.stdout
        return result.returncode != 0

    return refused


def test_forbidden_include_fails_the_build(workshop):
    checkout = workshop.checkout("layers")
    workshop.run("cmake", "-GNinja", "-Bbuild", "-DVERBSMITH_BUILD_TESTS=OFF", cwd=checkout)
    workshop.run("cmake", "--build", "build", "--target", "verbsmith_layers", cwd=checkout)
    with open(checkout / "src/soft/log.hpp", "a") as header:
        header.write('#include "verbsmith/error.hpp"\n')
    for _ in range(2):  # and goes on failing
        output = workshop.fail("cmake", "--build", "build", cwd=checkout)
        assert "src/soft/log.hpp: error: includes include/verbsmith/error.hpp, but the layer 'soft'" in output


def test_soft_folders_follow_the_architecture(refused):
    section = (
        (ROOT / "docs/architecture.md")
        .read_text()
        .split("## The soft device")[1]
        .split("The engine meets")[0]
    )
    rows = [re.findall(r"`(\w+)/`", cell) for cell in re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)]
    rank = {folder: number for number, row in enumerate(rows) for folder in row}
    assert set(rank) == {path.name for path in (ROOT / "src/soft").iterdir() if path.is_dir()}
    for user, used in itertools.permutations(rank, 2):
        source, header = (name.replace("frontend", "frontend/ibverbs") for name in (user, used))
        verdict = refused(f"src/soft/{source}/a.cpp", f'"soft/{header}/b.hpp"', f"src/soft/{header}/b.hpp")
        assert verdict == (rank[used] >= rank[user] or (user, used) == ("engine", "os")), (
            f"{user} uses {used}"
        )


@pytest.mark.parametrize(
    ("file", "header", "found_at"),
    [
        ("src/cli/a.cpp", '"verbs/b.hpp"', "src/verbs/b.hpp"),
        ("src/cli/a.cpp", '"../driver/b.hpp"', "src/driver/b.hpp"),
        ("python/src/a.cpp", "<soft/b.hpp>", "src/soft/b.hpp"),
        ("python/src/a.cpp", '"schema/b.hpp"', "src/schema/b.hpp"),
        ("src/verbs/a.cpp", '"soft/engine/b.hpp"', "src/soft/engine/b.hpp"),
        ("src/verbs/a.cpp", '"cm/b.hpp"', "src/cm/b.hpp"),
        ("src/verbs/a.cpp", '"mlx5/b.hpp"', "src/mlx5/b.hpp"),
        ("src/verbs/a.cpp", '"print/b.hpp"', "src/print/b.hpp"),
        ("src/preload/a.cpp", '"driver/b.hpp"', "src/driver/b.hpp"),
        ("src/rules/a.cpp", '"schema/b.hpp"', "src/schema/b.hpp"),
        ("src/soft/a.hpp", '"engine/b.hpp"', "src/soft/engine/b.hpp"),
        ("include/verbsmith/a.hpp", '"support/b.hpp"', "src/support/b.hpp"),
        ("include/verbsmith/a.hpp", '"verbsmith/asio.hpp"', "include/verbsmith/asio.hpp"),
    ],
)
def test_forbidden_layer(refused, file, header, found_at):
    assert refused(file, header, found_at)


@pytest.mark.parametrize(
    "header", ["<rdma/rdma_cma.h>", "<infiniband/mlx5dv.h>", '"verbsmith/cm/b.hpp"', '"verbsmith/mlx5/b.hpp"']
)
def test_verbs_know_neither_connection_manager_nor_mlx5(refused, header):
    public = "include/verbsmith/cm/b.hpp", "include/verbsmith/mlx5/b.hpp"
    assert refused("src/verbs/a.cpp", header, *public)
    assert not refused("src/cm/a.cpp", header, *public)


def test_verbs_do_not_reach_them_through_other_headers(workshop, tmp_path):
    tree = {
        "src/verbs/a.cpp": '"driver/b.hpp"',
        "src/driver/b.hpp": '"abi/c.hpp"',
        "src/abi/c.hpp": "<rdma/d.h>",
    }
    for name, header in tree.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"#include {header}\n")
    output = workshop.fail("cmake", f"-DROOT={tmp_path}", "-P", ROOT / "cmake/CheckIncludes.cmake")
    assert "a.cpp: error: includes src/driver/b.hpp, and so src/abi/c.hpp, and so <rdma/d.h>" in output


@pytest.mark.parametrize(
    "header", ["<fmt/core.h>", "<asio.hpp>", "<asio/post.hpp>", "<zlib.h>", "<boost/any.hpp>"]
)
def test_public_header_needs_no_other_library(refused, header):
    assert refused("include/verbsmith/cm/a.hpp", header)
    assert refused("include/verbsmith/asio.hpp", header) == ("asio" not in header)


@pytest.mark.parametrize("folder", ["src/new", "src/soft/new"])
def test_folder_must_have_a_layer(refused, folder):
    assert refused(f"{folder}/a.cpp", "<string>")
