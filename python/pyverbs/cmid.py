"""The connection manager."""

from __future__ import annotations

import sys
import weakref
from collections import deque
from typing import TypeVar

from pyverbs import libibverbs_enums as e
from pyverbs import librdmacm_enums as ce
from pyverbs._arguments import expect, whole
from pyverbs._binding import Attribute, Buffer, accessor, converted, field, native
from pyverbs._cm_attributes import AddrInfo, ConnParam, JoinMCAttrEx, Service, _service_text
from pyverbs._codecs import Nested, one_of
from pyverbs.addr import AH, AHAttr
from pyverbs.base import Resource, Struct
from pyverbs.cq import CQEX, WC, BaseCQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsUserError
from pyverbs.qp import ECE, QPAttr, QPInitAttr
from pyverbs.srq import SRQ

__all__ = ["CMID", "AddrInfo", "CMEvent", "CMEventChannel", "ConnParam", "JoinMCAttrEx", "UDParam"]

R = TypeVar("R", bound=Resource)


class CMEventChannel(Resource, c_type="rdma_event_channel"):
    """Where the events of asynchronous CMIDs arrive."""

    fd = field()

    def __init__(self) -> None:
        self._create_()
        self._ids_: weakref.WeakValueDictionary[int, CMID] = weakref.WeakValueDictionary()

    @native
    def fileno(self) -> int:
        """Return a descriptor that is readable while an event waits, for `select` and asyncio."""

    @native(failure="Failed to create CMEventChannel")
    def _create_(self) -> None: ...


class CMEvent(Resource):
    """A copy of an event. Holding one delays nothing."""

    event_type: Attribute[int] = accessor(
        "int", doc="An `RDMA_CM_EVENT_*`.", show=one_of(ce.rdma_cm_event_type)
    )
    status: Attribute[int] = accessor(
        "int", doc="0, a negative errno, or the reason for a rejection.", show=str
    )
    private_data: Attribute[bytes] = accessor("bytes", doc="What the peer sent along, padded with zeros.")

    def __init__(self, channel: CMEventChannel, *, timeout: float | None = None) -> None:
        """Wait for the channel's next event."""
        if self._is_open_:  # before an event is taken, and so lost
            raise PyverbsUserError("The CMEvent is open already")
        own, listener = self._take_(channel, timeout)
        self._channel_ = channel
        is_request = self.event_type == ce.RDMA_CM_EVENT_CONNECT_REQUEST
        self._id_ = None if is_request else channel._ids_.get(own)
        self._listener_ = channel._ids_.get(listener)

    @property
    def id(self) -> CMID | None:
        """The CMID that it is about. A request has none until `CMID(creator=event)` is made."""
        return self._id_

    @property
    def listen_id(self) -> CMID | None:
        """The listener that a request came to."""
        return self._listener_

    @native
    def ack_cm_event(self) -> None:
        """Finish with the event. A request for which no CMID was made is rejected."""

    @native
    def event_str(self) -> str:
        """Return the name of `event_type`."""

    @native(failure="Failed to create CMEvent")
    def _take_(self, channel: CMEventChannel, timeout: float | None) -> tuple[int, int]: ...


class UDParam(Struct, c_type="rdma_ud_param"):
    """Where to send datagrams for a service or a multicast group."""

    __slots__ = ()
    qp_num = field()
    qkey = field()
    ah_attr = converted(Nested(AHAttr))

    def __init__(self, cm_event: CMEvent) -> None:
        """Read it from an ESTABLISHED or MULTICAST_JOIN event."""
        self._copy_(cm_event)

    @native
    def _copy_(self, cm_event: CMEvent) -> None: ...


class CMID(Resource, c_type="rdma_cm_id"):
    """The connection manager's counterpart of a socket.

    One made from an AddrInfo is synchronous: each call returns when its step is done, and after a timeout the
    same call goes on waiting. The calls of one on a CMEventChannel return at once, and lead to events.
    """

    port_num = field()
    qpn: Attribute[int | None] = accessor("int", doc="The number of its QP, or None.", show=str)
    local_address: Attribute[tuple[str, int] | None] = accessor(
        "tuple", doc="Host and port, or None.", show=str
    )
    peer_address: Attribute[tuple[str, int] | None] = accessor(
        "tuple", doc="Host and port, or None.", show=str
    )
    private_data: Attribute[bytes] = accessor(
        "bytes", doc="What the peer sent with its request or its answer."
    )
    _is_empty_ = False
    _channel_: CMEventChannel | None = None
    _context_: Context | None = None
    _pd_: PD | None = None
    _given_pd_: PD | None = None
    _qp_init_attr_: QPInitAttr | None = None

    def __init__(
        self,
        creator: AddrInfo | CMEventChannel | CMEvent | None = None,
        qp_init_attr: QPInitAttr | None = None,
        pd: PD | None = None,
        port_space: int = ce.RDMA_PS_TCP,
        listen_id: CMID | None = None,
    ) -> None:
        """Make an endpoint for an address, an id in `port_space` on a channel, or that of a request.

        An endpoint is bound if the address is passive, and else ready to connect. With `qp_init_attr` it has
        a QP of the address's type, or gives one to each request.
        """
        expect(creator, (AddrInfo, CMEventChannel, CMEvent), "CMID: creator", or_none=True)
        expect(qp_init_attr, QPInitAttr, "CMID: qp_init_attr", or_none=True)
        expect(pd, PD, "CMID: pd", or_none=True)
        expect(listen_id, CMID, "CMID: listen_id", or_none=True)
        if self._is_open_:
            raise PyverbsUserError("The CMID is open already")
        if creator is None:
            self._is_empty_ = True
        elif isinstance(creator, CMEventChannel):
            self._create_(creator, port_space)
            self._attach_(creator, pd)
        elif isinstance(creator, CMEvent):
            self._claim_(creator)
            listener = creator.listen_id
            self._attach_(creator._channel_, pd or (listener._given_pd_ if listener else None))
            creator._id_ = self
        else:
            self._create_(None, creator._port_space_())
            try:
                self._attach_(None, pd)
                self._set_up_endpoint_(creator, qp_init_attr and _copy_of(qp_init_attr))
            except BaseException:
                self.close()
                raise

    @property
    def event_channel(self) -> CMEventChannel | None:
        """Its channel, or None if it is synchronous."""
        return self._channel_

    @property
    def context(self) -> Context | None:
        """A view of its device's context, or None while it has no device."""
        if self._is_empty_ or not self._has_device_():
            return None
        if self._context_ is None or not self._context_._is_open_:
            self._context_ = self._own_(Context._blank_())
            self._view_context_(self._context_)
        return self._context_

    @property
    def pd(self) -> PD | None:
        """The PD that it was given, or a view of the one that its device's CMIDs share, or None."""
        context = self.context
        if self._given_pd_ is not None or context is None:
            return self._given_pd_
        if self._pd_ is None or not self._pd_._is_open_:
            self._pd_ = PD._blank_(context)
            self._view_pd_(self._pd_)
        return self._pd_

    @property
    def dev_name(self) -> str | None:
        """The name of its device, or None."""
        context = self.context
        return context.name if context else None

    @native
    def fileno(self) -> int:
        """Return a descriptor that is readable when there is news: a request, say, or a disconnect."""

    def resolve_addrinfo(
        self,
        node: str | None = None,
        service: Service = None,
        port_space: int = 0,
        flags: int = 0,
        *,
        timeout: float | None = None,
    ) -> None:
        """Look up a host and a service, which ends in an ADDRINFO_RESOLVED or ADDRINFO_ERROR event.

        `timeout` does not cover the system's resolver. If librdmacm or the kernel is too old, it raises with
        EOPNOTSUPP.
        """
        self._resolve_addrinfo_(node, _service_text(service), port_space, flags, timeout)

    def query_addrinfo(self) -> AddrInfo:
        """Take the result of `resolve_addrinfo`, which makes room for the next."""
        info = AddrInfo._blank_()
        self._query_addrinfo_(info)
        return info

    @native(failure="Failed to Bind ID")
    def bind_addr(self, lai: AddrInfo) -> None:
        """Bind to the source address. Port 0 picks a free one.

        The kernel takes a loopback address for a wildcard: a CMID that listens at 127.0.0.1 or ::1 gets
        requests from every host. `verbsmith.listen` turns those away.
        """

    @native(failure="Failed to Resolve Address")
    def resolve_addr(self, rai: AddrInfo, timeout_ms: int = 2000, *, timeout: float | None = None) -> None:
        """Find the device that reaches the destination. `timeout`, in seconds, overrides `timeout_ms`."""

    @native(failure="Failed to Resolve Route")
    def resolve_route(self, timeout_ms: int = 2000, *, timeout: float | None = None) -> None:
        """Find the path to the resolved destination. `timeout`, in seconds, overrides `timeout_ms`."""

    @native(failure="Listen Failed")
    def listen(self, backlog: int = 0) -> None:
        """Take requests from now on: from every host, even at a loopback address."""

    def get_request(self, *, timeout: float | None = None) -> CMID:
        """Wait for a request, and return a new CMID that can accept or reject it."""
        request = CMID._blank_()
        self._next_request_(request, timeout)
        request._attach_(None, self._given_pd_)
        if self._qp_init_attr_ is not None:
            request._make_qp_(_copy_of(self._qp_init_attr_), e.IBV_QPT_RC)
        return request

    def connect(self, param: ConnParam | None = None, *, timeout: float | None = None) -> None:
        """Ask the peer for a connection. Without `param`, both retry counts are 7."""
        self._connect_(param, getattr(param, "private_data", b""), timeout)

    def accept(self, param: ConnParam | None = None, *, timeout: float | None = None) -> None:
        """Accept the request that this CMID stands for. Without `param`, the peer retries for ever."""
        self._accept_(param, getattr(param, "private_data", b""), timeout)

    @native(failure="Failed to Reject Connection")
    def reject(self, private_data: str | Buffer | None = None) -> None:
        """Refuse the request, with at most 148 bytes for the peer."""

    @native(failure="Failed to Complete an active connection request")
    def establish(self) -> None:
        """Confirm a CONNECT_RESPONSE, once the QP that the program manages itself is ready."""

    @native(failure="Failed to Disconnect")
    def disconnect(self) -> None:
        """Flush the QP and tell the peer, without waiting for its answer."""

    def join_multicast(
        self,
        addr: AddrInfo | None = None,
        mc_attr: JoinMCAttrEx | None = None,
        context: int = 0,
        *,
        timeout: float | None = None,
    ) -> None:
        """Join the group that `mc_attr` describes, or that at `addr` as a full member, and attach the QP."""
        expect(mc_attr, JoinMCAttrEx, "CMID.join_multicast(): mc_attr", or_none=True)
        if mc_attr is not None:
            self._join_(mc_attr.addr, mc_attr.comp_mask, mc_attr.join_flags, context, timeout)
        elif addr is not None:
            mask = ce.RDMA_CM_JOIN_MC_ATTR_ADDRESS | ce.RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS
            self._join_(addr, mask, ce.RDMA_MC_JOIN_FLAG_FULLMEMBER, context, timeout)
        else:
            raise PyverbsUserError("Joining a multicast group needs addr or mc_attr")

    @native(failure="Failed to leave multicast")
    def leave_multicast(self, addr: AddrInfo) -> None:
        """Leave a group, and detach the QP."""

    def set_option(self, level: int, optname: int, optval: int | Buffer, optlen: int) -> None:
        """Set an option to an integer of `optlen` bytes, or to the first `optlen` bytes of a buffer."""
        size = whole(optlen, "CMID.set_option(): optlen", 16)
        if isinstance(optval, int):
            value = whole(optval, "CMID.set_option(): optval", 8 * size).to_bytes(size, sys.byteorder)
        else:
            value = memoryview(optval).tobytes()[:size]
        self._set_option_(level, optname, value)

    @native(failure="Failed to set local ECE")
    def set_local_ece(self, ece: ECE) -> None:
        """Offer the peer a vendor's options, for a QP that the program manages itself."""

    @native(failure="Failed to get remote ECE")
    def get_remote_ece(self) -> ECE:
        """Return the options that the peer offered."""

    def create_qp(self, qp_init: QPInitAttr) -> None:
        """Make the QP that this CMID takes through its states, and any CQ that `qp_init` lacks."""
        expect(qp_init, QPInitAttr, "CMID.create_qp(): qp_init")
        # UD is only QPInitAttr's default. The port space decides whether the QP is one.
        self._make_qp_(qp_init, e.IBV_QPT_RC if qp_init.qp_type == e.IBV_QPT_UD else qp_init.qp_type)

    @native(failure="Failed to query QP")
    def query_qp(self, attr_mask: int) -> tuple[QPAttr, QPInitAttr]:
        """Return at least the attributes that `attr_mask` names, and those that the QP was created with."""

    @native(failure="Failed to get QP attributes")
    def init_qp_attr(self, qp_state: int) -> tuple[QPAttr, int]:
        """Return the attributes and the mask that take a QP of the program's own to INIT, RTR or RTS."""

    def reg_msgs(self, size: int) -> MR:
        """Return a new MR for sending and receiving."""
        return self._own_(MR(self, size, e.IBV_ACCESS_LOCAL_WRITE))

    def reg_read(self, size: int = 0) -> MR:
        """Return a new MR that the peer may also read."""
        return self._own_(MR(self, size, e.IBV_ACCESS_REMOTE_READ))

    def reg_write(self, size: int = 0) -> MR:
        """Return a new MR that the peer may also write."""
        return self._own_(MR(self, size, e.IBV_ACCESS_REMOTE_WRITE))

    @native(failure="Failed to Post Receive")
    def post_recv(self, mr: MR, length: int | None = None) -> None:
        """Post the first `length` bytes of the MR, or with None or 0 all of it, to receive a message."""

    @native(failure="Failed to Post Send")
    def post_send(self, mr: MR, flags: int = e.IBV_SEND_SIGNALED, length: int | None = None) -> None:
        """Send the first `length` bytes of the MR, or with None or 0 all of it."""

    @native(failure="Failed to Post Send")
    def post_ud_send(
        self, mr: MR, ah: AH, rqpn: int = 0, flags: int = e.IBV_SEND_SIGNALED, length: int | None = None
    ) -> None:
        """Send them as a datagram to the QP `rqpn` at the end of `ah`."""

    @native(failure="Failed to Post Read")
    def post_read(self, mr: MR, length: int, remote_addr: int, rkey: int, flags: int = 0) -> None:
        """Read the peer's memory into the start of the MR."""

    @native(failure="Failed to Post Write")
    def post_write(self, mr: MR, length: int, remote_addr: int, rkey: int, flags: int = 0) -> None:
        """Write the start of the MR to the peer's memory."""

    @native(failure="Failed to retrieve send completion")
    def get_send_comp(self, *, timeout: float | None = None) -> WC:
        """Wait for a completion of the send queue. It ends at a disconnect, as `get_recv_comp` does."""

    @native(failure="Failed to retrieve receive completion")
    def get_recv_comp(self, *, timeout: float | None = None) -> WC:
        """Wait for a completion of the receive queue.

        If the peer of a synchronous CMID disconnects, posted requests are flushed, and then it raises.
        """

    def _require_context_(self) -> Context:
        return _required(self.context)

    def _require_pd_(self) -> PD:
        return _required(self.pd)

    def _attach_(self, channel: CMEventChannel | None, pd: PD | None) -> None:
        if pd is not None:
            self._set_pd_(pd)
        if channel is not None:
            channel._ids_[self._address_()] = self
        self._channel_, self._given_pd_ = channel, pd
        self._depend_on_(channel, pd)

    def _set_up_endpoint_(self, address: AddrInfo, qp_init_attr: QPInitAttr | None) -> None:
        if address._is_passive_():
            self.bind_addr(address)
            self._qp_init_attr_ = qp_init_attr
            return
        self.resolve_addr(address)
        self.resolve_route()
        if qp_init_attr is not None:
            self._make_qp_(qp_init_attr, e.IBV_QPT_RC)

    def _make_qp_(self, attr: QPInitAttr, qp_type: int) -> None:
        extended = [cq if isinstance(cq, CQEX) else None for cq in (attr.send_cq, attr.recv_cq)]
        self._create_qp_(attr, qp_type, attr.send_cq, attr.recv_cq, attr.srq, *extended)
        self._depend_on_(attr.send_cq, attr.recv_cq, attr.srq)
        # What posted requests use. A queue has no more of them outstanding than it has room for.
        self._sends_: deque[object] = deque(maxlen=attr.cap.max_send_wr)
        self._receives_: deque[object] = deque(
            maxlen=attr.srq.query().max_wr if attr.srq else attr.cap.max_recv_wr
        )

    def _own_(self, child: R) -> R:
        """Close `child` with this CMID, but without the cycle that would leave a port to the collector."""
        child._depend_on_(self)
        child._parents_ = child._parents_[:-1]
        return child

    @native(failure="Failed to create CM ID")
    def _create_(self, channel: CMEventChannel | None, port_space: int) -> None: ...

    @native
    def _claim_(self, creator: CMEvent) -> None: ...

    @native(failure="Failed to Resolve AddrInfo")
    def _resolve_addrinfo_(
        self, node: str | None, service: str | None, port_space: int, flags: int, timeout: float | None
    ) -> None: ...

    @native(failure="Failed to Query AddrInfo")
    def _query_addrinfo_(self, info: AddrInfo) -> None: ...

    @native(failure="Failed to get request")
    def _next_request_(self, request: CMID, timeout: float | None) -> None: ...

    @native
    def _set_pd_(self, pd: PD) -> None: ...

    @native
    def _has_device_(self) -> bool: ...

    @native
    def _view_context_(self, view: Context) -> None: ...

    @native(failure="Failed to allocate PD")
    def _view_pd_(self, view: PD) -> None: ...

    @native(failure="Failed to Create QP")
    def _create_qp_(
        self,
        qp_init: QPInitAttr,
        qp_type: int,
        scq: BaseCQ | None,
        rcq: BaseCQ | None,
        srq: SRQ | None,
        extended_scq: CQEX | None,
        extended_rcq: CQEX | None,
    ) -> None: ...

    @native(failure="Failed to Connect")
    def _connect_(self, param: ConnParam | None, data: bytes, timeout: float | None) -> None: ...

    @native(failure="Failed to Accept Connection")
    def _accept_(self, param: ConnParam | None, data: bytes, timeout: float | None) -> None: ...

    @native(failure="Failed to Join multicast")
    def _join_(
        self, addr: AddrInfo | None, mask: int, flags: int, context: int, timeout: float | None
    ) -> None: ...

    @native(failure="Failed to set option")
    def _set_option_(self, level: int, optname: int, optval: bytes) -> None: ...


def _required(view: R | None) -> R:
    if view is None:
        raise PyverbsUserError(
            "The CMID has no device yet: bind it to a device's address, or resolve an address"
        )
    return view


def _copy_of(attr: QPInitAttr) -> QPInitAttr:
    return QPInitAttr(
        scq=attr.send_cq, rcq=attr.recv_cq, srq=attr.srq, cap=attr.cap, sq_sig_all=attr.sq_sig_all
    )
