"""What the verbs classes need of a CMID, whose own module imports theirs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:
    from pyverbs.device import Context
    from pyverbs.pd import PD


@runtime_checkable
class Endpoint(Protocol):
    """A creator that has a context and a PD of its own, once it is bound to a device."""

    def _require_context_(self) -> Context: ...

    def _require_pd_(self) -> PD: ...
