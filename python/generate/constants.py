"""Writes the enum modules of pyverbs from rdma-core's headers.

constants.py COMPILER INCLUDE_FOLDER PACKAGE_FOLDER
"""

import ast
import dataclasses
import operator
import pathlib
import re
import subprocess
import sys
from collections.abc import Callable

Members = dict[str, int]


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
        "providers/mlx5/mlx5_enums.py",
        "libmlx5",
        ["infiniband/mlx5dv.h"],
        names="MLX5(DV)?_(?!IB_UAPI)",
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

OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
}
CAST = re.compile(r"\((void ?\*|u?int\d+_t)\)")


class Header:
    """The enums and the macros of some preprocessed headers."""

    def __init__(self, text: str) -> None:
        self.macros: dict[str, str] = dict(re.findall(r"^#define (\w+) (.+)$", text, re.MULTILINE))
        self.enumerators: Members = {}
        self.enums: list[tuple[str, Members]] = []
        code = re.sub(r"^#.*$", "", text, flags=re.MULTILINE)
        for name, body in re.findall(r"\benum\s+(\w*)\s*\{([^}]*)\}", code):
            self.enums.append((name, self._read_enum(body)))

    def value(self, expression: str) -> int | None:
        """Return the value of a C expression, or None if it is not a plain integer constant."""
        plain = re.sub(r"\b(0[xX][0-9a-fA-F]+|\d+)[uUlL]+\b", r"\1", CAST.sub("", expression))
        try:
            value = self._evaluate(ast.parse(" ".join(plain.split()), mode="eval").body)
        except (SyntaxError, LookupError):
            return None
        return value % (2 * sys.maxsize + 2) if "void" in expression else value

    def _read_enum(self, body: str) -> Members:
        members = {}
        following: int | None = 0
        for item in filter(str.strip, body.split(",")):
            name, _, expression = map(str.strip, item.partition("="))
            value = self.value(expression) if expression else following
            following = None if value is None else value + 1
            if value is not None:
                members[name] = self.enumerators[name] = value
        return members

    def _evaluate(self, node: ast.expr) -> int:
        match node:
            case ast.Constant(int(value)):
                return value
            case ast.Name(name) if name in self.enumerators:
                return self.enumerators[name]
            case ast.Name(name) if self.macros[name] != name:
                if (expanded := self.value(self.macros[name])) is not None:
                    return expanded
            case ast.UnaryOp(ast.USub(), operand):
                return -self._evaluate(operand)
            case ast.BinOp(left, operation, right):
                return OPERATORS[type(operation)](self._evaluate(left), self._evaluate(right))
        raise LookupError(ast.dump(node))


def collect(module: Module, header: Header) -> tuple[dict[str, Members], Members]:
    """Return the module's enums, and its constants that belong to no enum."""
    enums: dict[str, Members] = {}
    loose = dict(module.macros)
    for name, members in header.enums:
        if wanted := {key: value for key, value in members.items() if re.match(module.names, key)}:
            (enums.setdefault(name, {}) if name else loose).update(wanted)
    for name, members in module.supplement.items():
        enums[name] = enums.get(name, {}) | members
    for name, expression in header.macros.items():
        is_new = re.match(module.names, name) and name not in header.enumerators
        if is_new and (value := header.value(expression)) is not None:
            loose[name] = value
    return enums, loose | {f"_{name}": loose[name] for name in module.underscored}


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
        source = "".join(f"#include <{name}>\n" for name in module.headers)
        command = [compiler, "-E", "-dD", "-x", "c", "-isystem", include_folder, "-"]
        header = Header(subprocess.check_output(command, input=source, text=True))
        target = pathlib.Path(package_folder, module.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(render(module, *collect(module, header)))


if __name__ == "__main__":
    main(*sys.argv[1:])
