"""The rings, doorbells and numbers behind ordinary objects, for programs that drive the card themselves."""

from __future__ import annotations

from pyverbs._arguments import whole
from pyverbs._binding import field, native
from pyverbs.base import PyverbsObject, Struct
from pyverbs.cq import BaseCQ
from pyverbs.pd import PD
from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.pyverbs_error import PyverbsUserError
from pyverbs.qp import QP
from pyverbs.srq import SRQ


class Mlx5DvPD(Struct, c_type="mlx5dv_pd"):
    """A PD as the firmware knows it."""

    __slots__ = ()
    pdn = field(doc="What commands name it by.")
    comp_mask = field()


class Mlx5DvCQ(Struct, c_type="mlx5dv_cq"):
    """A CQ's ring. The addresses are good while the CQ is open."""

    __slots__ = ()
    cqn = field(doc="What commands name it by.")
    buf = field(show=hex, doc="The address of the ring.")
    cqe_cnt = field()
    cqe_size = field()
    dbrec = field(show=hex, doc="The address of the doorbell record.")
    cq_uar = field(show=hex, doc="The address of the page through which it is armed.")
    comp_mask = field()


class Mlx5DvQP(Struct, c_type="mlx5dv_qp"):
    """A QP's parts. The four numbers are those of a raw packet QP. `comp_mask` says what was filled in."""

    __slots__ = ()
    rqn = field()
    sqn = field()
    tirn = field()
    tisn = field()
    uar_mmap_offset = field(show=hex)
    comp_mask = field()


class Mlx5DvSRQ(Struct, c_type="mlx5dv_srq"):
    """An SRQ's list of entries."""

    __slots__ = ()
    srqn = field(doc="What commands name it by.")
    stride = field(doc="The bytes of an entry.")
    head = field(doc="The first free entry.")
    tail = field(doc="The last free entry.")
    comp_mask = field()


class Mlx5DvObj(PyverbsObject):
    """What lies behind a PD, a CQ, a QP and an SRQ. Each attribute is None until `init_obj` has filled it."""

    _pd_: Mlx5DvPD | None = None
    _cq_: Mlx5DvCQ | None = None
    _qp_: Mlx5DvQP | None = None
    _srq_: Mlx5DvSRQ | None = None

    def __init__(
        self,
        obj_type: int | None = None,
        *,
        pd: PD | None = None,
        cq: BaseCQ | None = None,
        qp: QP | None = None,
        srq: SRQ | None = None,
        qp_comp_mask: int | None = None,
        srq_comp_mask: int | None = None,
    ) -> None:
        """Call `init_obj`, if there is an `obj_type`."""
        if obj_type is not None:
            self.init_obj(
                obj_type, pd=pd, cq=cq, qp=qp, srq=srq, qp_comp_mask=qp_comp_mask, srq_comp_mask=srq_comp_mask
            )

    def init_obj(
        self,
        obj_type: int,
        *,
        pd: PD | None = None,
        cq: BaseCQ | None = None,
        qp: QP | None = None,
        srq: SRQ | None = None,
        qp_comp_mask: int | None = None,
        srq_comp_mask: int | None = None,
    ) -> None:
        """Look into the objects whose bits of `mlx5dv_obj_type` are in `obj_type`. The masks default to all.

        From then on, libmlx5 leaves in that CQ the entries of a QP that is reset or closed.
        """
        wanted = whole(obj_type, "Mlx5DvObj: obj_type")
        given = {dv.MLX5DV_OBJ_PD: pd, dv.MLX5DV_OBJ_CQ: cq, dv.MLX5DV_OBJ_QP: qp, dv.MLX5DV_OBJ_SRQ: srq}
        present = sum(bit for bit, value in given.items() if value is not None)
        if not wanted or wanted & ~present:
            raise PyverbsUserError(
                f"obj_type is {wanted:#x}, but must name some of the pd, cq, qp and srq given"
            )
        if wanted & dv.MLX5DV_OBJ_PD:
            self._pd_ = _mlx5_expose_pd(pd)
        if wanted & dv.MLX5DV_OBJ_CQ:
            self._cq_ = _mlx5_expose_cq(cq)
        if wanted & dv.MLX5DV_OBJ_QP:
            self._qp_ = _mlx5_expose_qp(qp, qp_comp_mask or sum(dv.mlx5dv_qp_comp_mask))
        if wanted & dv.MLX5DV_OBJ_SRQ:
            self._srq_ = _mlx5_expose_srq(srq, srq_comp_mask or dv.MLX5DV_SRQ_MASK_SRQN)

    @property
    def dvpd(self) -> Mlx5DvPD | None:
        """Of the PD."""
        return self._pd_

    @property
    def dvcq(self) -> Mlx5DvCQ | None:
        """Of the CQ."""
        return self._cq_

    @property
    def dvqp(self) -> Mlx5DvQP | None:
        """Of the QP."""
        return self._qp_

    @property
    def dvsrq(self) -> Mlx5DvSRQ | None:
        """Of the SRQ."""
        return self._srq_


@native(failure="Failed to initialize Mlx5DvObj")
def _mlx5_expose_pd(pd: PD | None) -> Mlx5DvPD: ...


@native(failure="Failed to initialize Mlx5DvObj")
def _mlx5_expose_cq(cq: BaseCQ | None) -> Mlx5DvCQ: ...


@native(failure="Failed to initialize Mlx5DvObj")
def _mlx5_expose_qp(qp: QP | None, qp_comp_mask: int) -> Mlx5DvQP: ...


@native(failure="Failed to initialize Mlx5DvObj")
def _mlx5_expose_srq(srq: SRQ | None, srq_comp_mask: int) -> Mlx5DvSRQ: ...
