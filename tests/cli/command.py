"""Runs the `verbsmith` command, and reads what `verbsmith check` reports."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMAND = ROOT / "build/bin/verbsmith"
TRAFFIC = ["cm", "cq_ud", "cq_rc", "cq_xrc", "tso", "mlx5"]

once = pytest.mark.skipif(
    os.environ.get("VERBSMITH_DRIVER") == "system",
    reason="it sets its own driver, so the soft suite has run it",
)


def run(*arguments, profile=None, stdout=subprocess.PIPE, **variables):
    if profile is not None:
        variables |= {"VERBSMITH_DRIVER": "soft", "VERBSMITH_PROFILE": str(profile)}
    return subprocess.run(
        [COMMAND, *arguments],
        env=os.environ | variables,
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        timeout=120,
    )


def saved(folder, profile, encoding="utf-8"):
    path = folder / "profile.json"
    path.write_text(json.dumps(profile, indent=1), encoding=encoding, newline="\r\n")
    return path


class Report:
    """Of a finished `verbsmith check --json`."""

    def __init__(self, process):
        assert process.stdout, process.stderr
        self.document = json.loads(process.stdout)
        self.checks = self.document["checks"]
        self.status = process.returncode
        assert self.document["exit_status"] == self.status

    def __repr__(self):
        """Short, since pytest cuts the middle out of a long one."""
        failures = [f"{c['name']}: {c['reason']}" for c in self.checks if c["result"] == "failed"]
        return f"status {self.status}, failed: {failures}"

    def __getitem__(self, name):
        (check,) = (check for check in self.checks if check["name"] == name)
        return check

    def named(self, result, stage=None):
        return [c["name"] for c in self.checks if c["result"] == result and stage in (None, c["stage"])]

    def blames(self, name, reason, advice):
        """Asserts that the setup is found wrong, for this one cause."""
        assert (self.status, self.named("failed")) == (3, [name]), self
        assert reason in self[name]["reason"], self
        assert advice in self[name]["advice"], self
