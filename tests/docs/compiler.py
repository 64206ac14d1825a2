"""Builds the manual's C++ against the library in build/."""

import re
import shutil
import subprocess

from blocks import ROOT

INCLUDE = re.compile(r"^#include .*$", re.MULTILINE)
DEFINITION = re.compile(r"^(?!for |if |while |try |switch )\w[^=;\n]*\) \{$|^(struct|class) ", re.MULTILINE)
PRELUDE = """\
#include <cassert>
#include <cstring>
#include <future>
#include <iostream>
#include <map>
#include <verbsmith/verbsmith.hpp>
namespace vs = verbsmith;
using namespace std::chrono_literals;
"""


def setting(name):
    return re.search(rf"^{name}:\w+=(.*)$", (ROOT / "build/CMakeCache.txt").read_text(), re.MULTILINE)[1]


def build(source, program):
    """Compile and link in two steps, since ccache passes over a command that does both."""
    compiler, library = setting("CMAKE_CXX_COMPILER"), next((ROOT / "build/src").glob("libverbsmith.*"))
    flags = ["-std=c++20", f"-I{ROOT / 'include'}", "-I", setting("RDMA_CORE_INCLUDE_DIR")]
    launcher = ["ccache"] if shutil.which("ccache") else []
    program.with_suffix(".cpp").write_text(source)
    for command in (
        [*launcher, compiler, *flags, "-c", f"{program.name}.cpp", "-o", f"{program.name}.o"],
        [
            compiler,
            f"{program.name}.o",
            library,
            f"-Wl,-rpath,{library.parent}",
            "-pthread",
            "-ldl",
            "-o",
            program,
        ],
    ):
        result = subprocess.run(command, cwd=program.parent, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    return program


def located(block):
    return f'#line {block.line} "{block.page.name}"\n{block.code}'


def is_program(example):
    return any("int main(" in block.code for block in example.blocks)


def program_source(example):
    """A whole program gets no prelude, so that it has to include what it uses."""
    return "".join(map(located, example.blocks))


def fragment_source(example):
    """Definitions stand in the namespace, and statements in its `run_example()`."""
    definitions, statements = [], []
    for block in example.blocks:
        code = INCLUDE.sub("", located(block))
        before, after = block.notes.get("before", ""), block.notes.get("after", "")
        if DEFINITION.search(block.code):
            definitions += [before, code]
            statements += [after]
        else:
            statements += [before, code, after]
    body = "\n".join(statements)
    assert body.strip(), f"{example}: nothing calls these definitions; add <!-- after: CALLS -->"
    return "\n".join([*definitions, "void run_example() {", body, "}"])


def batch_source(examples):
    """One program for all fragments, as the headers take most of the time. Its argument names one."""
    includes = [
        line for example in examples for block in example.blocks for line in INCLUDE.findall(block.code)
    ]
    spaces = [
        f"namespace example{n} {{\n{fragment_source(example)}\n}}" for n, example in enumerate(examples)
    ]
    entries = ", ".join(f'{{"{example}", example{n}::run_example}}' for n, example in enumerate(examples))
    main = f"int main(int, char** argv) {{ std::map<std::string, void (*)()>{{{entries}}}.at(argv[1])(); }}"
    return "\n".join([PRELUDE, *includes, *spaces, main, ""])
