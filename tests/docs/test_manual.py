"""Runs every code block of README.md and docs/, as a reader would."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile

import compiler
import pytest
from blocks import PAGES, ROOT, examples_of

PATIENCE = 120  # seconds
KINDS = {"python", "cpp", "sh", "json", "cmake", "yaml", "text"}
COMMANDS = {
    "python": sys.executable,
    "pytest": f"{sys.prefix}/bin/pytest",
    "verbsmith": ROOT / "build/bin/verbsmith",
}
# A job in the background is a server. A reader starts its client only when it is up, and sees if it fails.
SHELL = """\
servers=()
await_server() {
  servers+=($!)
  until [[ $(verbsmith ps) == *listener* ]] || ! kill -0 $!; do sleep 0.01; done
}
SCRIPT
for server in "${servers[@]}"; do wait "$server"; done
"""
EXAMPLES = [example for page in PAGES for example in examples_of(page)]

pytestmark = pytest.mark.skipif(
    os.environ.get("VERBSMITH_DRIVER") == "system", reason="the manual's examples use the soft device"
)


def runs_by_itself(example):
    block = example.first
    return block.kind != "text" and not block.file_name and "tested by" not in block.notes


def in_context(block):
    return "\n".join([block.notes.get("before", ""), block.code, block.notes.get("after", ""), ""])


def source_of(example):
    return "".join(map(in_context, example.blocks))


def files_for(example):
    """The latest version of each file that the page has shown so far."""
    page, line = example.first.page, example.blocks[-1].line
    earlier = (other for other in EXAMPLES if other.first.page == page and other.first.line < line)
    return {other.first.file_name: other for other in earlier if other.first.file_name}


def is_used(name, script):
    """A C++ file is used through its program."""
    word = f"./{name.removesuffix('.cpp')}" if name.endswith(".cpp") else name
    return re.search(rf"(?<![\w-]){re.escape(word)}\b", script)


@pytest.fixture(scope="session")
def fragments(request, tmp_path_factory):
    selected = (getattr(item, "callspec", None) for item in request.session.items)
    examples = [
        call.params["example"] for call in selected if call and call.params.get("example") in EXAMPLES
    ]
    examples = [item for item in examples if item.first.kind == "cpp" and not compiler.is_program(item)]
    return compiler.build(compiler.batch_source(examples), tmp_path_factory.mktemp("manual") / "fragments")


@pytest.fixture
def run(tmp_path):
    """Runs a command in an empty folder with a .venv, on a fabric of its own, and returns what it printed."""
    tools = tmp_path / ".venv/bin"
    tools.mkdir(parents=True)
    for name, path in COMMANDS.items():
        (tools / name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(path))} "$@"\n')
        (tools / name).chmod(0o755)
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("VERBSMITH_", "PYTEST_"))
    }
    environment |= {
        "PATH": f"{tools}:{ROOT / 'build/bin'}:{os.environ['PATH']}",
        "VERBSMITH_DRIVER": "soft",
        "VERBSMITH_FABRIC": f"manual-{os.getpid()}",
    }

    def run(*command, **settings):
        with tempfile.TemporaryFile("w+") as output:
            process = subprocess.Popen(
                command,
                cwd=tmp_path,
                env=environment | settings,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(PATIENCE)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            status = process.wait()
            output.seek(0)
            printed = output.read()
        assert status == 0, printed
        return printed

    return run


def run_shell(script, files, run, folder):
    for name, file in files.items():
        if file.first.kind != "cpp":
            (folder / name).write_text(source_of(file))
        elif is_used(name, script):
            compiler.build(compiler.program_source(file), folder / name.removesuffix(".cpp"))
    script = re.sub(r" &( +#.*)?$", " & await_server", script, flags=re.MULTILINE)
    if "--card" in script:
        script = f"unset VERBSMITH_DRIVER\n{script}"
    return run("bash", "-euo", "pipefail", "-c", SHELL.replace("SCRIPT", script))


@pytest.mark.parametrize("example", list(filter(runs_by_itself, EXAMPLES)), ids=str)
def test_example_runs(example, run, tmp_path, request):
    match example.first.kind:
        case "python":
            (tmp_path / "example.py").write_text(source_of(example))
            printed = run(sys.executable, "-W", "error", "example.py")
        case "cpp" if compiler.is_program(example):
            printed = run(compiler.build(compiler.program_source(example), tmp_path / "example"))
        case "cpp":
            printed = run(request.getfixturevalue("fragments"), str(example))
        case "sh":
            printed = run_shell(source_of(example), files_for(example), run, tmp_path)
        case "json":
            (tmp_path / "profile.json").write_text(example.first.code)
            printed = run("verbsmith", "info", "--json", VERBSMITH_PROFILE="profile.json")
            assert json.loads(printed)["devices"]
        case other:
            pytest.fail(f"cannot run a block of the kind '{other}'; output and diagrams are 'text'")
    for line in example.output.splitlines():
        assert re.search(".*".join(map(re.escape, line.strip().split("..."))), printed), (
            f"{line}\nnot in\n{printed}"
        )


@pytest.mark.parametrize(
    ("server", "client"), [("./server", "python client.py"), ("python server.py", "./client")]
)
def test_tutorials_work_with_each_other(server, client, run, tmp_path):
    shown = (example for example in EXAMPLES if example.first.page.name.startswith("tutorial-"))
    files = {example.first.file_name: example for example in shown if example.first.file_name}
    assert "row 1 is mine; the sum is 12" in run_shell(
        f"{server} &\n{client}\n{client}\n", files, run, tmp_path
    )


@pytest.mark.parametrize(
    ("markdown", "complaint"),
    [
        ("```rust\nfn main() {}\n```", "of the kind 'rust'"),
        ("```\nbare\n```", "of the kind ''"),
        ("    indented", "of the kind ''"),
        ("```python\n1 / 0\n```", "ZeroDivisionError"),
        ("```sh\nls missing\ntrue\n```", "missing"),
        ("```sh\nls missing &\ntrue\n```", "missing"),
        ('```json\n{"devices": [{"max_qq": 1}]}\n```', "unknown key"),
        ("```sh\necho one\n```\n<!-- output -->\n```text\ntwo\n```", "not in"),
    ],
)
def test_bad_block_is_caught(markdown, complaint, run, tmp_path, request):
    (tmp_path / "page.md").write_text(markdown)
    [example] = examples_of(tmp_path / "page.md")
    with pytest.raises((AssertionError, pytest.fail.Exception), match=complaint):
        test_example_runs(example, run, tmp_path, request)


@pytest.mark.parametrize("other", [example for example in EXAMPLES if not runs_by_itself(example)], ids=str)
def test_other_block_is_accounted_for(other):
    block = other.first
    assert block.kind in KINDS
    if "tested by" in block.notes:
        steps = re.findall(r"\bstep (?:nice )?(.*)", (ROOT / ".ci/run").read_text())
        assert set(block.notes["tested by"].split(", ")) <= set(steps), "that is not a step of .ci/run"
    elif block.file_name:
        scripts = [example for example in EXAMPLES if example.first.kind == "sh"]
        users = [script for script in scripts if files_for(script).get(block.file_name) is other]
        assert any(is_used(block.file_name, source_of(script)) for script in users), "no shell block runs it"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`|<!--.*?-->", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
