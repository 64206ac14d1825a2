"""What Verbsmith adds beside the `pyverbs` package, which this distribution also provides."""

from __future__ import annotations

import os

from pyverbs import _native
from pyverbs._binding import native
from pyverbs.base import Resource
from verbsmith._blocking import Peer, Server, connect, listen
from verbsmith._core import PeerClosedError
from verbsmith._remote import RemoteSlice

__all__ = [
    "Faults",
    "Peer",
    "PeerClosedError",
    "RemoteSlice",
    "Server",
    "__version__",
    "connect",
    "convert_profile",
    "driver_name",
    "listen",
]

__version__: str = _native.version


@native
def driver_name() -> str:
    """Return "system" or "soft": the driver that VERBSMITH_DRIVER chose for this process."""


def convert_profile(source: str | os.PathLike[str]) -> tuple[str, list[str]]:
    """Return a profile as JSON, and notes on what it leaves open, as `verbsmith profile` prints them."""
    return _convert_profile(os.fspath(source))


@native
def _convert_profile(source: str) -> tuple[str, list[str]]: ...


class Faults(Resource):
    """Failures to rehearse on the soft device, in force in this process until it is closed or dropped."""

    _final_hits_ = 0

    def __init__(self, rules: str, seed: int = 0) -> None:
        """Take rules such as "drop:rate=0.05 duplicate:rate=0.05". Any other driver raises EOPNOTSUPP."""
        self._install_(rules, seed)

    @property
    def hits(self) -> int:
        """How often the rules have struck. It can still be read after `close()`."""
        return self._count_() if self._is_open_ else self._final_hits_

    def close(self) -> None:
        """Lift the rules: ports come up again, and a removed device can be opened anew."""
        self._final_hits_ = self.hits
        super().close()

    @native
    def _install_(self, rules: str, seed: int) -> None: ...

    @native
    def _count_(self) -> int: ...
