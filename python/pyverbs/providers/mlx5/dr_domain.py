"""Software steering: a domain has tables, a table has matchers, and a matcher has rules."""

from __future__ import annotations

import os

from pyverbs._binding import native
from pyverbs.base import Resource
from pyverbs.device import Context
from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.pyverbs_error import PyverbsError


class DrDomain(Resource):
    """The tables for what a NIC receives, for what it sends, or for its switch. Closing it closes them."""

    def __init__(self, context: Context, domain_type: int) -> None:
        """Create it. `domain_type` is an `mlx5dv_dr_domain_type`."""
        self._create_(context, domain_type)
        self._depend_on_(context)

    @native
    def allow_duplicate_rules(self, allow: bool) -> None:
        """Say whether a rule may equal an earlier one, as it may at first."""

    @native(failure="DrDomain sync failed")
    def sync(
        self, flags: int = dv.MLX5DV_DR_DOMAIN_SYNC_FLAGS_SW | dv.MLX5DV_DR_DOMAIN_SYNC_FLAGS_HW
    ) -> None:
        """Wait until earlier changes are in force. `flags` are `mlx5dv_dr_domain_sync_flags`."""

    def dump(self, filepath: str | os.PathLike[str]) -> None:
        """Write all that it holds to a file, as the comma-separated text of libmlx5's debugging tools."""
        path, text = os.fspath(filepath), self._dump_()
        try:
            with open(path, "w", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise PyverbsError(f"Failed to write the dump to {path!r}", error.errno or -1) from None

    @native(failure="Domain dump failed")
    def _dump_(self) -> str: ...

    @native(failure="DrDomain creation failed")
    def _create_(self, context: Context, domain_type: int) -> None: ...
