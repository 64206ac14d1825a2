"""Each mistake of the C programs gets one report, of its rule, and each right form gets none."""

import pathlib
import re

import pytest

HERE = pathlib.Path(__file__).parent
TEXT = "".join(path.read_text() for path in sorted(HERE.glob("*.c")) if path.stem != "unkindness")
MISTAKES = {
    **{name: rule for rule, name in re.findall(r'^MISTAKE\("([a-z-]+)", (\w+)\)', TEXT, re.MULTILINE)},
    **dict.fromkeys(re.findall(r"^STALE\((\w+)", TEXT, re.MULTILINE), "stale-registration"),
    **dict.fromkeys(re.findall(r"^INSIDE_POLL\((\w+)", TEXT, re.MULTILINE), "inside-poll"),
}
SRD_MISTAKES = {
    name: rule for rule, name in re.findall(r'^AFTER_SRD\("([a-z-]+)", (\w+)', TEXT, re.MULTILINE)
}
LEGAL = re.findall(r"^LEGAL\((\w+)\)", TEXT, re.MULTILINE)

# docs/strict.md lists what a card cannot see. Inside a poll the real provider spins for ever.
UNSEEN_RULES = {"ah-destroyed", "inside-poll", "batch-without-data"}
UNSEEN_CASES = {
    "read_forwarded_inline_in_a_batch",
    "read_forwarded_inline_in_its_own_batch",
    # A card finds a receive from before the first CQ only later, and then calls its region stale.
    "shared_receive_freed_before_there_is_a_qp",
}
DEVICES = {"soft": [], "mlx5": ["--card", "mlx5"]}


def test_every_case_and_every_rule_is_tried(cases, launcher):
    listed = dict(line.split() for line in launcher.run(cases).splitlines())
    assert {name: rule for name, rule in listed.items() if rule != "-"} == MISTAKES | SRD_MISTAKES
    refusal = launcher.start("true", flags=["--strict", "--strict-off", "bufer-changed"])
    assert refusal.status() == 2 and "has no rule 'bufer-changed'" in refusal.output
    known = refusal.output.strip().partition("it has ")[2].split(", ")
    assert set(known[: known.index("late-completions")]) == set(MISTAKES.values())
    manual = (HERE.parents[1] / "docs/strict.md").read_text()
    assert [name for name in known if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("device", "name"),
    [
        (device, name)
        for device in DEVICES
        for name, rule in MISTAKES.items()
        if device == "soft" or (rule not in UNSEEN_RULES and name not in UNSEEN_CASES)
    ],
)
def test_mistake(cases, strictly, device, name):
    assert strictly(cases, name, "fixed", flags=DEVICES[device]) == (0, "", [])
    status, output, reports = strictly(cases, name, flags=DEVICES[device])
    assert [report["rule"] for report in reports] == [MISTAKES[name]], output
    # The provider does copy to the iova, which here is mapped.
    assert status == 66, output
    [stack, *_] = reports[0]["stacks"].values()
    assert name in [frame.get("function") for frame in stack], output


@pytest.mark.parametrize("name", ["qp_destroyed_inside_a_poll", "qp_reset_inside_a_poll"])
def test_card_reports_before_its_provider_spins(cases, strictly, launcher, name):
    assert strictly(cases, name, "fixed", flags=DEVICES["mlx5"]) == (0, "", [])
    process = launcher.start(cases, name, flags=["--strict", *DEVICES["mlx5"]])
    process.wait_until(lambda: "strict: inside-poll" in process.output)


@pytest.mark.parametrize("seed", ["0", "1", "2"])
@pytest.mark.parametrize("name", SRD_MISTAKES)
def test_mistake_on_efa(cases, strictly, name, seed):
    flags = ["--card", "efa", "--seed", seed]
    assert strictly(cases, name, "fixed", flags=flags) == (0, "", [])
    status, output, reports = strictly(cases, name, flags=flags)
    assert (status, [report["rule"] for report in reports]) == (66, [SRD_MISTAKES[name]]), output


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", LEGAL)
def test_legal(cases, strictly, device, name):
    assert strictly(cases, name, flags=DEVICES[device]) == (0, "", [])
