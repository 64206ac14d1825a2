"""The classes whose work the emulated card cannot do."""

import importlib
import inspect

MODULES = [
    "dr_action",
    "dr_domain",
    "dr_matcher",
    "dr_rule",
    "dr_table",
    "mlx5_vfio",
    "mlx5dv_crypto",
    "mlx5dv_flow",
]


def classes_of(name):
    module = importlib.import_module(f"pyverbs.providers.mlx5.{name}")
    public = [value for key, value in vars(module).items() if not key.startswith("_")]
    return [kind for kind in public if inspect.isclass(kind) and kind.__module__ == module.__name__]


def own_classes():
    return [kind for name in MODULES for kind in classes_of(name)]


def signature_classes():
    return [kind for kind in classes_of("mlx5dv_mkey") if "Sig" in kind.__name__ or "Err" in kind.__name__]
