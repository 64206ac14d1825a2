"""The public headers and the examples compile cleanly in a program that asks for warnings."""

import re
import subprocess

import pytest
from blocks import ROOT
from compiler import setting

import verbsmith

pytestmark = pytest.mark.skipif(verbsmith.driver_name() != "soft", reason="no driver has a part in it")
each_compiler = pytest.mark.parametrize("compiler", ["g++", "clang++-19"])

HEADERS = sorted((ROOT / "include").rglob("*.hpp"))
NAMESPACE = re.compile(r"^namespace ([\w:]*detail[\w:]*) \{.*?^\}  // namespace \1$", re.M | re.S)
STRUCT = re.compile(r"^struct (\w+) \{\n(.*?)^\};", re.M | re.S)
MEMBER = re.compile(r"^  (?!using|friend|static|return)\w[\w:<>,*&() ]*[\w>*&] (\w+)(?: = .*|\{.*\})?;", re.M)


def check(compiler, source):
    folders = [setting("RDMA_CORE_INCLUDE_DIR"), setting("ASIO_INCLUDE_DIR")]
    command = [
        compiler,
        "-std=c++20",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-fsyntax-only",
        f"-I{ROOT / 'include'}",
    ]
    command += [f"-isystem{folder}" for folder in folders if folder != "/usr/include"]
    command += ["-DASIO_HAS_CO_AWAIT", "-DASIO_HAS_STD_COROUTINE", source]  # Asio 1.22 does not see Clang's
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def initialisers():
    """Yield, for each member of each public struct, an initialiser that names it and omits the others."""
    yield "QpAttributes{.state = QpState::rts}"  # a macro declares its members
    for header in HEADERS:
        if header.name == "newer_verbs.hpp":  # C's structs, as rdma-core declares them
            continue
        text = NAMESPACE.sub("", header.read_text())
        provider = re.search(r"^namespace verbsmith::((?:mlx5|efa)[\w:]*) \{", text, re.M)
        for own_name, body in STRUCT.findall(text):
            name = f"{provider[1]}::{own_name}" if provider else own_name
            if name.startswith("efa::") and own_name not in ("CounterMemory", "SrdOptions"):
                continue  # libefa's structs, which stay trivial as they are in C
            if f" {own_name}(" not in body:  # with a constructor it takes no designators
                for member in MEMBER.findall(body):
                    if member not in ("const", "noexcept"):
                        yield f"{name}{{.{member} = some<decltype({name}::{member})>()}}"


@each_compiler
def test_any_member_of_a_struct_may_be_given_alone(compiler, tmp_path):
    uses = list(initialisers())
    assert "QpOptions{.capacity = some<decltype(QpOptions::capacity)>()}" in uses
    source = tmp_path / "program.cpp"
    source.write_text(
        "".join(f'#include "{header}"\n' for header in HEADERS)
        + "using namespace verbsmith;\nusing namespace verbsmith::cluster;\n"
        + "template <typename Value> Value some();\nvoid use() {\n"
        + "".join(f"  static_cast<void>({use});\n" for use in uses)
        + "}\n"
    )
    check(compiler, source)


@each_compiler
@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.cpp")), ids=lambda path: path.name)
def test_example(compiler, example):
    check(compiler, example)
