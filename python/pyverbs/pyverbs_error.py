"""The exceptions."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyverbs.cq import WC


class PyverbsError(Exception):
    """The base of all errors. `error_code` is an errno, or -1 if there is none."""

    def __init__(self, msg: str, error_code: int = -1) -> None:
        if error_code != -1:
            msg = f"{msg}. Errno: {error_code}, {os.strerror(abs(error_code))}"
        super().__init__(msg)
        self._error_code = error_code

    @property
    def error_code(self) -> int:
        """The errno."""
        return self._error_code


class PyverbsRDMAError(PyverbsError):
    """The device or its driver refused a call."""

    #: After a failed post, which request of the chain or which row was refused. Those before it were posted.
    position: int | None = None


class PyverbsTimeoutError(PyverbsRDMAError, TimeoutError):
    """A wait reached its `timeout`."""


class PyverbsCompletionError(PyverbsRDMAError):
    """A work request failed. The message names the status, its likely causes and the peer."""

    #: The completion. Its `status` is no errno, so `error_code` is -1.
    wc: WC


class PyverbsDevxError(PyverbsRDMAError):
    """The firmware of an mlx5 card refused a command."""

    #: That of the command.
    opcode: int
    #: The kind of refusal, such as 3 for a bad parameter.
    status: int
    #: Tells NVIDIA which check of the firmware failed.
    syndrome: int


class PyverbsUserError(PyverbsError):
    """A call that cannot be right, such as one on a closed object. It never reached the device."""
