"""`verbsmith run --require-traffic`, which stays as the parent, and the warning about static programs."""

import os
import pathlib
import pty
import select
import signal
import subprocess
import sys

import pytest
from launch import BUILD, COMMAND, TIME_LIMIT

REQUIRE = ["--require-traffic"]
TRAFFIC = [BUILD / "tests/programs/host", "write_often"]


def start(launcher, script, **options):
    return launcher.start("sh", "-c", script, flags=REQUIRE, **options)


def state_of(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def test_a_command_that_moves_nothing_fails(launcher, tmp_path):
    idle = start(launcher, "ibv_devinfo >/dev/null", env={"TMPDIR": str(tmp_path)})
    assert idle.status() == 1
    assert idle.output == "verbsmith run: sh moved nothing over RDMA, and --require-traffic was given\n"
    assert list(tmp_path.iterdir()) == []


def test_a_grandchilds_traffic_counts_for_every_run_around_it(launcher):
    assert (
        launcher.run(COMMAND, "run", *REQUIRE, "sh", "-c", '"$@"; true', "sh", *TRAFFIC, flags=REQUIRE) == ""
    )


def test_an_inner_run_does_not_count_the_outer_ones_traffic(launcher):
    outer = start(launcher, f"{TRAFFIC[0]} {TRAFFIC[1]} && ! {COMMAND} run --require-traffic true")
    assert "true moved nothing" in outer.succeed()


@pytest.mark.parametrize(("script", "status"), [("exit 42", 42), ("kill -USR1 $$", -signal.SIGUSR1)])
def test_a_failing_command_keeps_its_status(launcher, script, status):
    failing = start(launcher, script)
    assert (failing.status(), failing.output) == (status, "")


def test_command_not_found(launcher):
    missing = launcher.start("no-such-program", flags=REQUIRE)
    assert (missing.status(), missing.output) == (127, "verbsmith run: no-such-program: command not found\n")


def test_the_command_inherits_what_it_would_without_a_parent(launcher):
    def ignore_and_block():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    program = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    child = launcher.start(*program, flags=REQUIRE, preexec_fn=ignore_and_block)
    assert child.status() == 1
    assert child.output.startswith(launcher.run(*program, preexec_fn=ignore_and_block))


def test_signals_reach_the_command(launcher):
    waiting = start(launcher, "trap 'exit 7' TERM; echo ready; while :; do sleep 0.05; done")
    waiting.wait_until(lambda: "ready" in waiting.output).popen.terminate()
    assert waiting.status() == 7


def test_sigkill_ends_the_command_and_the_next_run_tidies_up(launcher, tmp_path):
    options = {"env": {"TMPDIR": str(tmp_path)}}
    killed, living = runs = [
        start(launcher, "echo $$ $VERBSMITH_TRAFFIC_FILES; exec sleep 120", **options) for _ in range(2)
    ]
    for run in runs:
        run.wait_until(lambda run=run: run.output.endswith("\n"))
        os.utime(run.output.split()[1], (0, 0))
    killed.popen.kill()
    living.wait_until(lambda: state_of(killed.output.split()[0]) == "Z")
    assert start(launcher, "true", **options).status() == 1
    assert [str(file) for file in tmp_path.iterdir()] == living.output.split()[1:]


def test_a_terminal_stops_continues_and_interrupts_the_job():
    # A handler of Python's would miss a signal that comes just before a blocking call.
    job = "import os, signal; signal.pthread_sigmask(signal.SIG_BLOCK, [2]); "
    job += "print('re' + 'ady'); print(input()[::-1]); signal.sigwait([2]); os._exit(9)"
    shell, terminal = pty.fork()
    if shell == 0:
        os.execvpe(
            "bash", ["bash", "--norc", "--noediting", "-i"], os.environ | {"HISTFILE": "", "LC_ALL": "C"}
        )

    def answer(keys, expected):
        os.write(terminal, keys.encode())
        seen = b""
        while expected not in seen:
            assert select.select([terminal], [], [], TIME_LIMIT)[0], seen
            seen += os.read(terminal, 4096)

    try:
        answer(f'{COMMAND} run --require-traffic {sys.executable} -Sc "{job}"\n', b"ready")
        answer("\x1a", b"Stopped")
        answer("fg; echo status $?\nolleh\n", b"hello")
        answer("\x03", b"status 9")
    finally:
        os.close(terminal)
        os.kill(shell, signal.SIGKILL)
        os.waitpid(shell, 0)


@pytest.mark.parametrize(("option", "warns"), [("-static", True), ("-static-pie", True), ("-no-pie", False)])
def test_a_static_program_is_run_with_a_warning(launcher, tmp_path, option, warns):
    compiler = ["gcc", option, "-xc", "-", "-o", tmp_path / "program"]
    subprocess.run(compiler, input=b"int main() { return 5; }", check=True)
    process = launcher.start("program", env={"PATH": f"/nowhere:{tmp_path}"})
    assert process.status() == 5
    assert process.output.count("\n") == process.output.count("program is statically linked") == warns


def test_the_loader_is_no_static_program(launcher):
    maps = pathlib.Path("/proc/self/maps").read_text().split()
    assert launcher.run(next(word for word in maps if "/ld-" in word), "/bin/true") == ""


@pytest.mark.parametrize("closed", [0, 1])
def test_a_standard_stream_may_be_closed(launcher, closed):
    launcher.run(*TRAFFIC, flags=REQUIRE, preexec_fn=lambda: os.close(closed))


@pytest.mark.parametrize("kind", ["UD", "UC"])
def test_a_message_to_nobody_is_no_traffic(launcher, kind):
    actor = pathlib.Path(__file__).parents[1] / "cluster/actor.py"
    line = f"(end := End({kind!r})).connect(end.card() | {{'qp': 77}}) or end.send('lost')"
    lonely = launcher.start("sh", "-c", 'echo "$0" | "$@"', line, sys.executable, actor, flags=REQUIRE)
    assert lonely.status() == 1
    assert "SUCCESS" in lonely.output and "moved nothing" in lonely.output


def test_as_a_containers_first_process_it_reaps_orphans(launcher, may_mount):
    script = "orphan=$(sleep 0 >/dev/null & echo $!); while [ -e /proc/$orphan ]; do sleep 0.01; done; exit 5"
    assert start(launcher, script, within=["unshare", "-rpf", "--mount-proc"]).status() == 5
