"""Starts programs under `verbsmith run`, on a fabric of their own, and ends whatever is left."""

import contextlib
import os
import pathlib
import re
import signal
import socket
import subprocess
import tempfile
import time
import uuid

BUILD = pathlib.Path(__file__).resolve().parents[2] / "build"
COMMAND = BUILD / "bin/verbsmith"
LOOPBACK = "127.0.0.1"
TIME_LIMIT = 120


def free_tcp_port():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


class Process:
    def __init__(self, arguments, fabric, **options):
        self.fabric = fabric
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - close() closes it
        self.popen = subprocess.Popen(
            [str(argument) for argument in arguments],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )

    @property
    def output(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")

    def status(self):
        try:
            return self.popen.wait(TIME_LIMIT)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{self.popen.args} hangs:\n{self.output}") from None

    def succeed(self):
        status = self.status()
        assert status == 0, f"{self.popen.args} ended with {status}:\n{self.output}"
        return self.output

    def wait_until(self, condition):
        deadline = time.monotonic() + TIME_LIMIT
        while not condition():
            assert self.popen.poll() is None, f"{self.popen.args} ended early:\n{self.output}"
            assert time.monotonic() < deadline, f"{self.popen.args} never got ready:\n{self.output}"
            time.sleep(0.01)
        return self

    def _sockets(self, kind):
        with contextlib.suppress(OSError):
            table = pathlib.Path(f"/proc/{self.popen.pid}/net/{kind}").read_text(errors="replace")
            return [line.split() for line in table.splitlines()[1:]]
        return []

    def fabric_names(self):
        """The abstract socket names on which this process's fabric listens."""
        listening = [row[-1] for row in self._sockets("unix") if row[3] == "00010000"]
        return [name[1:] for name in listening if f":{self.fabric}/" in name]

    def listening_on_tcp(self, port):
        def rows():
            return self._sockets("tcp") + self._sockets("tcp6")

        return self.wait_until(
            lambda: any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows())
        )

    def listeners(self, port):
        return [name for name in self.fabric_names() if f"/{port:x}/" in name and name.endswith("!")]

    def listening_on_rdma(self, port):
        return self.wait_until(lambda: self.listeners(port))

    def close(self):
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, signal.SIGKILL)
            self.popen.wait()
        self._log.close()


class Launcher(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.fabric = uuid.uuid4().hex

    def start(
        self, *program, fabric=None, profile=None, flags=(), command=COMMAND, within=(), env=None, **options
    ):
        fabric = fabric or self.fabric
        run = [
            *within,
            command,
            "run",
            "--fabric",
            fabric,
            *(["--profile", profile] if profile else []),
            *flags,
            "--",
        ]
        # Strict mode is handed on, so that `pytest --rdma-strict` checks these programs.
        environment = {
            name: value for name, value in os.environ.items() if not re.match("VERBSMITH_(?!STRICT)", name)
        }
        process = Process([*run, *program], fabric, env=environment | (env or {}), **options)
        self.callback(process.close)
        return process

    def run(self, *program, **options):
        """The output of a program that must succeed."""
        return self.start(*program, **options).succeed()

    def converse(self, server, *client, **options):
        """Runs a client against a started server. Both must succeed; gives both outputs."""
        try:
            answer = self.run(*client, **options)
        except AssertionError as failure:
            raise AssertionError(f"{failure}\nThe server said:\n{server.output}") from None
        return server.succeed(), answer
