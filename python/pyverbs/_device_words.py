"""Words for what devices and ports report. `pyverbs.device` offers them."""

from __future__ import annotations

from collections.abc import Mapping

from pyverbs import libibverbs_enums as e
from pyverbs.utils import be64toh, mtu_to_str

_GID_TYPES = dict(enumerate(["IB", "RoCEv1", "RoCEv2"]))
_TRANSPORTS = dict(enumerate(["IB", "IWARP", "USNIC", "USNIC UDP"]))
_NODE_TYPES = dict(enumerate(["CA", "Switch", "Router", "RNIC", "USNIC", "USNIC UDP"], start=1))
_PORT_STATES = dict(enumerate(["NOP", "Down", "Init", "Armed", "Active", "Defer"]))
_LINK_LAYERS = dict(enumerate(["Unspecified", "InfiniBand", "Ethernet"]))
_PHYSICAL_STATES = dict(
    enumerate(
        [
            "Sleep",
            "Polling",
            "Disabled",
            "Port configuration training",
            "Link up",
            "Link error recovery",
            "Phy test",
        ],
        start=1,
    )
)
_LANES = {1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
_GIGABITS = {0: 0, 1: 2.5, 2: 5, 4: 10, 8: 10, 16: 14, 32: 25, 64: 50, 128: 100, 256: 200}


def translate_gid_type(gid_type: int) -> str:
    """Name an `ibv_gid_type`."""
    return _GID_TYPES.get(gid_type, f"Unknown gid_type ({gid_type})")


def guid_format(num: int) -> str:
    """Return a GUID, given in network byte order, as four groups of digits."""
    return be64toh(num).to_bytes(8, "big").hex(":", 2)


def guid_to_hex(node_guid: int) -> str:
    """Return the hexadecimal digits of a GUID."""
    return f"{node_guid:x}"


def translate_transport_type(transport_type: int) -> str:
    """Name an `ibv_transport_type`."""
    return _TRANSPORTS.get(transport_type, "Unknown")


def translate_node_type(node_type: int) -> str:
    """Name an `ibv_node_type`."""
    return _NODE_TYPES.get(node_type, "Unknown")


def port_state_to_str(port_state: int) -> str:
    """Name an `ibv_port_state`."""
    return f"{_PORT_STATES.get(port_state, 'Invalid state')} ({port_state})"


def translate_mtu(mtu: int) -> str:
    """Name an `ibv_mtu`."""
    return f"{mtu_to_str(mtu) or 'Invalid MTU'} ({mtu})"


def translate_link_layer(ll: int) -> str:
    """Name a link layer."""
    return _LINK_LAYERS.get(ll, f"Invalid link layer ({ll})")


def str_from_flags(flags: int, dictionary: Mapping[int, str]) -> str:
    """List the names of the bits that are set, one to a line."""
    return "\n  " + "".join(f"{name}\n  " for bit, name in dictionary.items() if flags & bit)


def translate_port_cap_flags(flags: int) -> str:
    """Name the bits of `ibv_port_cap_flags`."""
    return str_from_flags(flags, {bit: bit.name for bit in e.ibv_port_cap_flags})


def translate_port_cap_flags2(flags: int) -> str:
    """Name the bits of `ibv_port_cap_flags2`."""
    return str_from_flags(flags, {bit: bit.name for bit in e.ibv_port_cap_flags2})


def translate_device_caps(flags: int) -> str:
    """Name the bits of `ibv_device_cap_flags`."""
    return str_from_flags(flags, {bit: bit.name for bit in e.ibv_device_cap_flags})


def phys_state_to_str(phys: int) -> str:
    """Name a port's physical state."""
    return f"{_PHYSICAL_STATES[phys]} ({phys})" if phys in _PHYSICAL_STATES else "Invalid physical state"


def width_to_str(width: int) -> str:
    """Name a link's width."""
    return f"{_LANES[width]}X ({width})" if width in _LANES else "Invalid width"


def speed_to_str(active_speed: int, active_speed_ex: int = 0) -> str:
    """Name the speed of one lane."""
    speed = active_speed_ex or active_speed
    return f"{_GIGABITS[speed]:.1f} Gbps ({speed})" if speed in _GIGABITS else "Invalid speed"


def translate_event_type(event_type: int) -> str:
    """Name an `ibv_event_type`."""
    names = (member.name for member in e.ibv_event_type if member == event_type)
    return next(names, f"Unknown event_type ({event_type})")
