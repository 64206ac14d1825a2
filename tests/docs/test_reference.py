"""The reference and the list of settings leave nothing out."""

import importlib
import inspect
import os
import pkgutil
import re
import subprocess
import sys

import pytest
from blocks import ROOT

import pyverbs
import verbsmith

pytestmark = pytest.mark.skipif(
    os.environ.get("VERBSMITH_DRIVER") == "system", reason="no device is involved"
)


def page(name):
    return (ROOT / "docs" / name).read_text()


def found(pattern, *paths):
    files = [file for path in paths for file in ROOT.glob(path) if file.is_file()]
    names = {name for file in files for name in re.findall(pattern, file.read_text(errors="replace"))}
    assert names
    return names


@pytest.mark.parametrize("name", ["reference-cpp", "reference-python"])
def test_reference_is_up_to_date(name):
    written = subprocess.check_output([sys.executable, ROOT / "scripts" / name], text=True)
    is_current = written == page(f"{name}.md")
    assert is_current, f"run: .venv/bin/python scripts/{name} > docs/{name}.md"


def test_cpp_reference_has_every_class():
    pattern = r"(?m)^class (?:\[\[\w+\]\] )?(\w+) [:{]"
    in_detail_namespace = found(pattern, "include/verbsmith/asio/*.hpp", "include/verbsmith/shortcut.hpp")
    in_detail_namespace.add("PoolState")  # its header has public classes too
    classes = found(pattern, "include/verbsmith/**/*.hpp") - in_detail_namespace
    assert classes - set(re.findall(r"^### (\w+)", page("reference-cpp.md"), re.MULTILINE)) == set()


def public_modules():
    for package in pyverbs, verbsmith:
        names = [module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
        for name in package.__name__, *names:
            if "._" not in name and not name.endswith("enums"):
                yield importlib.import_module(name)


@pytest.mark.parametrize("module", list(public_modules()), ids=lambda module: module.__name__)
def test_python_reference_has_every_name_of_the_built_module(module):
    section = page("reference-python.md").partition(f"\n## {module.__name__}\n")[2].partition("\n## ")[0]
    for name, value in vars(module).items():
        home = getattr(value, "__module__", None)
        if home != module.__name__ and f"\n## {home}\n" in page("reference-python.md"):
            continue  # it is passed on from another public module, and listed there
        is_own = home == module.__name__ and callable(value)
        if not name.startswith("_") and (is_own or name in getattr(module, "__all__", ())):
            assert re.search(rf"(### |[` ]){name}\b", section), name
            entry = section.partition(f"### {name}\n")[2].partition("\n### ")[0]
            for member in vars(value) if inspect.isclass(value) else ():
                if any(member in vars(base) for base in value.__mro__[1:]):
                    continue  # it is listed with that base
                assert member.startswith("_") or re.search(rf"[` .]{member}[`(]", entry), f"{name}.{member}"


def test_every_setting_is_listed():
    variables = found(r'(?:getenv|setting)\("(\w+)"', "src/**/*.cpp")
    options = found(r"option\((\w+)", "CMakeLists.txt", "cmake/*")
    of_scripts = found(r"\$\{([A-Z_]{4,}):-", "scripts/*")
    assert (variables | options | of_scripts) - set(re.findall(r"`(\w+)`", page("settings.md"))) == set()
