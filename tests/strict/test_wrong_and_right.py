"""In docs/strict.md, each rule's wrong example breaks that rule alone, and its right one breaks none."""

import pathlib
import re
import subprocess

import pytest

HERE = pathlib.Path(__file__).parent
EXAMPLE = r"^#### `([a-z-]+)`$.*?^// Wrong\n(.*?)^// Right\n(.*?)^```"
EXAMPLES = re.findall(EXAMPLE, (HERE.parents[1] / "docs/strict.md").read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    source = '#include "manual.h"\n' + "".join(
        f'MISTAKE("{rule}", {rule.replace("-", "_")}) '
        f"{{ set_up(); if (fixed) {{ {right} }} else {{ {wrong} }} }}\n"
        for rule, wrong, right in EXAMPLES
    )
    program = tmp_path_factory.mktemp("manual") / "examples"
    command = ["cc", "-w", f"-I{HERE}", HERE / "rig.c", "-xc", "-", "-libverbs", "-lrdmacm", "-o", program]
    subprocess.run(command, input=source, text=True, check=True)
    return program


@pytest.mark.parametrize("rule", [rule for rule, *_ in EXAMPLES])
def test_example(examples, strictly, rule):
    name = rule.replace("-", "_")
    assert strictly(examples, name, "fixed") == (0, "", [])
    status, output, reports = strictly(examples, name)
    assert (status, [report["rule"] for report in reports]) == (66, [rule]), output
