"""The tables of software steering."""

from __future__ import annotations

from pyverbs._binding import native
from pyverbs.base import Resource
from pyverbs.providers.mlx5.dr_domain import DrDomain


class DrTable(Resource):
    """A flow table. Packets begin at level 0. Closing it closes its matchers, and the actions to it."""

    def __init__(self, domain: DrDomain, level: int) -> None:
        self._create_(domain, level)
        self._depend_on_(domain)

    @native(failure="DrTable creation failed")
    def _create_(self, domain: DrDomain, level: int) -> None: ...
