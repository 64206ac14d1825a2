"""The preload library, held against the real libraries that it stands in for."""

import json
import pathlib
import re
import subprocess
import sys

import pytest
from launch import BUILD

LIBRARIES = ["libibverbs.so.1", "librdmacm.so.1", "libmlx5.so.1"]
PROBE = pathlib.Path(__file__).with_name("probe.py")
CALLER = BUILD / "tests/programs/every_function"
PROBED = {"ibv_alloc_buf", "ibv_free_buf", "ibv_reg_buf_mr", "ibv_reg_mr_ex", "mlx5dv_is_supported"}
PROBED |= {"mlx5dv_open_device", "mlx5dv_query_device"}
PROBED |= {"rdma_resolve_addrinfo", "rdma_query_addrinfo"}
PROBED |= {"ibv_alloc_dmah", "ibv_dealloc_dmah", "ibv_query_port_speed", "ibv_export_buf_dmabuf_fd"}
PROBED |= {f"ibv_{verb}_comp_cntr" for verb in ["create", "destroy", "qp_attach", "set", "inc", "read"]}
PROBED |= {f"ibv_{verb}_err_comp_cntr" for verb in ["set", "inc", "read"]} | {"_ibv_query_comp_cntr_caps"}
# They cannot fail; probe.py compares their results with the real libraries'.
HELPERS = re.compile(r".*_str|.*rate.*|ibv_copy_.*")


def find(prefix, library):
    return next(path for pattern in ("lib/", "lib/*-linux-gnu/") for path in prefix.glob(pattern + library))


def symbols(path, which):
    table = subprocess.check_output(["nm", "-D", which, path], text=True)
    return re.findall(
        r" [TBU] (\w+)@@?((?:IBVERBS|RDMACM|MLX5)\S+)" if which == "-u" else r" [TB] (\w+)@@(\S+)", table
    )


def public_functions(prefix, library):
    return [
        (name, version)
        for name, version in symbols(find(prefix, library), "--defined-only")
        if "PRIVATE" not in version
    ]


def probe(launcher, *arguments, **options):
    return json.loads(launcher.run(sys.executable, PROBE, *arguments, **options))


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_public_function_is_ours_under_its_version(launcher, rdma_core, library):
    wanted = [f"{name}@{version}" for name, version in public_functions(rdma_core, library)]
    assert len(wanted) > 60
    assert probe(launcher, "owners", library, *wanted) == dict.fromkeys(wanted, "libverbsmith-preload.so")


def test_every_private_symbol_is_defined(launcher, rdma_core):
    exported = symbols(find(rdma_core, "libibverbs.so.1"), "--defined-only")
    wanted = [name for name, version in exported if "PRIVATE" in version]
    assert probe(launcher, "owners", "libibverbs.so.1", *wanted) == dict.fromkeys(
        wanted, "libverbsmith-preload.so"
    )


@pytest.mark.parametrize("library", ["libefa.so.1", "libmlx4.so.1"])
def test_vendor_libraries_load(launcher, rdma_core, library):
    assert probe(launcher, "owners", find(rdma_core, library), "ibv_open_device") == {
        "ibv_open_device": "libverbsmith-preload.so"
    }


def test_no_cpp_symbol_leaks():
    table = subprocess.check_output(
        ["nm", "-D", "--defined-only", BUILD / "libexec/verbsmith/libverbsmith-preload.so"], text=True
    )
    assert "ibv_open_device" in table
    assert not re.findall(r" (_Z\w+|__cxa\w+)", table)


def test_functions_work(launcher):
    assert "[  PASSED  ]" in launcher.run(CALLER, env={"GTEST_FILTER": "*"})


@pytest.mark.parametrize("library", LIBRARIES)
def test_all_other_functions_are_refused(launcher, rdma_core, library):
    called = {name for name, _ in symbols(CALLER, "-u")} | PROBED
    rest = [
        name
        for name, _ in public_functions(rdma_core, library)
        if name not in called and not HELPERS.fullmatch(name)
    ]
    assert probe(launcher, "errors", library, *rest) == dict.fromkeys(rest, "EOPNOTSUPP")


def test_buffers_and_extended_registration(launcher):
    of_buffer, extended = [4000, "EINVAL", "EINVAL", "EINVAL"], [64, "EINVAL", "EINVAL", "EOPNOTSUPP"]
    assert probe(launcher, "buffers") == [*of_buffer, *extended, "EFAULT"]


def test_hints_and_counters(launcher):
    assert probe(launcher, "hints_and_counters") == {
        "speed": 1000,
        "export": "ENODATA",
        "hints": ["EBUSY", 0, 0],
        "counter": [0, 0, 0, 0, 0, 0, 7, 31, "EBUSY", 0, 0],
    }


def test_helpers_answer_as_the_real_ones(launcher):
    real = json.loads(subprocess.check_output([sys.executable, PROBE, "helpers"]))
    assert real["ibv_wc_status_str"][12] == "transport retry counter exceeded"
    assert probe(launcher, "helpers") == real


@pytest.mark.parametrize("suffix", [".so.1", ".so"])
@pytest.mark.parametrize(("profile", "is_mlx5"), [(None, False), ("mlx5", True)])
def test_loaded_libraries_share_one_device(launcher, suffix, profile, is_mlx5):
    assert probe(launcher, "devices", suffix, profile=profile) == {"shared": True, "mlx5": [is_mlx5] * 3}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("node_type", "1: CA"),
        ("ports/1/state", "4: ACTIVE"),
        ("ports/1/phys_state", "5: LinkUp"),
        ("ports/1/pkeys/0", "0xffff"),
        ("ports/1/link_layer", "Ethernet"),
        ("ports/1/gids/1", "0000:0000:0000:0000:0000:ffff:7f00:0001"),
        ("ports/1/gid_attrs/types/1", "RoCE v2"),
        ("ports/1/gid_attrs/ndevs/1", "lo"),
    ],
)
@pytest.mark.parametrize("reader", [["cat"], ["sed", ""]], ids=["open", "fopen"])
def test_sysfs(launcher, reader, file, text):
    assert launcher.run(*reader, f"/sys/class/infiniband/soft0/{file}") == text + "\n"


@pytest.mark.parametrize(
    "path", ["soft1/node_type", "soft0/ports/2/state", "soft0/ports/1/gids/9999", "soft0/ports/1/gids/1x"]
)
def test_other_sysfs_files_do_not_exist(launcher, path):
    reader = launcher.start("cat", f"/sys/class/infiniband/{path}")
    assert reader.status() == 1
    assert "No such file" in reader.output


def test_ordinary_files_keep_their_mode(launcher, tmp_path):
    script = "import os; os.umask(0); os.open('made', os.O_CREAT, 0o641); print(oct(os.stat('made').st_mode))"
    assert launcher.run(sys.executable, "-c", script, cwd=tmp_path) == "0o100641\n"
