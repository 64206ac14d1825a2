"""What we declare for older headers, held against those of conda-forge's newest rdma-core."""

import dataclasses
import re
import runpy
import subprocess

from launch import BUILD

ROOT = BUILD.parent


def test_layouts_values_and_signatures_are_rdma_cores(conda):
    text = re.sub(r"\s*//.*", "", (ROOT / "include/verbsmith/newer_verbs.hpp").read_text())
    claims = [f"{name} == +newer::{name}" for name in re.findall(r"constexpr \S+ (IBV_\w+)", text)]
    for ours, theirs, body in re.findall(
        r"struct (\w+) \{\n  using Native = (\w+);(.*?)\};", text, re.DOTALL
    ):
        claims.append(f"sizeof(newer::{ours}) <= sizeof({theirs})")
        for member in re.findall(r"(\w+) = ", body):
            claims.append(f"offsetof(newer::{ours}, {member}) == offsetof({theirs}, {member})")
            claims.append(f"sizeof(newer::{ours}::{member}) == sizeof({theirs}::{member})")
    assert len(claims) > 80
    # A function that is declared in two ways is an error of its own.
    source = '#include "abi/cm.hpp"\n#include "abi/verbs.hpp"\nusing namespace verbsmith;\n'
    source += "".join(f"static_assert({claim});\n" for claim in claims)
    folders = ["-isystem", conda / "include", "-I", ROOT / "include", "-I", ROOT / "src"]
    command = ["c++", "-std=c++20", "-fsyntax-only", *folders, "-x", "c++", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


def test_pythons_constants_are_rdma_cores(conda):
    generator = runpy.run_path(str(ROOT / "python/generate/constants.py"))
    compiler = generator["Compiler"]("cc", str(conda / "include"))
    for module in generator["MODULES"][:2]:
        enums, loose = generator["collect"](dataclasses.replace(module, supplement={}, macros={}), compiler)
        assert module.macros.items() <= loose.items()
        for name, members in module.supplement.items():
            if name != "ibv_gid_type_sysfs":  # of a header that rdma-core does not install
                assert members.items() <= enums[name].items()
