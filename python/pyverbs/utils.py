"""Words for common values."""

from __future__ import annotations

from pyverbs import libibverbs_enums as e
from pyverbs._codecs import BigEndian, GidText

_QP_TYPES: dict[int, str] = {
    e.IBV_QPT_RC: "RC",
    e.IBV_QPT_UC: "UC",
    e.IBV_QPT_UD: "UD",
    e.IBV_QPT_RAW_PACKET: "Raw Packet",
    e.IBV_QPT_XRC_SEND: "XRCD_SEND",
    e.IBV_QPT_XRC_RECV: "XRCD_RECV",
    e.IBV_QPT_DRIVER: "Driver QP",
}
_QP_STATES = dict(enumerate(["Reset", "Init", "RTR", "RTS", "SQD", "SQE", "Error", "Unknown"]))
_MIGRATION_STATES = dict(enumerate(["Migrated", "Re-arm", "Armed"]))
_ACCESS_BITS = [
    "Local write",
    "Remote write",
    "Remote read",
    "Remote atomic",
    "MW bind",
    "Zero based",
    "On demand",
]


def be64toh(num: int) -> int:
    """Convert 64 bits from network to host byte order."""
    return BigEndian(8).encode(num)


def gid_str(subnet_prefix: int, interface_id: int) -> str:
    """Return the text of a GID from its halves, which are in network byte order."""
    return GidText().decode((be64toh(subnet_prefix) << 64 | be64toh(interface_id)).to_bytes(16, "big"))


def gid_str_to_array(val: str) -> list[str]:
    """Return the 16 bytes of a GID, each as two hexadecimal digits."""
    return GidText().encode(val).hex(":").split(":")


def qp_type_to_str(qp_type: int) -> str:
    """Name an `ibv_qp_type`."""
    return _QP_TYPES.get(qp_type, f"Unknown ({qp_type})")


def qp_state_to_str(qp_state: int) -> str:
    """Name an `ibv_qp_state`."""
    return _QP_STATES.get(qp_state, f"Unknown ({qp_state})")


def mtu_to_str(mtu: int) -> int:
    """Return the bytes of an `ibv_mtu`, or 0. Despite the name it is a number, as in pyverbs."""
    return 128 << mtu if e.IBV_MTU_256 <= mtu <= e.IBV_MTU_4096 else 0


def access_flags_to_str(flags: int) -> str:
    """Name the bits of `ibv_access_flags`."""
    return "".join(f"{name} " for bit, name in enumerate(_ACCESS_BITS) if flags >> bit & 1)


def mig_state_to_str(mig: int) -> str:
    """Name an `ibv_mig_state`."""
    return _MIGRATION_STATES.get(mig, f"Unknown ({mig})")


def rereg_error_to_str(error: int) -> str:
    """Name an `ibv_rereg_mr_err_code`."""
    return next((code.name for code in e.ibv_rereg_mr_err_code if code == error), f"Unknown error ({error})")
