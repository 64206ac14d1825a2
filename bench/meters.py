"""One run of each measuring program. Times are microseconds for one message."""

import csv
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import PROGRAMS, TIME_LIMIT, run

#: Two CPUs count as near if a cache line passes between them in fewer microseconds.
NEAR = 0.1
ON_CARD = (PROGRAMS / "verbsmith", "run", "--card", "mlx5", "--")


@dataclass
class Latency:
    median: float
    mean: float
    percentile_99_9: float
    worst: float


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    tables = "".join(path.read_text() for path in Path("/proc/net").glob("tcp*"))
    return re.search(rf":{port:04X} \S+ 0A ", tables) is not None


@dataclass
class Meters:
    cpus: Sequence[int]

    def pair(self, test: str, size: int, count: int) -> float:
        return float(run(PROGRAMS / "bench-pair", test, size, count, *self.cpus).stdout)

    def pair_on_card(self, test: str, size: int, count: int) -> float:
        program = ["env", "VERBSMITH_DRIVER=system", PROGRAMS / "bench-pair", test, size, count, *self.cpus]
        return float(run(*ON_CARD, *program).stdout)

    def strictly(self, is_on: bool, program: str, *arguments: object) -> list[float]:
        """The numbers that a program prints, with strict mode on or off."""
        output = run("env", f"VERBSMITH_STRICT={int(is_on)}", PROGRAMS / program, *arguments).stdout
        return [float(word) for word in output.split()]

    def direct(self, test: str, count: int, cpu_count: int) -> float:
        cpus = ",".join(map(str, self.cpus[:cpu_count]))
        return float(run("taskset", "-c", cpus, *ON_CARD, PROGRAMS / "bench-direct", test, count).stdout)

    def containers(self, test: str, size: int, count: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            return float(run(PROGRAMS / "bench-pair", test, size, count, *self.cpus, folder).stdout)

    def machine(self, test: str, size: int, count: int) -> float:
        return float(run(PROGRAMS / "bench-machine", test, size, count, *self.cpus).stdout)

    def are_cpus_near(self) -> bool:
        return self.machine("line", 0, 30) < NEAR

    def threads(self, place: str, threads: int, count: int) -> float:
        cpus = ",".join(map(str, self.cpus))
        return float(run("taskset", "-c", cpus, PROGRAMS / "bench-threads", place, threads, count).stdout)

    def oversubscribed_pingpong(self, count: int, *options: str) -> float:
        """A round trip of ibv_rc_pingpong, with both sides and a busy loop on one CPU."""
        cpu = self.cpus[0]
        program = [PROGRAMS / "verbsmith", "run", "--", "ibv_rc_pingpong", "-g", 1, "-n", count, *options]
        with subprocess.Popen(["taskset", "-c", str(cpu), "sh", "-c", "while :; do :; done"]) as busy:
            try:
                output = Meters([cpu, cpu])._converse(program)
            finally:
                busy.kill()
        [microseconds] = re.findall(r"([\d.]+) usec/iter", output)
        return float(microseconds)

    def system_calls(self, round_trips: int) -> int:
        program = [PROGRAMS / "bench-pair", "latency", 8, round_trips, *self.cpus]
        counts = run("strace", "--follow-forks", "--summary-only", "--summary-columns=calls", *program).stderr
        return int(counts.splitlines()[-1].split()[0])

    def ucx(self, test: str, size: int, count: int, in_heap: bool = False) -> float:
        """UCX allocates the buffers in shared memory, unless they are `in_heap`, as a program's own are."""
        memory = ["UCX_ALLOC_PRIO=heap"] if in_heap else []
        program = ["env", "UCX_TLS=posix,cma,self", *memory, "ucx_perftest"]
        output = self._converse(program, "-t", test, "-s", size, "-n", count, "-w", count // 10, "-vf")
        [final] = csv.DictReader(line for line in output.splitlines() if line.count(",") > 5)
        # Its time has only three decimals. A latency test's rate counts each direction as a message.
        return 1e6 / float(final["overall_mr"])

    def perftest_latency(self, operation: str, count: int, device: str = "soft0") -> Latency:
        _, _, _, worst, median, mean, _, _, tail = self._perftest(f"ib_{operation}_lat", 8, count, device)
        return Latency(median, mean, tail, worst)

    def perftest_stream(self, operation: str, size: int, count: int, device: str) -> float:
        millions_a_second = self._perftest(f"ib_{operation}_bw", size, count, device)[4]
        return 1 / millions_a_second

    def _perftest(self, name: str, size: int, count: int, device: str) -> list[float]:
        launcher = [PROGRAMS / "verbsmith", "run", "--"] if device == "soft0" else []
        output = self._converse([*launcher, name, "-d", device, "-x", 1, "-F", "-s", size, "-n", count])
        [row] = re.findall(rf"^ {size}\s+{count}\s.*", output, re.MULTILINE)
        return [float(cell) for cell in row.split()]

    def _converse(self, program: Sequence[object], *client_options: object) -> str:
        """Runs a program as server and as client, each on its CPU, and gives the client's output."""
        port = free_port()
        client, server = (
            [str(word) for word in ("taskset", "-c", cpu, *program, "-p", port)] for cpu in self.cpus
        )
        with subprocess.Popen(server, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None and not is_listening(port):
                    time.sleep(0.02)
                output = run(*client, "127.0.0.1", *client_options).stdout
                process.wait(TIME_LIMIT)
            finally:
                process.kill()
        return output
