"""Lists the C members that the Python classes name, for the compiler to fill in offsets and types.

layouts.py OUTPUT SOURCE...
"""

import ast
import pathlib
import sys
from collections.abc import Iterator

DECLARATORS = ("field", "converted")


def members(definition: ast.ClassDef) -> Iterator[str]:
    """Yield the C member behind each `name = field(...)` of a class."""
    for statement in definition.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name(call), arguments)) if call in DECLARATORS:
                paths = [node.value for node in arguments if isinstance(node, ast.Constant)]
                yield str(paths[0]) if paths else name


def main(output: str, *sources: str) -> None:
    """Write the list, leaving an unchanged file alone so that nothing is compiled again."""
    layouts: dict[str, set[str]] = {}
    for source in sources:
        for node in ast.walk(ast.parse(pathlib.Path(source).read_text(encoding="utf-8"))):
            if isinstance(node, ast.ClassDef):
                for keyword in node.keywords:
                    if keyword.arg == "c_type":
                        layouts.setdefault(ast.literal_eval(keyword.value), set()).update(members(node))
    text = ""
    for c_type, paths in sorted(layouts.items()):
        text += f"VERBSMITH_LAYOUT({c_type})\n"
        text += "".join(f"VERBSMITH_MEMBER({c_type}, {path})\n" for path in sorted(paths))
    target = pathlib.Path(output)
    if not target.exists() or target.read_text() != text:
        target.write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
