"""Flow rules in the format of mlx5's firmware, which the kernel installs."""

from __future__ import annotations

import errno
from collections.abc import Iterable

from pyverbs import libibverbs_enums as e
from pyverbs._arguments import expect, whole
from pyverbs._binding import field, link, native
from pyverbs._codecs import bits_of, one_of
from pyverbs.base import PyverbsCM, Resource, Struct
from pyverbs.device import Context
from pyverbs.flow import Flow, FlowAction
from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.providers.mlx5._packed import ACTION_SIZE as ACTION_SIZE
from pyverbs.providers.mlx5._packed import Packed, fitted, header_commands, items, packed
from pyverbs.providers.mlx5._packed import be64toh as be64toh
from pyverbs.providers.mlx5.mlx5dv import Mlx5DevxObj
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError
from pyverbs.qp import QP

_WITH_QP = (dv.MLX5DV_FLOW_ACTION_DEST_IBV_QP,)
_WITH_ACTION = (dv.MLX5DV_FLOW_ACTION_IBV_FLOW_ACTION,)
_WITH_OFFSET = (dv.MLX5DV_FLOW_ACTION_COUNTERS_DEVX_WITH_OFFSET,)
_WITH_DEVX = (dv.MLX5DV_FLOW_ACTION_DEST_DEVX, dv.MLX5DV_FLOW_ACTION_COUNTERS_DEVX, *_WITH_OFFSET)


class Mlx5FlowMatchParameters(Struct, PyverbsCM, c_type="mlx5dv_flow_match_parameters"):
    """A mask or a value of `size` bytes: `values`, filled up with zeros."""

    __slots__ = ("_bytes_",)
    _size_ = field("match_sz", show=None)

    def __init__(self, size: int, values: Packed) -> None:
        size = whole(size, "Mlx5FlowMatchParameters: size", 16)
        self._bytes_ = fitted(values, size, "Mlx5FlowMatchParameters: values") if size else b""
        self._size_ = size

    @staticmethod
    def _of_(parameters: Mlx5FlowMatchParameters | None, subject: str) -> bytes:
        """Return the bytes of an argument that must be an open one."""
        if not isinstance(parameters, Mlx5FlowMatchParameters):
            raise TypeError(f"{subject} must be Mlx5FlowMatchParameters, not {type(parameters).__name__}")
        return parameters._bytes_ if parameters._size_ else b""


class Mlx5FlowMatcherAttr(Struct, c_type="mlx5dv_flow_matcher_attr"):
    """What a matcher compares, and where it goes. `comp_mask` says whether `ft_type` and `ib_port` count."""

    __slots__ = ("_ib_port_", "_links_")
    type = field(show=one_of(e.ibv_flow_attr_type))
    flags = field(show=bits_of(e.ibv_flow_flags))
    priority = field(doc="The lowest number wins.")
    match_criteria_enable = field(doc="A bit for each part of the mask that counts; 1 is the outer headers.")
    comp_mask = field(show=bits_of(dv.mlx5dv_flow_matcher_attr_mask))
    ft_type = field(doc="An MLX5DV_FLOW_TABLE_TYPE constant.")
    match_mask = link(Mlx5FlowMatchParameters, doc="The bits of the headers that its flows compare.")

    def __init__(
        self,
        match_mask: Mlx5FlowMatchParameters,
        attr_type: int = e.IBV_FLOW_ATTR_NORMAL,
        flags: int = 0,
        priority: int = 0,
        match_criteria_enable: int = 0,
        comp_mask: int = 0,
        ft_type: int = 0,
        ib_port: int = 0,
    ) -> None:
        expect(match_mask, Mlx5FlowMatchParameters, "Mlx5FlowMatcherAttr: match_mask")
        self.match_mask, self.match_criteria_enable = match_mask, match_criteria_enable
        self.type, self.flags, self.priority = attr_type, flags, priority
        self.comp_mask, self.ft_type = comp_mask, ft_type
        self._ib_port_ = whole(ib_port, "Mlx5FlowMatcherAttr: ib_port", 32)


class Mlx5FlowMatcher(Resource):
    """A mask that flows share, each with a value of its own. Closing it closes them."""

    def __init__(self, context: Context, attr: Mlx5FlowMatcherAttr) -> None:
        expect(attr, Mlx5FlowMatcherAttr, "Mlx5FlowMatcher: attr")
        mask = Mlx5FlowMatchParameters._of_(attr.match_mask, "Mlx5FlowMatcherAttr.match_mask")
        has_table, has_port = dv.MLX5DV_FLOW_MATCHER_MASK_FT_TYPE, dv.MLX5DV_FLOW_MATCHER_MASK_IB_PORT
        if unknown := attr.comp_mask & ~(has_table | has_port):
            raise PyverbsRDMAError(
                f"Flow matcher creation failed: comp_mask has the unknown bits {unknown:#x}", errno.EOPNOTSUPP
            )
        table_type = attr.ft_type if attr.comp_mask & has_table else None
        self._create_(context, attr, mask, table_type, attr._ib_port_ if attr.comp_mask & has_port else None)
        self._depend_on_(context)

    @native(failure="Flow matcher creation failed")
    def _create_(
        self,
        context: Context,
        attr: Mlx5FlowMatcherAttr,
        mask: bytes,
        ft_type: int | None,
        ib_port: int | None,
    ) -> None: ...


class Mlx5PacketReformatFlowAction(Resource, FlowAction):
    """Puts packets into a tunnel, or takes them out. `data` is the header that it adds, if any."""

    def __init__(
        self,
        context: Context,
        data: Packed | None = None,
        reformat_type: int = dv.MLX5DV_FLOW_ACTION_PACKET_REFORMAT_TYPE_L2_TUNNEL_TO_L2,
        ft_type: int = dv.MLX5DV_FLOW_TABLE_TYPE_NIC_RX,
    ) -> None:
        header = b"" if data is None else packed(data, "Mlx5PacketReformatFlowAction: data")
        self._create_(context, reformat_type, header, ft_type)
        self._depend_on_(context)

    @native(failure="Failed to create flow action packet reformat")
    def _create_(self, context: Context, reformat_type: int, data: bytes, ft_type: int) -> None: ...


class Mlx5ModifyFlowAction(Resource, FlowAction):
    """Sets, adds to or copies fields of the headers. Each of `actions` is one command of 8 bytes."""

    def __init__(
        self, ctx: Context, ft_type: int = dv.MLX5DV_FLOW_TABLE_TYPE_NIC_RX, actions: Iterable[Packed] = ()
    ) -> None:
        self._create_(ctx, header_commands(actions, "Mlx5ModifyFlowAction: actions"), ft_type)
        self._depend_on_(ctx)

    @native(failure="Failed to create flow action modify")
    def _create_(self, ctx: Context, commands: bytes, ft_type: int) -> None: ...


class Mlx5FlowActionAttr(Struct, c_type="mlx5dv_flow_action_attr"):
    """One thing that a flow does with its packets. Its `type` says which of the other attributes it has."""

    __slots__ = ("_links_", "_offset_")
    _type_ = field("type", show=None)
    _qp_ = link(QP, doc="")
    _action_ = link(FlowAction, doc="")
    _devx_obj_ = link(Mlx5DevxObj, doc="")

    def __init__(
        self,
        action_type: int | None = None,
        qp: QP | None = None,
        flow_action: FlowAction | None = None,
        obj: Mlx5DevxObj | None = None,
        offset: int = 0,
    ) -> None:
        self.type = dv.MLX5DV_FLOW_ACTION_DEST_IBV_QP if action_type is None else action_type
        expect(qp, QP, "Mlx5FlowActionAttr: qp", or_none=True)
        expect(flow_action, FlowAction, "Mlx5FlowActionAttr: flow_action", or_none=True)
        expect(obj, Mlx5DevxObj, "Mlx5FlowActionAttr: obj", or_none=True)
        self._qp_, self._action_, self._devx_obj_ = qp, flow_action, obj
        self._offset_ = whole(offset, "Mlx5FlowActionAttr: offset", 32)

    @property
    def type(self) -> int:
        """The `mlx5dv_flow_action_type`: one that takes a QP, a flow action or a DevX object."""
        return self._type_

    @type.setter
    def type(self, action_type: int) -> None:
        if whole(action_type, "Mlx5FlowActionAttr.type", 32) not in (*_WITH_QP, *_WITH_ACTION, *_WITH_DEVX):
            raise PyverbsUserError(f"Unsupported action type: {action_type}")
        self._type_ = action_type

    @property
    def qp(self) -> QP | None:
        """The QP that gets the packets."""
        self._require_(_WITH_QP, "qp")
        return self._qp_

    @qp.setter
    def qp(self, qp: QP) -> None:
        self._require_(_WITH_QP, "qp")
        expect(qp, QP, "Mlx5FlowActionAttr.qp")
        self._qp_ = qp

    @property
    def action(self) -> FlowAction | None:
        """The change to make to them."""
        self._require_(_WITH_ACTION, "action")
        return self._action_

    @action.setter
    def action(self, action: FlowAction) -> None:
        self._require_(_WITH_ACTION, "action")
        expect(action, FlowAction, "Mlx5FlowActionAttr.action")
        self._action_ = action

    @property
    def devx_obj(self) -> Mlx5DevxObj | None:
        """The table or TIR that gets them, or the counter that counts them."""
        self._require_(_WITH_DEVX, "devx_obj")
        return self._devx_obj_

    @devx_obj.setter
    def devx_obj(self, devx_obj: Mlx5DevxObj) -> None:
        self._require_(_WITH_DEVX, "devx_obj")
        expect(devx_obj, Mlx5DevxObj, "Mlx5FlowActionAttr.devx_obj")
        self._devx_obj_ = devx_obj

    @property
    def offset(self) -> int:
        """Which counter of a bulk counts them."""
        self._require_(_WITH_OFFSET, "offset")
        return getattr(self, "_offset_", 0)

    @offset.setter
    def offset(self, offset: int) -> None:
        self._require_(_WITH_OFFSET, "offset")
        self._offset_ = whole(offset, "Mlx5FlowActionAttr.offset", 32)

    def _require_(self, types: tuple[int, ...], name: str) -> None:
        if self._type_ not in types:
            raise PyverbsUserError(f"An action of type {self._type_} has no {name}")

    def _entry_(self) -> tuple[int, Resource, int | None]:
        """Return the type, the object and the offset."""
        name = "qp" if self._type_ in _WITH_QP else "action" if self._type_ in _WITH_ACTION else "devx_obj"
        target = getattr(self, name)
        if not isinstance(target, Resource):
            raise PyverbsUserError(f"An action of type {self._type_} needs its {name}")
        return self._type_, target, self.offset if self._type_ in _WITH_OFFSET else None


class Mlx5Flow(Flow):
    """A rule for the packets that equal `match_value` under a matcher's mask, until it is closed."""

    def __init__(
        self,
        matcher: Mlx5FlowMatcher,
        match_value: Mlx5FlowMatchParameters,
        action_attrs: Iterable[Mlx5FlowActionAttr] | None = None,
        num_actions: int = 0,
    ) -> None:
        """Put it in force. `num_actions` must be the number of `action_attrs`."""
        actions = items(() if action_attrs is None else action_attrs, Mlx5FlowActionAttr, "action_attrs")
        if whole(num_actions, "Mlx5Flow: num_actions") != len(actions):
            raise PyverbsUserError(f"num_actions is {num_actions}, but action_attrs has {len(actions)} items")
        entries = [action._entry_() for action in actions]
        self._create_matched_(matcher, Mlx5FlowMatchParameters._of_(match_value, "match_value"), entries)
        self._depend_on_(matcher, *(target for _, target, _ in entries))

    @native(failure="Flow creation failed")
    def _create_matched_(
        self, matcher: Mlx5FlowMatcher, value: bytes, actions: list[tuple[int, Resource, int | None]]
    ) -> None: ...
