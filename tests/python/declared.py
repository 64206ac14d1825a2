"""Everything that the package declares."""

import importlib
import inspect
import pathlib

import pyverbs
from pyverbs.base import PyverbsObject


def modules():
    root = pathlib.Path(pyverbs.__file__).parent
    parts = (path.relative_to(root).with_suffix("").parts for path in sorted(root.rglob("*.py")))
    return [
        importlib.import_module(".".join(["pyverbs", *names]).removesuffix(".__init__")) for names in parts
    ]


def classes():
    return [
        value
        for module in modules()
        for value in vars(module).values()
        if inspect.isclass(value) and issubclass(value, PyverbsObject) and value.__module__ == module.__name__
    ]
