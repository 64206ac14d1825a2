"""The types and docstrings that tools read from the source are those of the built package."""

import ast
import inspect
import pathlib
import re
import subprocess
import sys

import pytest
from declared import modules

import pyverbs
import verbsmith

each_module = pytest.mark.parametrize("module", [*modules(), verbsmith], ids=lambda module: module.__name__)


def definitions(node, owner):
    """Yield each class and function of the source, with the object that it became."""
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef):
            yield child, getattr(owner, child.name)
            if isinstance(child, ast.ClassDef):
                yield from definitions(child, getattr(owner, child.name))


@each_module
def test_declarations_match_the_built_module(module):
    assert module.__doc__
    is_public = "._" not in module.__name__
    for node, built in definitions(ast.parse(inspect.getsource(module)), module):
        if is_public and not node.name.startswith("_"):
            assert inspect.getdoc(built), f"{node.name} has no docstring"
        if any(ast.unparse(decorator).startswith("native") for decorator in node.decorator_list):
            assert inspect.isbuiltin(built) or inspect.ismethoddescriptor(built)
            names = [argument.arg for argument in node.args.args + node.args.kwonlyargs]
            assert list(inspect.signature(built).parameters) == names


def test_stub_of_the_extension_lists_what_it_has():
    stub = pathlib.Path(pyverbs.__file__).with_name("_native.pyi").read_text()
    declared = set(re.findall(r"^(?:class )?(\w+)[:(]", stub, re.MULTILINE))
    assert declared == {name for name in vars(pyverbs._native) if not name.startswith("__")}


def test_type_checker_sees_the_public_names(tmp_path):
    if verbsmith.driver_name() != "soft":
        pytest.skip("it does not depend on the driver, and is slow in a VM")
    program = tmp_path / "program.py"
    program.write_text(
        "import pyverbs.enums as e\n"
        "from pyverbs.device import Context, PortAttr, translate_mtu\n"
        "from pyverbs.qp import QPAttr\n"
        "port: PortAttr = Context(name='soft0').query_port(1)\n"
        "words: str = translate_mtu(port.active_mtu)\n"
        "QPAttr(qp_state=e.IBV_QPS_RTS).qkey = words\n"
    )
    result = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", program.name], cwd=tmp_path, capture_output=True, text=True
    )
    assert re.findall(r"program.py:(\d+): error: .*\[(.*)\]", result.stdout) == [("6", "assignment")]


def test_private_members_leave_plain_names_to_subclasses():
    for module in [*modules(), verbsmith]:
        for node, built in definitions(ast.parse(inspect.getsource(module)), module):
            if inspect.isclass(built) and issubclass(built, pyverbs.base.PyverbsObject):
                names = {*vars(built), *re.findall(r"self\.(\w+)", ast.unparse(node))}
                assert not [name for name in names if name.startswith("_") and not name.endswith("_")]
