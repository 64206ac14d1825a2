"""The packages' modules import downwards only. An import within a function counts; one for mypy does not."""

import ast
import graphlib
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

import pytest

SOURCES = Path(__file__).resolve().parents[2] / "python"


def run_time_imports(node: ast.AST) -> Iterator[ast.Import | ast.ImportFrom]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    for_mypy = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if for_mypy else ast.iter_child_nodes(node):
        yield from run_time_imports(child)


def import_order(root: Path) -> list[str]:
    """Each module comes after those that it imports. Raises CycleError, which lists the cycle."""
    files = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in root.glob("*/**/*.py")
    }
    graph: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for module, path in files.items():
        package = ".".join(path.parent.relative_to(root).parts)
        for statement in run_time_imports(ast.parse(path.read_text())):
            if isinstance(statement, ast.Import):
                graph.add(module, *(alias.name for alias in statement.names))
                continue
            origin = resolve_name("." * statement.level + (statement.module or ""), package)
            names = [f"{origin}.{alias.name}" for alias in statement.names]
            graph.add(module, *(name if name in files else origin for name in names))
    return list(graph.static_order())


def test_no_cycle() -> None:
    order = import_order(SOURCES)
    assert order.index("pyverbs.pd") < order.index("pyverbs.cmid")


@pytest.mark.parametrize(
    "upward",
    ["import p.high", "from p import high", "from . import high", "def f():\n    from p.high import name"],
)
def test_cycle_is_found(tmp_path: Path, upward: str) -> None:
    (tmp_path / "p").mkdir()
    (tmp_path / "p/high.py").write_text("from p.low import name")
    (tmp_path / "p/low.py").write_text(upward)
    with pytest.raises(graphlib.CycleError):
        import_order(tmp_path)
