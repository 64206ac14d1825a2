"""Spoils each argument of each call that scenes.py makes to the offloads' classes, under recorder.c.

It prints a line with `!!` for each that is not refused as it should be, and at the end how many were.
"""

import copy
import functools
import inspect

import scenes
from covered import own_classes

from pyverbs.base import PyverbsCM, Resource
from pyverbs.providers.mlx5 import dr_action, mlx5dv_crypto, mlx5dv_flow
from pyverbs.pyverbs_error import PyverbsError, PyverbsRDMAError, PyverbsUserError

refusals = 0
is_trying = False


def expect(errors, what, call, *arguments):
    global refusals
    try:
        call(*arguments)
    except errors:
        refusals += 1
    except Exception as error:
        print("!!", what, "raised", repr(error), flush=True)
    else:
        print("!!", what, "was accepted", flush=True)


def closed_like(value):
    blank = type(value).__new__(type(value))
    blank.close()
    return blank


def spoiled(value, is_used_now):
    """Yields wrong values for an argument, each with the errors that it may get."""
    yield object(), TypeError
    if isinstance(value, int):
        yield "1", TypeError
        yield 1.5, TypeError
        yield 1 << 64, OverflowError
    elif isinstance(value, bytes | scenes.Packet):
        yield "text", TypeError
        yield 8, TypeError
    elif isinstance(value, list):
        yield [None], TypeError
        if value and isinstance(value[0], PyverbsCM) and is_used_now:
            yield [closed_like(item) for item in value], PyverbsUserError
    elif isinstance(value, PyverbsCM) and is_used_now:
        yield closed_like(value), PyverbsUserError


def try_first(kind, name):
    """Has each call of that method try its spoiled forms before the real one."""
    method = getattr(kind, name)
    signature = inspect.signature(method)

    @functools.wraps(method)
    def call(self, *arguments, **keywords):
        global is_trying
        if not is_trying:
            is_trying = True
            given = signature.bind(self, *arguments, **keywords).arguments
            del given["self"]
            for parameter, value in given.items():
                for wrong, errors in spoiled(value, issubclass(kind, Resource)):
                    target = kind.__new__(kind) if name == "__init__" else self
                    attempt = functools.partial(method, target, **given | {parameter: wrong})
                    if (kind, parameter) != (mlx5dv_flow.Mlx5FlowMatchParameters, "values") or given["size"]:
                        expect(errors, f"{kind.__name__}.{name}({parameter}={wrong!r})", attempt)
            if name != "__init__":
                expect(PyverbsUserError, f"{name} when closed", method, closed_like(self), *given.values())
            is_trying = False
        return method(self, *arguments, **keywords)

    setattr(kind, name, call)


def sizes(stage):
    crypto, flow, context = mlx5dv_crypto, mlx5dv_flow, stage.context
    domain = scenes.DrDomain(context, 0)
    value = flow.Mlx5FlowMatchParameters(1, b"")
    matcher = flow.Mlx5FlowMatcher(context, flow.Mlx5FlowMatcherAttr(value))
    branch = dr_action.DrActionDestAttr(0, dr_action.DrActionDrop())
    for errors, *call in [
        (PyverbsUserError, crypto.Mlx5CryptoLoginAttr, bytes(49)),
        (PyverbsUserError, crypto.Mlx5CryptoLogin, context, crypto.Mlx5CryptoExtLoginAttr(bytes(8), 9)),
        (PyverbsRDMAError, crypto.Mlx5CryptoLogin, context, crypto.Mlx5CryptoExtLoginAttr(bytes(4096), 4096)),
        (PyverbsUserError, crypto.Mlx5DEKInitAttr, stage.pd, 0, False, 0, b"", bytes(129)),
        (PyverbsUserError, flow.Mlx5FlowMatchParameters, 4, bytes(5)),
        (OverflowError, flow.Mlx5FlowMatchParameters, 1 << 16, b""),
        (OverflowError, flow.Mlx5FlowMatchParameters, 1, [256]),
        (PyverbsRDMAError, flow.Mlx5FlowMatcher, context, flow.Mlx5FlowMatcherAttr(value, comp_mask=4)),
        (PyverbsUserError, flow.Mlx5FlowActionAttr, 99),
        (PyverbsUserError, flow.Mlx5Flow, matcher, value, [flow.Mlx5FlowActionAttr()], 1),
        (PyverbsUserError, flow.Mlx5Flow, matcher, value, [], 1),
        (PyverbsUserError, getattr, flow.Mlx5FlowActionAttr(), "offset"),
        (PyverbsUserError, dr_action.DrActionModify, domain, 0, [bytes(9)]),
        (PyverbsUserError, dr_action.DrActionDestArray, domain, 3, [branch, branch]),
        (PyverbsUserError, dr_action.DrActionDestAttr, 2, branch.dest),
        (TypeError, dr_action.DrActionDestAttr, 1, branch.dest),
        (
            PyverbsUserError,
            scenes.DrRule,
            scenes.DrMatcher(scenes.DrTable(domain, 0), 0, 0, value),
            value,
            [dr_action.DrAction()],
        ),
        (PyverbsError, domain.dump, "/dev/null/no folder"),
        (PyverbsRDMAError, scenes.mlx5_vfio.Mlx5VfioContext, scenes.mlx5_vfio.Mlx5VfioAttr("mlx5_0")),
        (PyverbsUserError, domain.__init__, context, 0),
        (TypeError, copy.copy, domain),
    ]:
        expect(errors, call, *call)
    shown = str(crypto.Mlx5DEKInitAttr(stage.pd, 0, key=b"secret")) + repr(
        crypto.Mlx5CryptoLoginAttr(b"secret")
    )
    assert "secret" not in shown and b"secret".hex() not in shown


scenes.refused = lambda *_: None
scenes.play([sizes])
for kind in own_classes():
    for name, member in list(vars(kind).items()):
        if inspect.isroutine(member) and (name == "__init__" or not name.startswith("_")):
            try_first(kind, name)
scenes.play([scene for group in scenes.GROUPS.values() for scene in group])
print(refusals, "refusals")
