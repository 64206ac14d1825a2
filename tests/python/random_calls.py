"""Calls the package at random, with arguments that are right, wrong and closed."""

import ast
import contextlib
import gc
import inspect
import random

from cm_peers import endpoint, join, listening, passive_address, queues
from declared import classes, modules
from rdma import FULL_ACCESS, Side, connection_attr, ipv4_gid, own_route

import pyverbs.enums as e
from pyverbs.base import Resource
from pyverbs.cmid import CMID, AddrInfo, CMEventChannel, ConnParam
from pyverbs.mr import MR, MW, MWBindInfo
from pyverbs.pyverbs_error import PyverbsError
from pyverbs.wr import TSO

# These take over a descriptor, or a raw address whose use nothing can check.
RAW_PARAMETERS = {"address", "cmd_fd", "grh", "hdr", "MR.rereg.addr", "QPEx.wr_set_inline_data.addr"}
# An AddrInfo would look junk up as a host's name.
LEFT_OUT = {"AddrInfo", "DataBuffer", "ParentDomainContext"}
NUMBERS = [0, 0, 0, 1, 1, 1, 2, 3, 4, 7, 8, 9, 10, 16, 64, 255, 4096, 2**31, 2**32 - 1, 2**64 - 1, -1]
JUNK = [None, 1.5, "text", b"12345678", [], [None], object(), "::1"]
REFUSALS = (
    PyverbsError,
    TypeError,
    ValueError,
    OverflowError,
    AttributeError,
    MemoryError,
    NotImplementedError,
)


def parameters_of(function, signatures):
    """A native method is named after the class of its object, which may only have inherited it."""
    owners = type(getattr(function, "__self__", None)).__mro__
    names = [function.__qualname__, *(f"{owner.__name__}.{function.__name__}" for owner in owners)]
    return next((signatures[name] for name in names if name in signatures), [])


class Caller:
    """Calls the objects, and those that it makes from them."""

    def __init__(self, objects, seed):
        self.objects = objects
        self.random = random.Random(seed)
        self.kinds = [kind for kind in classes() if kind.__name__ not in LEFT_OUT and kind.__name__[0] != "_"]
        self.accepted = 0

    def value(self, annotation):
        choice = self.random.choice
        if self.random.random() < 0.05:
            return choice(JUNK + self.objects)
        fitting = [
            item for item in self.objects if any(kind.__name__ in annotation for kind in type(item).__mro__)
        ]
        if not fitting:
            return choice(NUMBERS)
        return self.random.choices(fitting, k=choice([1, 1, 2, 9])) if "[" in annotation else choice(fitting)

    def call(self, function, signatures):
        arguments = {}
        for name, annotation, is_required in parameters_of(function, signatures):
            if name == "timeout":
                arguments[name] = 0
            elif {name, f"{function.__qualname__}.{name}"} & RAW_PARAMETERS:
                arguments |= {name: bytearray(64)} if name != "cmd_fd" else {}
            elif is_required or self.random.random() < 0.5:
                arguments[name] = self.value(annotation)
        result = function(**arguments)
        is_slow_to_fill = isinstance(result, MR) and result.length > 1 << 20
        if type(result) in self.kinds and not is_slow_to_fill:
            self.objects.append(result)

    def step(self, signatures):
        target, roll = self.random.choice(self.objects), self.random.random()
        name = self.random.choice([name for name in dir(target) if not name.startswith("_")])
        with contextlib.suppress(*REFUSALS):
            if roll < 0.25:
                self.call(self.random.choice(self.kinds), signatures)
            elif roll < 0.26 and len(self.objects) > 10:
                self.objects = [item for item in self.objects if item is not target]
                gc.collect(0)
            elif not inspect.isroutine(getattr(target, name)):
                str(target)
                setattr(target, name, self.value(type(getattr(target, name)).__name__))
            elif name != "close" or roll < 0.35:
                self.call(getattr(target, name), signatures)
            self.accepted += 1


class Player(Caller):
    """Begins with two connected sides on the device."""

    def __init__(self, device_name, seed):
        super().__init__([], seed)
        qp_type = self.random.choice([e.IBV_QPT_RC, e.IBV_QPT_UD])
        access = FULL_ACCESS | e.IBV_ACCESS_MW_BIND
        sides = [
            Side(device_name, qp_type, access=access),
            Side(device_name, qp_type, extended_cq=True, operations=e.IBV_QP_EX_WITH_SEND),
        ]
        self.objects = [TSO(b"header", 6, 100)]
        for side, peer in sides, sides[::-1]:
            side.connect(peer)
            side.post_recv()
            self.objects += [value for value in vars(side).values() if isinstance(value, Resource)]
            self.objects += [side.sge(8), side.request(), own_route(side.ctx), connection_attr(side.ctx, 2)]
            self.objects += [MW(side.pd, 2), MWBindInfo(side.mr, side.mr.buf, 8, e.IBV_ACCESS_REMOTE_READ)]
        if seed % 2:
            self.add_connections(ipv4_gid(sides[0].ctx)[1])

    def add_connections(self, host):
        listener, channel = listening(host), CMEventChannel()
        client = endpoint(*listener.local_address)
        self.objects += [listener, client, join(client, listener), client.reg_msgs(64), client.pd]
        self.objects += [endpoint(*listener.local_address), channel, CMID(channel), CMID(channel)]
        self.objects += [AddrInfo(dst=host, dst_service=listener.local_address[1]), passive_address(host)]
        self.objects += [queues(), ConnParam()]


def declared_parameters():
    """Return the parameters by qualified name, from the source: native methods lack annotations."""
    table = {}
    definitions = (node for module in modules() for node in ast.parse(inspect.getsource(module)).body)
    for kind in (node for node in definitions if isinstance(node, ast.ClassDef)):
        for node in kind.body:
            if isinstance(node, ast.FunctionDef):
                named = [item for item in node.args.args if item.arg not in ("self", "cls")]
                required = len(named) - len(node.args.defaults)
                table[f"{kind.name}.{node.name}".removesuffix(".__init__")] = [
                    (item.arg, ast.unparse(item.annotation or item), index < required)
                    for index, item in enumerate(named + node.args.kwonlyargs)
                ]
    table["QPEx"] = table["QP"]
    return table


def play(device_name, seeds, steps=400):
    """Return how many of the steps were not refused."""
    signatures, accepted = declared_parameters(), 0
    for seed in seeds:
        player = Player(device_name, seed)
        for _ in range(steps):
            player.step(signatures)
        accepted += player.accepted
    return accepted
