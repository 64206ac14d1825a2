"""Rules that steer Ethernet frames to a raw packet QP."""

from __future__ import annotations

from pyverbs import libibverbs_enums as e
from pyverbs._arguments import expect
from pyverbs._binding import field, native
from pyverbs._codecs import bits_of, one_of
from pyverbs.base import PyverbsObject, Resource, Struct
from pyverbs.qp import QP
from pyverbs.spec import Spec


class FlowAttr(Struct, c_type="ibv_flow_attr"):
    """A rule. A frame must match all of its `specs`; among rules, the lowest `priority` wins."""

    __slots__ = ("specs",)
    type = field(show=one_of(e.ibv_flow_attr_type))
    priority = field()
    num_of_specs = field(doc="Set from `specs` when a flow is created.")
    port = field()
    flags = field(show=bits_of(e.ibv_flow_flags))
    _size_ = field("size", show=None)

    def __init__(
        self,
        num_of_specs: int = 0,
        flow_type: int = e.IBV_FLOW_ATTR_NORMAL,
        priority: int = 0,
        port: int = 1,
        flags: int = 0,
    ) -> None:
        self.num_of_specs, self.type, self.priority = num_of_specs, flow_type, priority
        self.port, self.flags = port, flags
        self.specs: list[Spec] = []

    def _with_specs_(self) -> bytes:
        """Return the rule as C wants it: the specifications follow it in memory."""
        for spec in self.specs:
            expect(spec, Spec, "An item of FlowAttr.specs")
        specs = b"".join(spec._raw_() for spec in self.specs)
        self.num_of_specs, self._size_ = len(self.specs), len(self._raw_()) + len(specs)
        return self._raw_() + specs


class Flow(Resource):
    """A rule in force, until it is closed."""

    def __init__(self, qp: QP, flow_attr: FlowAttr) -> None:
        expect(flow_attr, FlowAttr, "Flow: flow_attr")
        self._create_(qp, flow_attr._with_specs_())
        self._depend_on_(qp)

    @native(failure="Flow creation failed")
    def _create_(self, qp: QP, rule: bytes) -> None: ...


class FlowAction(PyverbsObject):
    """The base of the actions that providers define. As in pyverbs, it does nothing itself."""
