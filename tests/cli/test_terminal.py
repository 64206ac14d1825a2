"""What all subcommands share: help, version, width and colour."""

import contextlib
import os
import pty
import re
import subprocess

import pytest
from command import COMMAND, once, run

pytestmark = once

SUBCOMMANDS = ["check", "fault", "info", "perf", "profile", "ps", "run"]
COLOUR = re.compile("\033\\[\\d+m")


def on_a_terminal(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    environment |= {"TERM": "xterm", "VERBSMITH_DRIVER": "soft"} | variables
    screen, terminal = pty.openpty()
    with subprocess.Popen([COMMAND, *arguments], stdout=terminal, env=environment):
        os.close(terminal)
        output = b""
        with contextlib.suppress(OSError):  # how a terminal says that the program has ended
            while chunk := os.read(screen, 4096):
                output += chunk
    os.close(screen)
    assert output
    return output.decode().replace("\r\n", "\n")


def too_wide(text):
    return [line for line in text.splitlines() if len(line) > 80]


def test_version_and_usage():
    assert re.fullmatch(r"verbsmith \d+\.\d+\.\d+\n", run("--version").stdout)
    for arguments in [], ["nonsense"], ["info", "--nonsense"], ["check", "one", "two"]:
        result = run(*arguments)
        assert (result.returncode, result.stdout) == (2, "")
        assert "--help" in result.stderr


def test_a_wrong_command_line_leads_to_the_right_help():
    assert f"no subcommand 'chek'; choose from: {' '.join(SUBCOMMANDS)}\n" in run("chek").stderr
    cause, advice = run("info", "--nonsense").stderr.splitlines()
    assert re.fullmatch("verbsmith info: .* --nonsense", cause)
    assert advice == "Try `verbsmith info --help`."


def test_the_help_lists_the_subcommands_and_the_settings():
    text = run("--help").stdout
    assert re.findall(r"(?m)^  (\w+)", text.split("Subcommands:")[1].split("\n\n")[0]) == SUBCOMMANDS
    assert "VERBSMITH_PROFILE" in text
    assert "Examples:\n  verbsmith " in text
    assert too_wide(text) == []


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_each_subcommand_has_help_with_examples_of_options_that_exist(name):
    result = run(name, "--help")
    options, examples = result.stdout.split("Examples:\n")
    for action in re.findall(r"(?m)^  (\w+)", options.partition("Subcommands:")[2]):
        options += run(name, action, "--help").stdout.partition("Examples:")[0]
    assert result.returncode == 0
    assert examples.startswith(f"  verbsmith {name}")
    assert set(re.findall(r"--\w+", examples)) <= set(re.findall(r"--\w+", options))
    assert too_wide(result.stdout) == []


@pytest.mark.parametrize("name", ["check", "info"])
@pytest.mark.parametrize("faults", ["", "port-down", "fail:status=REM_ACCESS_ERR"])
def test_output_fits_80_columns(name, faults):
    assert too_wide(run(name, profile="mlx5", VERBSMITH_FAULTS=faults).stdout) == []


@pytest.mark.parametrize("name", ["check", "info"])
def test_colour_is_only_for_a_terminal_that_wants_it(name):
    plain = run(name, VERBSMITH_DRIVER="soft", TERM="xterm").stdout
    coloured = on_a_terminal(name)
    assert "\033" not in plain
    assert "\033[32m" in coloured
    assert COLOUR.sub("", coloured) == plain
    assert on_a_terminal(name, NO_COLOR="1") == plain
    assert on_a_terminal(name, TERM="dumb") == plain
    assert "\033" not in on_a_terminal(name, "--json")


def test_a_failure_is_red():
    assert "\033[31mfailed\033[0m" in on_a_terminal("check", VERBSMITH_FAULTS="port-down")
