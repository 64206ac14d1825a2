"""The rules of software steering."""

from __future__ import annotations

from collections.abc import Iterable

from pyverbs._binding import native
from pyverbs.base import Resource
from pyverbs.providers.mlx5._packed import items
from pyverbs.providers.mlx5.dr_action import DrAction
from pyverbs.providers.mlx5.dr_matcher import DrMatcher
from pyverbs.providers.mlx5.mlx5dv_flow import Mlx5FlowMatchParameters


class DrRule(Resource):
    """Runs `actions`, in their order, on the packets that equal `value` under the matcher's mask."""

    def __init__(
        self, matcher: DrMatcher, value: Mlx5FlowMatchParameters, actions: Iterable[DrAction] | None = None
    ) -> None:
        listed = items(() if actions is None else actions, DrAction, "DrRule: actions")
        self._create_(matcher, Mlx5FlowMatchParameters._of_(value, "DrRule: value"), listed)
        self._depend_on_(matcher, *listed)

    @native(failure="DrRule creation failed")
    def _create_(self, matcher: DrMatcher, value: bytes, actions: tuple[DrAction, ...]) -> None: ...
