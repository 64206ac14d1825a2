"""The addresses and parameters of pyverbs.cmid."""

from __future__ import annotations

import errno
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any, overload

from pyverbs import librdmacm_enums as ce
from pyverbs._arguments import expect, whole
from pyverbs._binding import Buffer, field, link, native
from pyverbs.base import Resource, Struct
from pyverbs.pyverbs_error import PyverbsTimeoutError, PyverbsUserError

Service = str | int | None

_ONE_NODE = ("node", "service", "port_space", "flags")
_ONE_SERVICE = ("src", "dst", "service", "port_space", "flags")
_NEWEST = ("src", "dst", "src_service", "dst_service", "port_space", "flags")
_MAX_PRIVATE_DATA = 255


def _spelling(args: tuple[object, ...], keywords: set[str]) -> tuple[str, ...]:
    """Return the parameters of the release that a call of AddrInfo was written for."""
    if keywords & {"src_service", "dst_service"}:
        return _NEWEST
    if "node" in keywords:
        return _ONE_NODE
    names_two_hosts = bool(keywords & {"src", "dst"})
    if "service" in keywords:
        return _ONE_SERVICE if names_two_hosts or len(args) > 1 else _ONE_NODE
    first_integer = next((index for index, value in enumerate(args) if isinstance(value, int)), None)
    match args:
        case [_, _, _, *_] if first_integer == _ONE_SERVICE.index("port_space"):
            return _ONE_SERVICE
        case [_, _, int(), *_] | [_, int(), *_]:
            return _ONE_NODE
        case [_, str(second)] if second.isdecimal():
            return _ONE_NODE
    return _NEWEST


def _name_arguments(args: tuple[object, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = _spelling(args, set(kwargs))
    if len(args) > len(names):
        raise TypeError(f"AddrInfo({', '.join(names)}) takes {len(names)} arguments, not {len(args)}")
    for keyword in kwargs:
        if keyword not in names[len(args) :]:
            raise TypeError(
                f"AddrInfo({', '.join(names)}) got an unexpected or repeated argument '{keyword}'"
            )
    return dict(zip(names, args, strict=False)) | kwargs


def _service_text(service: Service) -> str | None:
    return str(service) if isinstance(service, int) else service


def _look_up(resolve: Callable[[], None], timeout: float | None) -> None:
    """The system's resolver cannot be interrupted, so a limit takes a thread that can be left behind."""
    if timeout is None:
        return resolve()
    outcome: futures.Future[None] = futures.Future()

    def run() -> None:
        try:
            resolve()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="AddrInfo", daemon=True).start()
    if not futures.wait([outcome], min(timeout, threading.TIMEOUT_MAX)).done:
        raise PyverbsTimeoutError(
            "Failed to get Address Info: the resolver has not answered", errno.ETIMEDOUT
        )
    return outcome.result()


class AddrInfo(Resource):
    """Resolved addresses: with RAI_PASSIVE the one to bind, otherwise a destination and perhaps a source."""

    @overload
    def __init__(
        self,
        src: str | None = None,
        dst: str | None = None,
        src_service: Service = None,
        dst_service: Service = None,
        port_space: int = 0,
        flags: int = 0,
        *,
        timeout: float | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self,
        src: str | None = None,
        dst: str | None = None,
        service: Service = None,
        port_space: int = 0,
        flags: int = 0,
        *,
        timeout: float | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self,
        node: str | None = None,
        service: Service = None,
        port_space: int = 0,
        flags: int = 0,
        *,
        timeout: float | None = None,
    ) -> None: ...
    def __init__(self, *args: object, timeout: float | None = None, **kwargs: object) -> None:
        """Resolve names, or IPv4 or IPv6 addresses. It takes the parameters of any release of pyverbs.

        (src, dst, src_service, dst_service, port_space, flags)
        (src, dst, service, port_space, flags)
        (node, service, port_space, flags)
        """
        given = _name_arguments(args, kwargs)
        flags = whole(given.get("flags", 0), "AddrInfo: flags", 31)
        side = "src" if flags & ce.RAI_PASSIVE else "dst"
        given.setdefault(side, given.get("node"))
        given.setdefault(f"{side}_service", given.get("service"))
        texts = [_service_text(given.get(name)) for name in ("src_service", "dst_service")]
        source, destination, space = given.get("src"), given.get("dst"), given.get("port_space", 0)
        _look_up(lambda: self._resolve_(source, destination, texts[0], texts[1], space, flags), timeout)

    def get_addrinfo(
        self,
        src: str | None = None,
        dst: str | None = None,
        src_service: Service = None,
        dst_service: Service = None,
        port_space: int = 0,
        flags: int = 0,
        *,
        timeout: float | None = None,
    ) -> None:
        """Resolve other addresses in place of these. If that fails, these stay."""
        found = AddrInfo(
            src,
            dst,
            src_service=src_service,
            dst_service=dst_service,
            port_space=port_space,
            flags=flags,
            timeout=timeout,
        )
        if self._is_open_:
            self._assign_(found)
        else:
            self._open_as_(found)

    @native
    def _assign_(self, other: AddrInfo) -> None: ...

    @native
    def _open_as_(self, other: AddrInfo) -> None: ...

    @native(failure="Failed to get Address Info")
    def _resolve_(
        self,
        src: str | None,
        dst: str | None,
        src_service: str | None,
        dst_service: str | None,
        port_space: int,
        flags: int,
    ) -> None: ...

    @native
    def _is_passive_(self) -> bool: ...

    @native
    def _port_space_(self) -> int: ...


class ConnParam(Struct, c_type="rdma_conn_param"):
    """One side's terms for a connection."""

    __slots__ = ("_data_",)
    responder_resources = field(doc="Reads and atomics that the peer may have in flight.")
    initiator_depth = field(doc="Reads and atomics that this side may have in flight.")
    flow_control = field()
    retry_count = field()
    rnr_retry_count = field(doc="How often the peer resends when it finds no receive; 7 means for ever.")
    srq = field()
    qpn = field("qp_num", doc="The number of a QP that the program manages itself.")

    def __init__(
        self,
        resources: int = 1,
        depth: int = 1,
        flow_control: int = 0,
        retry: int = 5,
        rnr_retry: int = 5,
        srq: int = 0,
        qp_num: int = 0,
        data_len: int = 0,
    ) -> None:
        """Set the fields. `data_len` has no effect: `set_private_data` makes the room that it needs."""
        whole(data_len, "ConnParam: data_len", 8)
        self.responder_resources, self.initiator_depth, self.flow_control = resources, depth, flow_control
        self.retry_count, self.rnr_retry_count, self.srq, self.qpn = retry, rnr_retry, srq, qp_num

    @property
    def private_data(self) -> bytes:
        """What `set_private_data` was given."""
        return getattr(self, "_data_", b"")

    def set_private_data(self, data: str | Buffer) -> None:
        """Set the bytes for the peer: at most 56 to connect and 196 to accept; for datagrams 180 and 136."""
        raw = data.encode() if isinstance(data, str) else memoryview(data).tobytes()
        if len(raw) > _MAX_PRIVATE_DATA:
            raise PyverbsUserError(
                f"{len(raw)} bytes of private data are too many: the limit is 56 to connect and 196 to accept"
            )
        self._data_ = raw


class JoinMCAttrEx(Struct, c_type="rdma_cm_join_mc_attr_ex"):
    """A multicast group, and how to join it."""

    __slots__ = ("_links_",)
    comp_mask = field()
    join_flags = field()
    addr = link(AddrInfo, doc="The group.")

    def __init__(self, addr: AddrInfo, comp_mask: int = 0, join_flags: int = 0) -> None:
        expect(addr, AddrInfo, "JoinMCAttrEx: addr")
        self.addr, self.comp_mask, self.join_flags = addr, comp_mask, join_flags
