"""Every public C++ call states its contract, and names only manual pages that exist."""

import os
import pathlib
import re
import shutil
import subprocess
import sys

import pytest
from blocks import ROOT

pytestmark = pytest.mark.skipif(
    os.environ.get("VERBSMITH_DRIVER") == "system", reason="no device is involved"
)

# In rdma-core 65, but not in 44, the oldest release that the library builds with.
NEWER_PAGES = {
    "efadv_create_comp_cntr(3)",
    "efadv_create_cq(3)",
    "efadv_get_rq_max_depth(3)",
    "efadv_get_sq_max_depth(3)",
    "efadv_query_cq(3)",
    "efadv_query_mr(3)",
    "efadv_query_qp_wqs(3)",
    "efadv_wr_set_processing_hints(3)",
    "ibv_alloc_buf(3)",
    "ibv_alloc_dmah(3)",
    "ibv_create_comp_cntr(3)",
    "ibv_dm_export_dmabuf_fd(3)",
    "ibv_export_buf_dmabuf_fd(3)",
    "ibv_qp_attach_comp_cntr(3)",
    "ibv_query_comp_cntr_caps(3)",
    "ibv_query_port_speed(3)",
    "ibv_reg_buf_mr(3)",
    "ibv_reg_mr_ex(3)",
    "ibv_wr_flush(3)",
    "mlx5dv_devx_obj_export(3)",
    "mlx5dv_devx_uar_export_dmabuf_fd(3)",
    "mlx5dv_devx_umem_export(3)",
    "mlx5dv_get_data_direct_sysfs_path(3)",
    "mlx5dv_get_export_sizes(3)",
    "mlx5dv_reg_dmabuf_mr(3)",
    "mlx5dv_var_export(3)",
    "rdma_query_addrinfo(3)",
    "rdma_resolve_addrinfo(3)",
}
CLASS_COMMENT = "/// A queue.\n/// Throws: EBADF if empty.\n/// Threads: any.\n/// Man: ibv_create_cq(3).\n"


def reference(*arguments):
    command = [sys.executable, ROOT / "scripts/reference-cpp", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def reference_of(folder, code):
    (folder / "queue.hpp").write_text(f"// Queues.\n#pragma once\nnamespace verbsmith {{\n{code}\n}}\n")
    return reference(folder)


def installed_pages():
    files = [str(file) for file in pathlib.Path("/usr/share/man").glob("man[37]/*")]
    if shutil.which("dpkg-query"):  # a container's image may omit the files, which dpkg still lists
        command = ["dpkg-query", "--listfiles", "libibverbs-dev", "librdmacm-dev"]
        files += subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    matches = (re.search(r"/man\d/(\w+)\.(\d)", file) for file in files)
    return {f"{match[1]}({match[2]})" for match in matches if match}


def test_every_public_call_has_a_contract():
    result = reference()
    assert result.returncode == 0, result.stderr


def test_every_manual_page_exists():
    text = "\n".join(header.read_text() for header in (ROOT / "include").rglob("*.hpp"))
    in_parts = {name for names in re.findall(r"// Man: (.*?)\.?$", text, re.M) for name in names.split(", ")}
    in_prose = set(re.findall(r"\b(?:ibv|rdma|mlx5dv|efadv)_\w+\(\d\)", text))
    assert "ibv_post_send(3)" in in_parts
    assert (in_parts | in_prose) - {"none"} - NEWER_PAGES - installed_pages() == set()


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("/// Throws: nothing.\n/// Threads: any.\n/// Man: none.\nvoid run();", "run lacks a description"),
        ("/// Runs.\n/// Threads: any.\n/// Man: none.\nvoid run();", "run lacks `Throws:`"),
        ("/// Runs.\n/// Man: none.\nvoid run() noexcept;", "run lacks `Threads:`"),
        ("/// Runs.\n/// Threads: any.\nvoid run() noexcept;", "run lacks `Man:`"),
        (
            CLASS_COMMENT + "struct Queue {\n/// Arms.\nvoid arm();\nvoid run();\n};",
            "run lacks a description",
        ),
        (CLASS_COMMENT + "struct Queue {\n/// Opens.\nstatic Queue open();\n};", "open lacks `Throws:`"),
        (CLASS_COMMENT + "struct Queue {\n/// Opens.\nQueue(int);\n};", "Queue lacks `Throws:`"),
        (CLASS_COMMENT + "struct Queue {\nint depth;\n};", "depth lacks a description"),
    ],
)
def test_a_gap_in_a_contract_is_named(tmp_path, code, complaint):
    result = reference_of(tmp_path, code)
    assert result.returncode != 0
    assert re.fullmatch(rf".*queue\.hpp:\d+: {complaint}\n", result.stderr)


def test_a_row_shows_what_its_class_and_its_base_promise(tmp_path):
    code = f"""{CLASS_COMMENT}struct Queue {{}};
        /// A queue that takes no lock.
        /// Threads: one at a time.
        class Unlocked : public Queue {{
          void hidden();
         public:
          /// Resizes.
          /// Throws: EINVAL for 0.
          void resize(int entries);
          void resize(long entries);
          template <typename Other> void resize(Other entries) = delete;
        }};"""
    rows = [line for line in reference_of(tmp_path, code).stdout.splitlines() if line.startswith("| `")]
    assert rows == [
        "| `void resize(int entries)`<br>`void resize(long entries)` | Resizes.<br>"
        "**Throws:** EINVAL for 0. EBADF if empty.<br>**Threads:** one at a time.<br>"
        "**Man:** ibv_create_cq(3). |"
    ]
