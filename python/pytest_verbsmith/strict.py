"""`--rdma-strict`: a test fails if strict mode reports a mistake during it, in any of its processes."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Generator, Iterator
from typing import Any

import pytest

OFF = "VERBSMITH_STRICT_OFF"
NOTICE = re.compile(r"strict: the rule .* is off.*|strict mode has no rule .*")


def _switch_off(patch: pytest.MonkeyPatch, rules: list[str]) -> None:
    if rules:
        patch.setenv(OFF, ",".join(filter(None, [os.environ.get(OFF), *rules])))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Iterator[None]:
    """The marker holds for the test's fixtures too, and for the programs that it starts."""
    with pytest.MonkeyPatch.context() as patch:
        _switch_off(patch, [rule for marker in item.iter_markers("rdma_strict_off") for rule in marker.args])
        yield


class StrictRun:
    """Reads the reports from the file to which every process adds its own."""

    def __init__(self, config: pytest.Config) -> None:
        if os.environ.get("VERBSMITH_DRIVER") == "system" and "libverbsmith" not in os.environ.get(
            "LD_PRELOAD", ""
        ):
            raise pytest.UsageError(
                "--rdma-strict needs the soft device or a card, and VERBSMITH_DRIVER is 'system'"
            )
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        patch.setenv("VERBSMITH_STRICT", "1")
        _switch_off(patch, config.getoption("rdma_strict_off"))
        # Each worker of pytest-xdist has a file of its own, or it would blame its tests for others' reports.
        self._copy_to = os.environ.get("VERBSMITH_STRICT_JSON")
        self._file = tempfile.NamedTemporaryFile(prefix="verbsmith-strict-")  # noqa: SIM115 - closed below
        config.add_cleanup(self._file.close)
        os.chmod(self._file.name, 0o622)  # a program may become another user
        patch.setenv("VERBSMITH_STRICT_JSON", self._file.name)
        self._notices: dict[str, None] = {}
        self._shown: list[str] = []
        self._check_settings()

    @staticmethod
    def _check_settings() -> None:
        from pyverbs.device import get_device_list
        from pyverbs.pyverbs_error import PyverbsError

        try:
            get_device_list()
        except (PyverbsError, OSError) as error:
            raise pytest.UsageError(f"--rdma-strict: {error}") from None

    def _new_reports(self) -> list[str]:
        lines = self._file.readlines()
        if lines and self._copy_to:
            with open(self._copy_to, "ab") as copy:
                copy.write(b"".join(lines))
        return [json.loads(line)["text"] for line in lines]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if not (text := "".join(self._new_reports())):
            return
        if report.failed:
            report.sections.append(("strict mode", text))
        else:
            report.outcome, report.longrepr = "failed", text
            vars(report).pop("wasxfail", None)  # with which a failure does not count

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """pytest does not show what a test that passes has written."""
        self._notices.update(dict.fromkeys(NOTICE.findall(report.capstderr)))
        if report.failed:
            self._shown += [report.longreprtext, *(text for _, text in report.sections)]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for notice in self._notices:
            terminalreporter.write_line(f"verbsmith: {notice}", yellow=True)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # The workers of pytest-xdist hand on all their reports, also those that have failed a test.
        rest = [
            text for text in self._new_reports() if not any(text.strip() in shown for shown in self._shown)
        ]
        if text := "".join(rest):
            print(f"\nOutside any test:\n{text}")
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
