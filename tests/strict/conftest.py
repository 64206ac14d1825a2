import json
import pathlib
import subprocess
import tempfile

import pytest
from fixtures import launcher, mpi_program, namespace  # noqa: F401 - pytest finds them here
from launch import BUILD

SOURCES = sorted(pathlib.Path(__file__).parent.glob("*.c"))


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    program = tmp_path_factory.mktemp("strict") / "cases"
    libraries = ["-libverbs", "-lrdmacm", "-lefa"]
    subprocess.run(["cc", "-g", "-O1", "-w", *SOURCES, *libraries, "-o", program], check=True)
    return program


@pytest.fixture
def strictly(launcher, tmp_path):  # noqa: F811
    """Runs a program under --strict, in a folder on a disk. Gives its status, its output and its reports."""

    def run(*program, flags=(), **options):
        file = tmp_path / "reports.json"
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:
            flags = ["--strict", "--strict-json", file, *flags]
            process = launcher.start(*program, flags=flags, cwd=folder, **options)
            status = process.status()
        lines = file.read_text().splitlines() if file.exists() else []
        return status, process.output, [json.loads(line) for line in lines]

    return run
