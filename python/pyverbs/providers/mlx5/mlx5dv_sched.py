"""The tree of weights and limits by which an mlx5 card shares its port among QPs."""

from __future__ import annotations

import errno

from pyverbs._arguments import expect
from pyverbs._binding import field, native
from pyverbs._codecs import bits_of
from pyverbs.base import Resource, Struct
from pyverbs.device import Context
from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.pyverbs_error import PyverbsRDMAError


class Mlx5dvSchedAttr(Struct, c_type="mlx5dv_sched_attr"):
    """An element's parent, and what it gets of that one's bandwidth. The root has neither."""

    bw_share = field(doc="The weight among its siblings, if `flags` says so.")
    max_avg_bw = field(doc="The limit in Mbit/s, if `flags` says so.")
    flags = field(show=bits_of(dv.mlx5dv_sched_elem_attr_flags))
    comp_mask = field()
    _parent_: Mlx5dvSchedNode | None = None

    def __init__(
        self,
        parent_sched_node: Mlx5dvSchedNode | None = None,
        bw_share: int = 0,
        max_avg_bw: int = 0,
        flags: int = 0,
        comp_mask: int = 0,
    ) -> None:
        expect(parent_sched_node, Mlx5dvSchedNode, "Mlx5dvSchedAttr: parent_sched_node", or_none=True)
        self.bw_share, self.max_avg_bw, self.flags, self.comp_mask = bw_share, max_avg_bw, flags, comp_mask
        self._parent_ = parent_sched_node


class _Element(Resource):
    """What nodes and leaves share."""

    def __init__(self, context: Context, sched_attr: Mlx5dvSchedAttr) -> None:
        """Add it below the parent that `sched_attr` names. Closing that one closes it too."""
        expect(sched_attr, Mlx5dvSchedAttr, f"{type(self).__name__}: sched_attr")
        self._create_(context, sched_attr, sched_attr._parent_)
        self._attr_ = sched_attr
        self._depend_on_(context, sched_attr._parent_)

    def modify(self, sched_attr: Mlx5dvSchedAttr) -> None:
        """Change what the `flags` of `sched_attr` name. It must have the same parent."""
        expect(sched_attr, Mlx5dvSchedAttr, f"{type(self).__name__}.modify(): sched_attr")
        if sched_attr._parent_ is not self.sched_attr._parent_:
            raise PyverbsRDMAError("A scheduling element cannot move to another parent", errno.EINVAL)
        self._modify_(sched_attr)
        self._attr_ = sched_attr

    @property
    def sched_attr(self) -> Mlx5dvSchedAttr:
        """What it was created or last modified with."""
        self._check_open_()
        return self._attr_

    @property
    def bw_share(self) -> int:
        """That of `sched_attr`."""
        return self.sched_attr.bw_share

    @property
    def max_avg_bw(self) -> int:
        """That of `sched_attr`."""
        return self.sched_attr.max_avg_bw

    @property
    def flags(self) -> int:
        """Those of `sched_attr`."""
        return self.sched_attr.flags

    @property
    def comp_mask(self) -> int:
        """That of `sched_attr`."""
        return self.sched_attr.comp_mask

    def __str__(self) -> str:
        return (
            f"{type(self).__name__}:\n{self._attr_}" if self._is_open_ else f"<closed {type(self).__name__}>"
        )

    def _create_(self, context: Context, sched_attr: Mlx5dvSchedAttr, parent: Mlx5dvSchedNode | None) -> None:
        raise NotImplementedError

    def _modify_(self, sched_attr: Mlx5dvSchedAttr) -> None:
        raise NotImplementedError


class Mlx5dvSchedNode(_Element):
    """An inner element of the tree, or without a parent its root."""

    @native(failure="Failed to create sched node")
    def _create_(
        self, context: Context, sched_attr: Mlx5dvSchedAttr, parent: Mlx5dvSchedNode | None
    ) -> None: ...

    @native(failure="Failed to modify sched node")
    def _modify_(self, sched_attr: Mlx5dvSchedAttr) -> None: ...


class Mlx5dvSchedLeaf(_Element):
    """Where `Mlx5QP.modify_qp_sched_elem` hangs QPs. It stays on the card for as long as one does."""

    @native(failure="Failed to create sched leaf")
    def _create_(
        self, context: Context, sched_attr: Mlx5dvSchedAttr, parent: Mlx5dvSchedNode | None
    ) -> None: ...

    @native(failure="Failed to modify sched leaf")
    def _modify_(self, sched_attr: Mlx5dvSchedAttr) -> None: ...
