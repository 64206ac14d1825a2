"""Starts actors on a fabric of their own, and runs the command beside them."""

import contextlib
import json
import os
import pathlib
import signal
import subprocess
import sys
import time
import uuid

from launch import COMMAND

A, B, C = "10.9.0.1", "10.9.0.2", "10.9.0.3"
PATIENCE = 60


class Failure(Exception):
    """An actor's line has raised."""

    def __init__(self, answer):
        super().__init__(answer["error"])
        self.errno = answer["errno"]


class Actor(subprocess.Popen):
    def begin(self, line):
        print(line, file=self.stdin, flush=True)

    def result(self):
        answer = json.loads(self.stdout.readline())
        if "error" in answer:
            raise Failure(answer)
        return answer["result"]

    def __call__(self, line):
        self.begin(line)
        return self.result()

    def die(self):
        self.kill()
        self.wait()

    @contextlib.contextmanager
    def stopped(self):
        self.send_signal(signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.send_signal(signal.SIGCONT)


class Stage(contextlib.ExitStack):
    def __init__(self, folder=None):
        super().__init__()
        self.folder = folder
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("VERBSMITH_")
        }
        self.environment |= {"VERBSMITH_DRIVER": "soft", "VERBSMITH_FABRIC": uuid.uuid4().hex}
        if folder:
            self.environment["VERBSMITH_FABRIC_DIR"] = str(folder)

    def actor(self, address="", stderr=None, **settings):
        settings = {
            f"VERBSMITH_{name.upper()}": value for name, value in (settings | {"address": address}).items()
        }
        program = [sys.executable, pathlib.Path(__file__).with_name("actor.py")]
        pipe = subprocess.PIPE
        actor = Actor(
            program, stdin=pipe, stdout=pipe, stderr=stderr, text=True, env=self.environment | settings
        )
        self.enter_context(actor)
        self.callback(actor.kill)
        return actor

    def actors(self, *addresses, **settings):
        return [self.actor(address, **settings) for address in addresses]

    def attempt(self, *arguments, **variables):
        command = [COMMAND, *map(str, arguments)]
        return subprocess.run(
            command, env=self.environment | variables, capture_output=True, text=True, timeout=PATIENCE
        )

    def command(self, *arguments):
        done = self.attempt(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refusal(self, *arguments, **variables):
        """The one line with which the command fails."""
        done = self.attempt(*arguments, **variables)
        assert done.returncode != 0
        (line,) = done.stderr.splitlines()
        return line

    def status(self):
        return json.loads(self.command("ps", "--json"))

    def status_of(self, actor):
        (process,) = (process for process in self.status()["processes"] if process["pid"] == actor.pid)
        return process


def wire(one, other, name="end", options="", timeout=10):
    """Gives both actors an End of that name, and connects the two."""
    cards = [actor(f"({name} := End({options})).card()") for actor in (one, other)]
    for actor, card in zip((other, one), cards, strict=True):
        actor(f"{name}.connect({card}, {timeout})")


def dial(client, server, address, name="peer"):
    """Gives both actors a Peer of that name."""
    port = server(f"(server := listen({address!r})).port")
    server.begin(f"({name} := server.accept(timeout=PATIENCE))")
    client(f"({name} := connect({address!r}, {port}, timeout=PATIENCE))")
    server.result()
    return port


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result
