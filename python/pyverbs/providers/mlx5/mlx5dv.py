"""Direct verbs of mlx5 cards: opening a device, and asking what it can do."""

from __future__ import annotations

from collections.abc import Mapping

from pyverbs import libibverbs_enums as e
from pyverbs._binding import field, native
from pyverbs.base import Struct
from pyverbs.device import Context
from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError


def bitmask_to_str(bits: int, values: Mapping[int, str]) -> str:
    """Return the names that `values` has for the bits, then the number."""
    return f"{', '.join(name for bit, name in values.items() if bits & bit)} ({bits})"


def qpts_to_str(qp_types: int) -> str:
    """Name a mask in which each QP type has the bit `1 << type`."""
    names = {
        e.IBV_QPT_RC: "RC",
        e.IBV_QPT_UC: "UC",
        e.IBV_QPT_UD: "UD",
        e.IBV_QPT_RAW_PACKET: "Raw Packet",
        e.IBV_QPT_XRC_SEND: "XRC Send",
        e.IBV_QPT_XRC_RECV: "XRC Recv",
    }
    return bitmask_to_str(qp_types, {1 << qp_type: name for qp_type, name in names.items()})


def context_comp_mask_to_str(mask: int) -> str:
    """Name the bits of `mlx5dv_context_comp_mask`."""
    return bitmask_to_str(
        mask,
        {
            dv.MLX5DV_CONTEXT_MASK_CQE_COMPRESION: "CQE compression",
            dv.MLX5DV_CONTEXT_MASK_SWP: "SW parsing",
            dv.MLX5DV_CONTEXT_MASK_STRIDING_RQ: "Striding RQ",
            dv.MLX5DV_CONTEXT_MASK_TUNNEL_OFFLOADS: "Tunnel offloads",
            dv.MLX5DV_CONTEXT_MASK_DYN_BFREGS: "Dynamic BF regs",
            dv.MLX5DV_CONTEXT_MASK_CLOCK_INFO_UPDATE: "Clock info update",
            dv.MLX5DV_CONTEXT_MASK_FLOW_ACTION_FLAGS: "Flow action flags",
            dv.MLX5DV_CONTEXT_MASK_DC_ODP_CAPS: "DC ODP caps",
        },
    )


def context_flags_to_str(flags: int) -> str:
    """Name the bits of `mlx5dv_context_flags`."""
    return bitmask_to_str(
        flags,
        {
            dv.MLX5DV_CONTEXT_FLAGS_CQE_V1: "CQE v1",
            dv.MLX5DV_CONTEXT_FLAGS_MPW_ALLOWED: "Multi packet WQE allowed",
            dv.MLX5DV_CONTEXT_FLAGS_ENHANCED_MPW: "Enhanced multi packet WQE",
            dv.MLX5DV_CONTEXT_FLAGS_CQE_128B_COMP: "Support CQE 128B compression",
            dv.MLX5DV_CONTEXT_FLAGS_CQE_128B_PAD: "Support CQE 128B padding",
            dv.MLX5DV_CONTEXT_FLAGS_PACKET_BASED_CREDIT_MODE: "Support packet based credit mode (in RC QP)",
            dv.MLX5DV_CONTEXT_FLAGS_REAL_TIME_TS: "Real time timestamps",
        },
    )


def swp_to_str(swps: int) -> str:
    """Name the bits of `mlx5dv_sw_parsing_offloads`."""
    return bitmask_to_str(
        swps,
        {
            dv.MLX5DV_SW_PARSING: "SW Parsing",
            dv.MLX5DV_SW_PARSING_CSUM: "SW Parsing CSUM",
            dv.MLX5DV_SW_PARSING_LSO: "SW Parsing LSO",
        },
    )


def cqe_comp_to_str(cqe: int) -> str:
    """Name the bits of `mlx5dv_cqe_comp_res_format`."""
    return bitmask_to_str(
        cqe,
        {
            dv.MLX5DV_CQE_RES_FORMAT_HASH: "with hash",
            dv.MLX5DV_CQE_RES_FORMAT_CSUM: "with RX checksum CSUM",
            dv.MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX: "with stride index",
        },
    )


def tunnel_offloads_to_str(tun: int) -> str:
    """Name the bits of `mlx5dv_tunnel_offloads`."""
    return bitmask_to_str(
        tun,
        {
            dv.MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_VXLAN: "VXLAN",
            dv.MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_GRE: "GRE",
            dv.MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_GENEVE: "Geneve",
            dv.MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_CW_MPLS_OVER_GRE: "Ctrl word + MPLS over GRE",
            dv.MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_CW_MPLS_OVER_UDP: "Ctrl word + MPLS over UDP",
        },
    )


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

    def __init__(self, flags: int = 0, comp_mask: int = 0) -> None:
        self.flags, self.comp_mask = flags, comp_mask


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
        return "".join(f"{label:37}: {str(value).lstrip()}".rstrip() + "\n" for label, value in rows)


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
            self._open_mlx5_(self.name, attr)
        except PyverbsRDMAError as error:
            if self._is_mlx5_(self.name):
                raise
            raise PyverbsUserError(str(error)) from None

    def query_mlx5_device(self, comp_mask: int = -1) -> Mlx5DVContext:
        """Return the capabilities in `comp_mask`, or for -1 all that the result can show."""
        return self._query_(None if comp_mask == -1 else comp_mask)

    @native(failure="Failed to open mlx5 context")
    def _open_mlx5_(self, name: str, attr: Mlx5DVContextAttr) -> None: ...

    @native
    def _is_mlx5_(self, name: str) -> bool: ...

    @native(failure="Failed to query mlx5 device")
    def _query_(self, comp_mask: int | None) -> Mlx5DVContext: ...
