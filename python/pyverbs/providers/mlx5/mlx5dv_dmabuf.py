"""Regions of dma-bufs that an mlx5 card reaches in its own ways."""

from __future__ import annotations

from pyverbs._binding import native
from pyverbs.mr import DmaBufMR
from pyverbs.pd import PD


class Mlx5DmaBufMR(DmaBufMR):
    """A region of a dma-buf, which work requests address from `iova`."""

    def __init__(
        self,
        pd: PD,
        offset: int,
        length: int,
        iova: int = 0,
        fd: int | None = None,
        access: int = 0,
        mlx5_access: int = 0,
    ) -> None:
        """Register part of the dma-buf `fd`. `mlx5_access` may be MLX5DV_REG_DMABUF_ACCESS_DATA_DIRECT."""
        self._register_mlx5_(pd, offset, length, iova, fd, access, mlx5_access)
        assert fd is not None
        self._remember_(pd, fd, offset)

    @native(failure="Failed to register a mlx5 dma-buf MR")
    def _register_mlx5_(
        self, pd: PD, offset: int, length: int, iova: int, fd: int | None, access: int, mlx5_access: int
    ) -> None: ...
