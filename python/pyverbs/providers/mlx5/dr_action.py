"""What the rules of software steering do with their packets."""

from __future__ import annotations

from collections.abc import Iterable

from pyverbs._arguments import expect, whole
from pyverbs._binding import field, link, native
from pyverbs._codecs import one_of
from pyverbs.base import PyverbsCM, Resource, Struct
from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.providers.mlx5._packed import ACTION_SIZE as ACTION_SIZE
from pyverbs.providers.mlx5._packed import Packed, header_commands, items, packed
from pyverbs.providers.mlx5._packed import be64toh as be64toh
from pyverbs.providers.mlx5.dr_domain import DrDomain
from pyverbs.providers.mlx5.dr_table import DrTable
from pyverbs.providers.mlx5.mlx5dv import Mlx5DevxObj
from pyverbs.pyverbs_error import PyverbsUserError
from pyverbs.qp import QP


class DrAction(Resource):
    """The base of the actions, which rules may share. Closing one closes whatever uses it."""


class DrActionDrop(DrAction):
    """Discards the packets."""

    def __init__(self) -> None:
        self._create_()

    @native(failure="DrActionDrop creation failed")
    def _create_(self) -> None: ...


class DrActionDefMiss(DrAction):
    """Sends the packets where those of the domain go that match nothing."""

    def __init__(self) -> None:
        self._create_()

    @native(failure="DrActionDefMiss creation failed")
    def _create_(self) -> None: ...


class DrActionTag(DrAction):
    """Puts `tag` in the packets' completions."""

    def __init__(self, tag: int) -> None:
        self._create_(tag)

    @native(failure="DrActionTag creation failed")
    def _create_(self, tag: int) -> None: ...


class DrActionFlowCounter(DrAction):
    """Counts the packets in a DevX flow counter, or in the one at `offset` of a bulk."""

    def __init__(self, devx_obj: Mlx5DevxObj, offset: int = 0) -> None:
        self._create_(devx_obj, offset)
        self._depend_on_(devx_obj)

    @native(failure="DrActionFlowCounter creation failed")
    def _create_(self, devx_obj: Mlx5DevxObj, offset: int) -> None: ...


class DrActionQp(DrAction):
    """Delivers the packets to a raw packet QP."""

    def __init__(self, qp: QP) -> None:
        self._create_(qp)
        self._depend_on_(qp)

    @native(failure="DrActionQp creation failed")
    def _create_(self, qp: QP) -> None: ...


class DrActionDestTir(DrAction):
    """Delivers the packets to a DevX TIR."""

    def __init__(self, devx_tir: Mlx5DevxObj) -> None:
        self._create_(devx_tir)
        self._depend_on_(devx_tir)

    @native(failure="Failed to create TIR action")
    def _create_(self, devx_tir: Mlx5DevxObj) -> None: ...


class DrActionDestTable(DrAction):
    """Goes on in another table, which is not the root."""

    def __init__(self, table: DrTable) -> None:
        self._create_(table)
        self._depend_on_(table)

    @native(failure="DrActionDestTable creation failed")
    def _create_(self, table: DrTable) -> None: ...


class DrActionVPort(DrAction):
    """Sends the packets to a virtual port of an FDB domain."""

    def __init__(self, domain: DrDomain, vport: int) -> None:
        self._create_(domain, vport)
        self._depend_on_(domain)

    @native(failure="Failed to create dr VPort action")
    def _create_(self, domain: DrDomain, vport: int) -> None: ...


class DrActionIBPort(DrAction):
    """Sends the packets to the virtual port that the device's port `ib_port` represents."""

    def __init__(self, domain: DrDomain, ib_port: int) -> None:
        self._create_(domain, ib_port)
        self._depend_on_(domain)

    @native(failure="Failed to create dr IB port action")
    def _create_(self, domain: DrDomain, ib_port: int) -> None: ...


class DrActionDestAttr(Struct, PyverbsCM, c_type="mlx5dv_dr_action_dest_attr"):
    """One destination of a DrActionDestArray. MLX5DV_DR_ACTION_DEST_REFORMAT applies `reformat` first."""

    __slots__ = ("_links_",)
    type = field(show=one_of(dv.mlx5dv_dr_action_dest_type))
    dest = link(DrAction, doc="An action that delivers or forwards.")
    reformat = link(DrAction, doc="A DrActionPacketReformat for this copy.")

    def __init__(self, action_type: int, dest: DrAction, reformat: DrAction | None = None) -> None:
        self.type, self.dest, self.reformat = action_type, dest, reformat
        self._branch_()

    def _branch_(self) -> tuple[DrAction | None, DrAction | None]:
        """Return the destination, and the reformat if it counts."""
        is_plain = self.type == dv.MLX5DV_DR_ACTION_DEST
        expect(self.dest, DrAction, "DrActionDestAttr: dest")
        if is_plain:
            return self.dest, None
        if self.type != dv.MLX5DV_DR_ACTION_DEST_REFORMAT:
            raise PyverbsUserError(f"Unsupported action type: {self.type}")
        expect(self.reformat, DrAction, "DrActionDestAttr: reformat")
        return self.dest, self.reformat


class DrActionDestArray(DrAction):
    """Sends a copy of each packet to the first `actions_num` of `dest_actions`, which must be two or more."""

    def __init__(self, domain: DrDomain, actions_num: int, dest_actions: Iterable[DrActionDestAttr]) -> None:
        listed = items(dest_actions, DrActionDestAttr, "DrActionDestArray: dest_actions")
        count = whole(actions_num, "DrActionDestArray: actions_num")
        if not 0 < count <= len(listed):
            raise PyverbsUserError(f"actions_num is {count}, and dest_actions has {len(listed)} items")
        branches = [attr._branch_() for attr in listed[:count]]
        self._create_(domain, branches)
        self._depend_on_(domain, *(action for branch in branches for action in branch))

    @native(failure="DrActionDestArray creation failed")
    def _create_(self, domain: DrDomain, branches: list[tuple[DrAction | None, DrAction | None]]) -> None: ...


class DrActionPopVLan(DrAction):
    """Takes the outer VLAN tag off."""

    def __init__(self) -> None:
        self._create_()

    @native(failure="DrActionPopVLan creation failed")
    def _create_(self) -> None: ...


class DrActionPushVLan(DrAction):
    """Adds a VLAN tag. `vlan_hdr` holds the EtherType and the TCI, in network byte order."""

    def __init__(self, domain: DrDomain, vlan_hdr: int) -> None:
        self._create_(domain, vlan_hdr)
        self._depend_on_(domain)

    @native(failure="DrActionPushVLan creation failed")
    def _create_(self, domain: DrDomain, vlan_hdr: int) -> None: ...


class DrActionModify(DrAction):
    """Sets, adds to or copies fields of the headers. Each of `actions` is one command of 8 bytes."""

    def __init__(self, domain: DrDomain, flags: int = 0, actions: Iterable[Packed] = ()) -> None:
        self._create_(domain, header_commands(actions, "DrActionModify: actions"), flags)
        self._depend_on_(domain)

    @native(failure="Failed to create dr action modify header")
    def _create_(self, domain: DrDomain, commands: bytes, flags: int) -> None: ...


class DrActionPacketReformat(DrAction):
    """Puts the packets into a tunnel, or takes them out. `data` is the header that it adds, if any."""

    def __init__(
        self,
        domain: DrDomain,
        flags: int = 0,
        reformat_type: int = dv.MLX5DV_FLOW_ACTION_PACKET_REFORMAT_TYPE_L2_TUNNEL_TO_L2,
        data: Packed | None = None,
    ) -> None:
        header = b"" if data is None else packed(data, "DrActionPacketReformat: data")
        self._create_(domain, reformat_type, header, flags)
        self._depend_on_(domain)

    @native(failure="Failed to create dr action packet reformat")
    def _create_(self, domain: DrDomain, reformat_type: int, data: bytes, flags: int) -> None: ...


class DrFlowSamplerAttr(Struct, PyverbsCM, c_type="mlx5dv_dr_flow_sampler_attr"):
    """For a DrActionFlowSample. `action` is an 8-byte command that restores a register in the originals."""

    __slots__ = ("_actions_", "_links_")
    sample_ratio = field(doc="One packet in so many is copied.")
    default_next_table = link(DrTable, doc="Where all of the originals go on.")
    _action_ = field("action", show=None)

    def __init__(
        self,
        sample_ratio: int,
        default_next_table: DrTable,
        sample_actions: Iterable[DrAction],
        action: Packed | None = None,
    ) -> None:
        expect(default_next_table, DrTable, "DrFlowSamplerAttr: default_next_table")
        self.sample_ratio, self.default_next_table = sample_ratio, default_next_table
        self._actions_ = items(sample_actions, DrAction, "DrFlowSamplerAttr: sample_actions")
        self._action_ = 0 if action is None else be64toh(packed(action, "DrFlowSamplerAttr: action"))


class DrActionFlowSample(DrAction):
    """Applies further actions to a copy of some of the packets."""

    def __init__(self, attr: DrFlowSamplerAttr) -> None:
        expect(attr, DrFlowSamplerAttr, "DrActionFlowSample: attr")
        table, actions = attr.default_next_table, getattr(attr, "_actions_", ())
        self._create_(attr, table, actions)
        self._depend_on_(table, *actions)

    @native(failure="DrActionFlowSample creation failed")
    def _create_(
        self, attr: DrFlowSamplerAttr, table: DrTable | None, actions: tuple[DrAction, ...]
    ) -> None: ...


class DrFlowMeterAttr(Struct, PyverbsCM, c_type="mlx5dv_dr_flow_meter_attr"):
    """For a DrActionFlowMeter. `flow_meter_parameter` has the rates and the burst sizes."""

    __slots__ = ("_links_", "_parameters_")
    active = field(doc="0 lets every packet through unmeasured.")
    reg_c_index = field(doc="The register that gets the colour.")
    next_table = link(DrTable, doc="Where the packets go on; not the root.")

    def __init__(
        self,
        next_table: DrTable,
        active: int = 1,
        reg_c_index: int = 0,
        flow_meter_parameter: Packed | None = None,
    ) -> None:
        expect(next_table, DrTable, "DrFlowMeterAttr: next_table")
        self.next_table, self.active, self.reg_c_index = next_table, active, reg_c_index
        given = b"" if flow_meter_parameter is None else flow_meter_parameter
        self._parameters_ = packed(given, "DrFlowMeterAttr: flow_meter_parameter")


class DrActionFlowMeter(DrAction):
    """Gives each packet a colour by the flow's rate."""

    def __init__(self, attr: DrFlowMeterAttr) -> None:
        expect(attr, DrFlowMeterAttr, "DrActionFlowMeter: attr")
        self._create_(attr, attr.next_table, getattr(attr, "_parameters_", b""))
        self._depend_on_(attr.next_table)

    def modify(self, attr: DrFlowMeterAttr, modify_field_select: int) -> None:
        """Take from `attr` the parameters that the mask selects. The mask is in network byte order."""
        expect(attr, DrFlowMeterAttr, "DrActionFlowMeter.modify(): attr")
        self._modify_(attr, attr.next_table, getattr(attr, "_parameters_", b""), modify_field_select)

    @native(failure="DrActionFlowMeter creation failed")
    def _create_(self, attr: DrFlowMeterAttr, table: DrTable | None, parameters: bytes) -> None: ...

    @native(failure="Modify DrActionFlowMeter failed")
    def _modify_(
        self, attr: DrFlowMeterAttr, table: DrTable | None, parameters: bytes, modify_field_select: int
    ) -> None: ...
