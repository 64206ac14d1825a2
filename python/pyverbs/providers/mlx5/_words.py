"""The names of mlx5's flags, for print."""

from __future__ import annotations

from collections.abc import Mapping

from pyverbs import libibverbs_enums as e
from pyverbs.providers.mlx5 import mlx5_enums as dv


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
            dv.MLX5DV_CONTEXT_MASK_NUM_LAG_PORTS: "LAG ports",
            dv.MLX5DV_CONTEXT_MASK_SIGNATURE_OFFLOAD: "Signature offload",
            dv.MLX5DV_CONTEXT_MASK_DCI_STREAMS: "DCI streams",
            dv.MLX5DV_CONTEXT_MASK_WR_MEMCPY_LENGTH: "WR memcpy length",
            dv.MLX5DV_CONTEXT_MASK_CRYPTO_OFFLOAD: "Crypto offload",
            dv.MLX5DV_CONTEXT_MASK_MAX_DC_RD_ATOM: "DC reads and atomics",
            dv.MLX5DV_CONTEXT_MASK_OOO_RECV_WRS: "Out-of-order receives",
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
            dv.MLX5DV_CONTEXT_FLAGS_BLUEFLAME: "Support BlueFlame",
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


def dc_type_to_str(dctype: int) -> str:
    """Name an `mlx5dv_dc_type`."""
    names: dict[int, str] = {dv.MLX5DV_DCTYPE_DCT: "DCT", dv.MLX5DV_DCTYPE_DCI: "DCI"}
    return names.get(dctype, f"Unknown DC type ({dctype})")


def qp_comp_mask_to_str(flags: int) -> str:
    """Name the bits of `mlx5dv_qp_init_attr_mask`."""
    return bitmask_to_str(
        flags,
        {
            dv.MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS: "Create flags",
            dv.MLX5DV_QP_INIT_ATTR_MASK_DC: "DC",
            dv.MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS: "Send ops flags",
            dv.MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS: "DCI Stream",
        },
    )


def qp_create_flags_to_str(flags: int) -> str:
    """Name the bits of `mlx5dv_qp_create_flags`."""
    return bitmask_to_str(
        flags,
        {
            dv.MLX5DV_QP_CREATE_TUNNEL_OFFLOADS: "Tunnel offloads",
            dv.MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_UC: "Allow UC self loopback",
            dv.MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_MC: "Allow MC self loopback",
            dv.MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE: "Disable scatter to CQE",
            dv.MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE: "Allow scatter to CQE",
            dv.MLX5DV_QP_CREATE_PACKET_BASED_CREDIT_MODE: "Packet based credit mode",
            dv.MLX5DV_QP_CREATE_SIG_PIPELINING: "Signature pipelining",
            dv.MLX5DV_QP_CREATE_OOO_DP: "Out-of-order placement",
        },
    )


def send_ops_flags_to_str(flags: int) -> str:
    """Name the bits of `mlx5dv_qp_create_send_ops_flags`."""
    return bitmask_to_str(
        flags,
        {
            dv.MLX5DV_QP_EX_WITH_MR_INTERLEAVED: "With MR interleaved",
            dv.MLX5DV_QP_EX_WITH_MR_LIST: "With MR list",
            dv.MLX5DV_QP_EX_WITH_MKEY_CONFIGURE: "With Mkey configure",
            dv.MLX5DV_QP_EX_WITH_RAW_WQE: "With raw WQE",
            dv.MLX5DV_QP_EX_WITH_MEMCPY: "With memcpy",
        },
    )
