"""No struct of the public headers is left out of the print tests, and no enum lacks its names."""

import re
from pathlib import Path

HERE = Path(__file__).parent
HEADERS = "\n".join(path.read_text() for path in (HERE.parents[1] / "include/verbsmith").rglob("*.hpp"))
# A namespace of one line has no comment at its end.
PUBLIC = re.sub(r"(?s)namespace ([\w:]*detail[\w:]*) \{(?:\n[^\n]*\n\}\n|.*?// namespace \1)", "", HEADERS)
CODE = re.sub(r"//.*", "", PUBLIC)

# What printing is made of.
TOOLS = {"EnumMember", "Field"}
# The layouts of objects, for which handles stand.
OBJECTS = {"CompCntr", "Dmah"}
# These are numbers, which any stream prints.
C_ENUMS = {
    "ibv_qp_type",
    "ibv_wr_opcode",
    "mlx5dv_crypto_login_state",
    "mlx5dv_dc_type",
    "mlx5dv_dr_domain_type",
    "mlx5dv_flow_action_packet_reformat_type",
    "mlx5dv_flow_table_type",
}


def not_printed(names):
    tests = "\n".join(path.read_text() for path in HERE.glob("print*_test.cpp"))
    return sorted(set(names) - TOOLS - OBJECTS - set(re.findall(r"\w+", tests)))


def test_each_of_the_librarys_structs_is_printed():
    structs = re.findall(r"\bstruct (\w+) \{", CODE)
    assert {"QpOptions", "MulticastOptions", "ResolveOptions"} <= set(structs)
    assert not_printed(structs) == []


def test_each_struct_of_rdma_core_that_a_call_takes_or_returns_is_printed():
    # A name that a function call or a pointer's star follows is not a value.
    structs = re.findall(r"\b((?:ibv|rdma|mlx5dv)_\w+)(?:& | )[a-z]\w*[,(); ]", CODE)
    assert {"ibv_qp_attr", "rdma_cm_join_mc_attr_ex", "mlx5dv_context_attr"} <= set(structs)
    assert not_printed(set(structs) - C_ENUMS) == []


def test_each_enum_is_declared_with_its_names():
    plain = set(re.findall(r"\benum (?:class )?(\w+)", CODE))
    # The macros' own parameter, and private ones of Wait and RequestBuilder.
    assert plain == {"Name", "Limit", "Takes"}
