"""Writes the enum modules of pyverbs from rdma-core's headers.

constants.py COMPILER INCLUDE_FOLDER PACKAGE_FOLDER
"""

import dataclasses
import pathlib
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Container

Members = dict[str, int]
MARK = 0x5EED_C0DE_7AB1_E001  # starts the table in an object file, and shows its byte order


@dataclasses.dataclass
class Module:
    """A Python module, and where its constants come from."""

    path: str
    library: str
    headers: list[str]
    names: str  # a pattern for the constants that belong here
    # Enums that older headers lack in part or whole. Their values are ABI, and so never change.
    supplement: dict[str, Members] = dataclasses.field(default_factory=dict)
    macros: Members = dataclasses.field(default_factory=dict)  # the same for macros
    underscored: list[str] = dataclasses.field(default_factory=list)  # macros that pyverbs spells _NAME
    trailing: str = "$^"  # a pattern for the macros that pyverbs spells NAME_


def bits(prefix: str, names: str) -> Members:
    """Return flags whose values rise from bit 0."""
    return {prefix + name: 1 << position for position, name in enumerate(names.split())}


MODULES = [
    Module(
        "libibverbs_enums.py",
        "libibverbs",
        ["infiniband/verbs.h", "infiniband/tm_types.h"],
        names="IBV_",
        supplement={
            "ibv_access_flags": {"IBV_ACCESS_FLUSH_GLOBAL": 256, "IBV_ACCESS_FLUSH_PERSISTENT": 512},
            "ibv_comp_cntr_type": {"IBV_COMP_CNTR_TYPE_WRS": 0, "IBV_COMP_CNTR_TYPE_BYTES": 1},
            "ibv_dmah_init_attr_mask": bits("IBV_DMAH_INIT_ATTR_MASK_", "CPU_ID PH TPH_MEM_TYPE"),
            "ibv_event_type": {"IBV_EVENT_DEVICE_SPEED_CHANGE": 20},
            "ibv_gid_type_sysfs": {"IBV_GID_TYPE_SYSFS_IB_ROCE_V1": 0, "IBV_GID_TYPE_SYSFS_ROCE_V2": 1},
            "ibv_mr_init_attr_mask": bits("IBV_REG_MR_MASK_", "IOVA ADDR FD FD_OFFSET DMAH BUF"),
            "ibv_odp_transport_cap_bits": {"IBV_ODP_SUPPORT_FLUSH": 64, "IBV_ODP_SUPPORT_ATOMIC_WRITE": 128},
            "ibv_parent_domain_init_attr_mask": {"IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC": 4},
            "ibv_placement_type": {"IBV_FLUSH_GLOBAL": 1, "IBV_FLUSH_PERSISTENT": 2},
            "ibv_port_cap_flags2": {"IBV_PORT_LINK_SPEED_XDR_SUP": 4096},
            "ibv_qp_attach_comp_cntr_op": bits(
                "IBV_QP_ATTACH_COMP_CNTR_OP_",
                "SEND RECV RDMA_READ REMOTE_RDMA_READ RDMA_WRITE REMOTE_RDMA_WRITE",
            ),
            "ibv_qp_create_send_ops_flags": {"IBV_QP_EX_WITH_FLUSH": 2048},
            "ibv_query_qp_data_in_order_caps": {
                "IBV_QUERY_QP_DATA_IN_ORDER_WHOLE_MSG": 1,
                "IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES": 2,
            },
            "ibv_query_qp_data_in_order_flags": bits(
                "IBV_QUERY_QP_DATA_IN_ORDER_", "RETURN_CAPS DEVICE_ONLY"
            ),
            "ibv_selectivity_level": {"IBV_FLUSH_RANGE": 0, "IBV_FLUSH_MR": 1},
            "ibv_tph_mem_type": {"IBV_TPH_MEM_TYPE_VM": 0, "IBV_TPH_MEM_TYPE_PM": 1},
            "ibv_wc_opcode": {"IBV_WC_FLUSH": 8},
            "ibv_wr_opcode": {"IBV_WR_FLUSH": 14},
        },
        macros={"IBV_DEVICE_CC_DMA_BOUNCE": 1 << 41},
        underscored=[
            "IBV_ADVISE_MR_ADVICE_PREFETCH",
            "IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT",
            "IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE",
            "IBV_ADVISE_MR_FLAG_FLUSH",
            "IBV_ALLOCATOR_USE_DEFAULT",
            "IBV_DEVICE_CC_DMA_BOUNCE",
            "IBV_DEVICE_PCI_WRITE_END_PADDING",
            "IBV_DEVICE_RAW_SCATTER_FCS",
        ],
    ),
    Module(
        "librdmacm_enums.py",
        "librdmacm",
        ["rdma/rdma_cma.h"],
        names="(RDMA_(?!UAPI|IB_IP|DRIVER)|RAI_)",
        supplement={
            "rdma_cm_event_type": {
                "RDMA_CM_EVENT_ADDRINFO_RESOLVED": 16,
                "RDMA_CM_EVENT_ADDRINFO_ERROR": 17,
                "RDMA_CM_EVENT_USER": 18,
                "RDMA_CM_EVENT_INTERNAL": 19,
            }
        },
        macros={"RAI_SA": 16, "RAI_DNS": 32},
    ),
    Module(
        "providers/efa/efa_enums.py",
        "libefa",
        ["infiniband/efadv.h"],
        names="EFADV_",
        supplement={"efadv_wr_processing_hint": bits("EFADV_WR_PROCESSING_HINT_", "BURST_PPS_SENSITIVE")},
        macros={
            **bits(
                "EFADV_DEVICE_ATTR_CAPS_",
                "RDMA_READ RNR_RETRY CQ_WITH_SGID RDMA_WRITE UNSOLICITED_WRITE_RECV CQ_WITH_EXT_MEM_DMABUF "
                "COMP_CNTR",
            ),
            **bits("EFADV_COMP_CNTR_INIT_WITH_", "COMP_EXTERNAL_MEM ERR_EXTERNAL_MEM"),
            **bits("EFADV_MR_ATTR_VALIDITY_", "RECV_IC_ID RDMA_READ_IC_ID RDMA_RECV_IC_ID"),
            **bits("EFADV_QP_FLAGS_", "UNSOLICITED_WRITE_RECV INLINE_WRITE"),
            **bits("EFADV_WC_EX_WITH_", "SGID IS_UNSOLICITED"),
            "EFADV_MEMORY_LOCATION_VA": 0,
            "EFADV_MEMORY_LOCATION_DMABUF": 1,
            "EFADV_SQ_DEPTH_ATTR_INLINE_WRITE": 1,
            "EFADV_WR_EX_WITH_PROCESSING_HINTS": 1,
        },
    ),
    Module(
        "providers/mlx5/mlx5_enums.py",
        "libmlx5",
        ["infiniband/mlx5dv.h"],
        names="MLX5(DV)?_(?!IB_UAPI)",
        supplement={
            "mlx5dv_context_attr_comp_mask": {"MLX5DV_CONTEXT_ATTR_MASK_FD_ARRAY": 1},
            "mlx5dv_context_comp_mask": {
                "MLX5DV_CONTEXT_MASK_MAX_DC_RD_ATOM": 1 << 14,
                "MLX5DV_CONTEXT_MASK_REG_C0": 1 << 15,
                "MLX5DV_CONTEXT_MASK_OOO_RECV_WRS": 1 << 16,
            },
            "mlx5dv_context_flags": {"MLX5DV_CONTEXT_FLAGS_BLUEFLAME": 1 << 8},
            "mlx5dv_devx_create_event_channel_flags": {
                "MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA": 1
            },
            "mlx5dv_flow_action_type": {"MLX5DV_FLOW_ACTION_COUNTERS_DEVX_WITH_OFFSET": 8},
            "mlx5dv_flow_matcher_attr_mask": {"MLX5DV_FLOW_MATCHER_MASK_IB_PORT": 2},
            "mlx5dv_obj_type": {"MLX5DV_OBJ_DEVX": 1 << 7},
            "mlx5dv_qp_create_flags": {"MLX5DV_QP_CREATE_OOO_DP": 1 << 7},
        },
        macros={
            "MLX5DV_DM_TYPE_ENCAP_SW_ICM": 4,
            "MLX5DV_FLOW_TABLE_TYPE_RDMA_TRANSPORT_RX": 5,
            "MLX5DV_FLOW_TABLE_TYPE_RDMA_TRANSPORT_TX": 6,
            "MLX5DV_REG_DMABUF_ACCESS_DATA_DIRECT": 1,
            "MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED": 1 << 31,
            "MLX5DV_VAR_ALLOC_FLAG_TLP": 1,
        },
        trailing="MLX5DV_(QUERY_PORT|FLOW_TABLE_TYPE|FLOW_ACTION_PACKET_REFORMAT|REG_DMABUF|VAR_ALLOC)_",
        underscored=[
            "MLX5DV_PP_ALLOC_FLAGS_DEDICATED_INDEX",
            "MLX5DV_RES_TYPE_DBR",
            "MLX5DV_RES_TYPE_QP",
            "MLX5DV_RES_TYPE_RWQ",
            "MLX5DV_RES_TYPE_SRQ",
            "MLX5DV_UAR_ALLOC_TYPE_BF",
            "MLX5DV_UAR_ALLOC_TYPE_NC",
        ],
    ),
]


@dataclasses.dataclass
class Compiler:
    """A C compiler. Nothing that it builds is run, so it may be a cross compiler."""

    program: str
    include_folder: str

    def run(self, source: str, *options: str) -> str:
        """Return what the compiler prints."""
        command = [self.program, *options, "-x", "c", "-isystem", self.include_folder, "-"]
        return subprocess.check_output(command, input=source, text=True)

    def expand(self, includes: str, macros: list[str]) -> dict[str, str]:
        """Return the text that each macro stands for in the end."""
        text = self.run(includes + "".join(f"@ {name}\n" for name in macros), "-E", "-P")
        return dict(zip(macros, text.rsplit("@", len(macros))[1:], strict=True))

    def evaluate(self, includes: str, names: list[str]) -> Members:
        """Return the values of constants, from a table that the compiler writes into an object file."""
        # A row is an address, or else a number and its sign: comparing a pointer with 0 is not constant in C.
        rows = "".join(
            f"(uintptr_t)_Generic({name}, void*: {name}, default: 0),"
            f"_Generic({name}, void*: 0, default: {name}),"
            f"_Generic({name}, void*: 0, default: {name}) < 0,\n"
            for name in names
        )
        with tempfile.NamedTemporaryFile(suffix=".o") as file:
            self.run(f"{includes}const uint64_t table[] = {{{MARK},\n{rows}}};", "-w", "-c", "-o", file.name)
            data = pathlib.Path(file.name).read_bytes()
        order = "<" if struct.pack("<Q", MARK) in data else ">"
        table = data.partition(struct.pack(f"{order}Q", MARK))[2]
        layout = struct.Struct(f"{order}3Q")
        values = layout.iter_unpack(table[: len(names) * layout.size])
        return {
            name: address or number - (is_negative << 64)
            for name, (address, number, is_negative) in zip(names, values, strict=True)
        }


def collect(module: Module, compiler: Compiler) -> tuple[dict[str, Members], Members]:
    """Return the module's enums, and its constants that belong to no enum."""
    includes = "".join(f"#include <{name}>\n" for name in module.headers)
    text = compiler.run(includes, "-E", "-dD")
    code = re.sub(r"^#.*$", "", text, flags=re.MULTILINE)
    enum_of = {
        member: enum
        for enum, body in re.findall(r"\benum\s+(\w*)\s*\{([^}]*)\}", code)
        for member in re.findall(r"(?:^|,)\s*([A-Za-z_]\w*)", body)
    }
    defined = re.findall(r"^#define (\w+) ", text, re.MULTILINE)
    macros = [name for name in dict.fromkeys(defined) if re.match(module.names, name) and name not in enum_of]
    names = [name for name in enum_of if re.match(module.names, name)]
    names += [name for name, text in compiler.expand(includes, macros).items() if is_number(text, enum_of)]

    enums: dict[str, Members] = {}
    loose = dict(module.macros)
    for name, value in compiler.evaluate(includes, names).items():
        (enums.setdefault(enum_of[name], {}) if enum_of.get(name) else loose)[name] = value
    for name, members in module.supplement.items():
        enums[name] = enums.get(name, {}) | members
        loose = {key: value for key, value in loose.items() if key not in members}
    loose |= {f"{name}_": value for name, value in loose.items() if re.match(module.trailing, name)}
    return enums, loose | {f"_{name}": loose[name] for name in module.underscored}


def is_number(expansion: str, enumerators: Container[str]) -> bool:
    """Tell a constant from a macro that is empty, or stands for a string, an attribute or a function."""
    words = re.findall(r"\w+|[\"{.]", expansion)
    return bool(words) and all(
        word in enumerators or re.fullmatch(r"\d\w*|void|u?int\d+_t", word) for word in words
    )


def render(module: Module, enums: dict[str, Members], loose: Members) -> str:
    """Return the source of the module."""
    lines = [
        f'"""The constants of {module.library}, by enum and by plain name. Generated from its headers."""'
    ]
    lines += ["", "import enum", "from typing import Final"]
    for name, members in enums.items():
        lines += ["", "", f"class {name}(enum.IntEnum):", f'    """`enum {name}`."""', ""]
        lines += [f"    {key} = {value}" for key, value in members.items()]
        lines += ["", "", *(f"{key}: Final = {name}.{key}" for key in members)]
    lines += ["", *(f"{key}: Final = {value}" for key, value in loose.items())]
    exported = [*enums, *(key for members in enums.values() for key in members), *loose]
    return "\n".join([*lines, "", "__all__ = [", *(f'    "{name}",' for name in exported), "]", ""])


def main(compiler: str, include_folder: str, package_folder: str) -> None:
    """Write every module below the package's folder."""
    for module in MODULES:
        target = pathlib.Path(package_folder, module.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(render(module, *collect(module, Compiler(compiler, include_folder))))


if __name__ == "__main__":
    main(*sys.argv[1:])
