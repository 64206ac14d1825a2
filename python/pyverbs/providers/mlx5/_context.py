"""Opening an mlx5 device, and what it is asked as a whole."""

from __future__ import annotations

from collections.abc import Sequence

from pyverbs import libibverbs_enums as e
from pyverbs._binding import field, link, native
from pyverbs.base import Struct
from pyverbs.device import Context, FdArr
from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.providers.mlx5._packed import Packed, packed
from pyverbs.providers.mlx5._words import (
    bitmask_to_str,
    context_comp_mask_to_str,
    context_flags_to_str,
    cqe_comp_to_str,
    qpts_to_str,
    swp_to_str,
    tunnel_offloads_to_str,
)
from pyverbs.providers.mlx5.mlx5dv_crypto import Mlx5CryptoLoginAttr
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError


def _flow_actions_to_str(flags: int) -> str:
    bits = dv.mlx5dv_flow_action_cap_flags
    return bitmask_to_str(flags, {bit: bit.name.removeprefix("MLX5DV_FLOW_ACTION_FLAGS_") for bit in bits})


def _odp_to_str(flags: int) -> str:
    bits = e.ibv_odp_transport_cap_bits
    return bitmask_to_str(flags, {bit: bit.name.removeprefix("IBV_ODP_SUPPORT_") for bit in bits})


class Mlx5DVContextAttr(Struct, c_type="mlx5dv_context_attr"):
    """How to open an mlx5 device."""

    flags = field()
    comp_mask = field()
    fds = link(FdArr, doc="Files that grant privileges, with MLX5DV_CONTEXT_ATTR_MASK_FD_ARRAY.")

    def __init__(self, flags: int = 0, comp_mask: int = 0, fds: FdArr | None = None) -> None:
        self.flags, self.comp_mask, self.fds = flags, comp_mask, fds


class Mlx5DVContext(Struct, c_type="mlx5dv_context"):
    """What an mlx5 device can do. `comp_mask` says which parts the device filled in."""

    version = field()
    flags = field()
    comp_mask = field()
    tunnel_offload_caps = field("tunnel_offloads_caps")
    max_dynamic_bfregs = field()
    max_clock_info_update_nsec = field()
    flow_action_flags = field()
    dc_odp_caps = field()

    _max_num_ = field("cqe_comp_caps.max_num", show=None)
    _supported_format_ = field("cqe_comp_caps.supported_format", show=None)
    _sw_parsing_offloads_ = field("sw_parsing_caps.sw_parsing_offloads", show=None)
    _sw_parsing_qpts_ = field("sw_parsing_caps.supported_qpts", show=None)
    _min_log_bytes_ = field("striding_rq_caps.min_single_stride_log_num_of_bytes", show=None)
    _max_log_bytes_ = field("striding_rq_caps.max_single_stride_log_num_of_bytes", show=None)
    _min_log_strides_ = field("striding_rq_caps.min_single_wqe_log_num_of_strides", show=None)
    _max_log_strides_ = field("striding_rq_caps.max_single_wqe_log_num_of_strides", show=None)
    _striding_qpts_ = field("striding_rq_caps.supported_qpts", show=None)

    num_lag_ports = field(show=None, doc="Only if `comp_mask` asked for it.")
    max_wr_memcpy_length = field(show=None, doc="The longest `Mlx5QP.wr_memcpy`, or 0 if it cannot copy.")
    _log_streams_ = field("dci_streams_caps.max_log_num_concurent", show=None)
    _log_failed_streams_ = field("dci_streams_caps.max_log_num_errored", show=None)
    _failed_selftests_ = field("crypto_caps.failed_selftests", show=None)
    _crypto_engines_ = field("crypto_caps.crypto_engines", show=None)
    _import_method_ = field("crypto_caps.wrapped_import_method", show=None)
    _log_deks_ = field("crypto_caps.log_max_num_deks", show=None)
    _crypto_flags_ = field("crypto_caps.flags", show=None)
    # Apart from the struct, since older headers lack them.
    _dc_reads_: tuple[int, int] = (0, 0)
    _out_of_order_: Sequence[int] = (0,) * 5

    @property
    def max_dc_rd_atom(self) -> int:
        """Reads and atomics in flight at a DC target; 0 if libmlx5 is too old to tell."""
        return self._dc_reads_[0]

    @property
    def max_dc_init_rd_atom(self) -> int:
        """The same at a DC initiator."""
        return self._dc_reads_[1]

    @property
    def ooo_recv_wrs_caps(self) -> dict[str, int]:
        """The most receives of each type of QP with MLX5DV_QP_CREATE_OOO_DP, keyed by the C field names."""
        return dict(
            zip(("max_rc", "max_xrc", "max_dct", "max_ud", "max_uc"), self._out_of_order_, strict=True)
        )

    @property
    def dci_streams_caps(self) -> dict[str, int]:
        """The streams of a DC initiator, as logarithms, keyed by the C field names."""
        return {"max_log_num_concurent": self._log_streams_, "max_log_num_errored": self._log_failed_streams_}

    @property
    def crypto_caps(self) -> dict[str, int]:
        """The crypto offload, keyed by the C field names."""
        return {
            "failed_selftests": self._failed_selftests_,
            "crypto_engines": self._crypto_engines_,
            "wrapped_import_method": self._import_method_,
            "log_max_num_deks": self._log_deks_,
            "flags": self._crypto_flags_,
        }

    @property
    def cqe_comp_caps(self) -> dict[str, int]:
        """CQE compression, keyed by the C field names."""
        return {"max_num": self._max_num_, "supported_format": self._supported_format_}

    @property
    def sw_parsing_caps(self) -> dict[str, int]:
        """Software parsing, keyed by the C field names."""
        return {"sw_parsing_offloads": self._sw_parsing_offloads_, "supported_qpts": self._sw_parsing_qpts_}

    @property
    def striding_rq_caps(self) -> dict[str, int]:
        """Striding receive queues, keyed by the C field names."""
        return {
            "min_single_stride_log_num_of_bytes": self._min_log_bytes_,
            "max_single_stride_log_num_of_bytes": self._max_log_bytes_,
            "min_single_wqe_log_num_of_strides": self._min_log_strides_,
            "max_single_wqe_log_num_of_strides": self._max_log_strides_,
            "supported_qpts": self._striding_qpts_,
        }

    def to_dict(self) -> dict[str, object]:
        """Return the capabilities as plain values, ready for JSON."""
        groups = "cqe_comp_caps", "sw_parsing_caps", "striding_rq_caps"
        return super().to_dict() | {name: getattr(self, name) for name in groups}

    def __str__(self) -> str:
        rows = [
            ("Version", self.version),
            ("Flags", context_flags_to_str(self.flags)),
            ("comp mask", context_comp_mask_to_str(self.comp_mask)),
            ("CQE compression caps", ""),
            ("  max num", self._max_num_),
            ("  supported formats", cqe_comp_to_str(self._supported_format_)),
            ("SW parsing caps", ""),
            ("  SW parsing offloads", swp_to_str(self._sw_parsing_offloads_)),
            ("  supported QP types", qpts_to_str(self._sw_parsing_qpts_)),
            ("Striding RQ caps", ""),
            ("  min single stride log num of bytes", self._min_log_bytes_),
            ("  max single stride log num of bytes", self._max_log_bytes_),
            ("  min single wqe log num of strides", self._min_log_strides_),
            ("  max single wqe log num of strides", self._max_log_strides_),
            ("  supported QP types", qpts_to_str(self._striding_qpts_)),
            ("Tunnel offloads caps", tunnel_offloads_to_str(self.tunnel_offload_caps)),
            ("Max dynamic BF registers", self.max_dynamic_bfregs),
            ("Max clock info update [nsec]", self.max_clock_info_update_nsec),
            ("Flow action flags", _flow_actions_to_str(self.flow_action_flags)),
            ("DC ODP caps", _odp_to_str(self.dc_odp_caps)),
        ]
        optional = [
            ("DCI streams, log", self._log_streams_),
            ("DCI streams in error, log", self._log_failed_streams_),
            ("Num LAG ports", self.num_lag_ports),
            ("Max WR memcpy length", self.max_wr_memcpy_length),
            ("Max DC read atomic", self.max_dc_rd_atom),
            ("Max DC init read atomic", self.max_dc_init_rd_atom),
        ]
        rows += [row for row in optional if row[1]]
        return "".join(f"{label:37}: {str(value).lstrip()}".rstrip() + "\n" for label, value in rows)


class Mlx5DVPortAttr(Struct, c_type="mlx5dv_port"):
    """Where a port lies in the card's switch. `flags` says which of the rest the device filled in."""

    __slots__ = ()
    flags = field(show=hex)
    vport = field()
    vport_vhca_id = field()
    esw_owner_vhca_id = field()
    vport_steering_icm_rx = field(show=hex)
    vport_steering_icm_tx = field(show=hex)
    reg_c0_value = field("reg_c0.value", show=hex)
    reg_c0_mask = field("reg_c0.mask", show=hex)


class Mlx5Context(Context):
    """A context that libmlx5 has opened. It serves wherever a Context does."""

    def __init__(self, attr: Mlx5DVContextAttr | None = None, name: str | bytes | None = None) -> None:
        """Open the mlx5 device `name`."""
        if not isinstance(attr, Mlx5DVContextAttr):
            raise PyverbsUserError(
                f"Missing provider attributes: attr must be an Mlx5DVContextAttr, not {attr!r}"
            )
        super().__init__(name=name, attr=attr)
        try:
            self._open_mlx5_(self.name, attr, attr.fds.arr if attr.fds else [])
        except PyverbsRDMAError as error:
            if self._is_mlx5_(self.name):
                raise
            raise PyverbsUserError(str(error)) from None

    def query_mlx5_device(self, comp_mask: int = -1) -> Mlx5DVContext:
        """Return the capabilities in `comp_mask`, or for -1 all but the number of LAG ports."""
        found, dc_reads, out_of_order = self._query_(None if comp_mask == -1 else comp_mask)
        found._dc_reads_, found._out_of_order_ = dc_reads, out_of_order
        return found

    def devx_general_cmd(self, in_: Packed, outlen: int) -> bytes:
        """Send a firmware command that concerns no object, and return `outlen` bytes of answer."""
        return self._command_(packed(in_, "The command"), outlen)

    @native(failure="Failed to query EQN")
    def devx_query_eqn(self, vector: int) -> int:
        """Return the number by which commands name the event queue of a completion vector."""

    @native(failure="Get data direct sysfs path failed")
    def get_data_direct_sysfs_path(self, length: int = 512) -> str:
        """Return the sysfs path of the PCI function by which the card reaches a GPU's memory directly."""

    @staticmethod
    def query_mlx5_port(ctx: Context, port_num: int) -> Mlx5DVPortAttr:
        """Return where a port lies in the card's switch."""
        return _mlx5_query_port(ctx, port_num)

    @staticmethod
    def reserved_qpn_alloc(ctx: Context) -> int:
        """Take a QP number that no QP has, as the connection manager needs for each DC connection."""
        return _mlx5_reserve_qpn(ctx)

    @staticmethod
    def reserved_qpn_dealloc(ctx: Context, qpn: int) -> None:
        """Give back such a number."""
        _mlx5_release_qpn(ctx, qpn)

    @staticmethod
    def device_timestamp_to_ns(ctx: Context, device_timestamp: int) -> int:
        """Turn the timestamp of a recent completion into nanoseconds since 1970."""
        return _mlx5_timestamp_to_ns(ctx, device_timestamp)

    @staticmethod
    def crypto_login(ctx: Context, login_attr: Mlx5CryptoLoginAttr) -> None:
        """Begin the context's own session, in which wrapped DEKs can be created."""
        _mlx5_crypto_login(ctx, login_attr)

    @staticmethod
    def query_login_state(ctx: Context) -> int:
        """Return the `mlx5dv_crypto_login_state` of that session."""
        return _mlx5_crypto_login_state(ctx)

    @staticmethod
    def crypto_logout(ctx: Context) -> None:
        """End that session."""
        _mlx5_crypto_logout(ctx)

    @native(failure="DevX general command failed")
    def _command_(self, in_: bytes, outlen: int) -> bytes: ...

    @native(failure="Failed to open mlx5 context")
    def _open_mlx5_(self, name: str, attr: Mlx5DVContextAttr, fds: list[int]) -> None: ...

    @native
    def _is_mlx5_(self, name: str) -> bool: ...

    @native(failure="Failed to query mlx5 device")
    def _query_(self, comp_mask: int | None) -> tuple[Mlx5DVContext, tuple[int, int], list[int]]: ...


@native(failure="Failed to create crypto login session")
def _mlx5_crypto_login(ctx: Context, login_attr: Mlx5CryptoLoginAttr) -> None: ...


@native(failure="Failed to query the crypto login session state")
def _mlx5_crypto_login_state(ctx: Context) -> int: ...


@native(failure="Failed to logout from crypto login session")
def _mlx5_crypto_logout(ctx: Context) -> None: ...


@native(failure="Failed to query dv port")
def _mlx5_query_port(ctx: Context, port_num: int) -> Mlx5DVPortAttr: ...


@native(failure="Failed to alloc reserved QP number")
def _mlx5_reserve_qpn(ctx: Context) -> int: ...


@native(failure="Failed to dealloc QP number")
def _mlx5_release_qpn(ctx: Context, qpn: int) -> None: ...


@native(failure="Failed to get the clock info")
def _mlx5_timestamp_to_ns(ctx: Context, device_timestamp: int) -> int: ...
