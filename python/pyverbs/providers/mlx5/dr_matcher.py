"""The matchers of software steering."""

from __future__ import annotations

from pyverbs._binding import native
from pyverbs.base import Resource
from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.providers.mlx5.dr_table import DrTable
from pyverbs.providers.mlx5.mlx5dv_flow import Mlx5FlowMatchParameters


class DrMatcher(Resource):
    """A mask that rules share. Closing it closes them."""

    def __init__(
        self, table: DrTable, priority: int, match_criteria_enable: int, mask: Mlx5FlowMatchParameters
    ) -> None:
        """The lowest `priority` wins, and `match_criteria_enable` names the parts of `mask` that count."""
        raw = Mlx5FlowMatchParameters._of_(mask, "DrMatcher: mask")
        self._create_(table, priority, match_criteria_enable, raw)
        self._depend_on_(table)

    @native(failure="Setting matcher layout failed")
    def set_layout(
        self, log_num_of_rules: int = 0, flags: int = dv.MLX5DV_DR_MATCHER_LAYOUT_NUM_RULE
    ) -> None:
        """Say how many rules to expect, as a power of two, and whether the matcher may grow."""

    @native(failure="DrMatcher creation failed")
    def _create_(self, table: DrTable, priority: int, match_criteria_enable: int, mask: bytes) -> None: ...
