"""Devices, open contexts and device memory."""

from __future__ import annotations

import errno
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pyverbs import libibverbs_enums as e
from pyverbs._arguments import at_least, expect, whole
from pyverbs._binding import Buffer, field, native
from pyverbs._codecs import Nested
from pyverbs._device_attributes import *  # noqa: F403
from pyverbs._device_attributes import (
    AsyncEvent,
    CompCntrCaps,
    DeviceAttr,
    DeviceAttrEx,
    GIDEntry,
    PortAttr,
    QueryDeviceExInput,
)
from pyverbs._device_words import *  # noqa: F403
from pyverbs._device_words import guid_to_hex, translate_node_type, translate_transport_type
from pyverbs._endpoint import Endpoint
from pyverbs.addr import GID
from pyverbs.base import Importable, PyverbsCM, PyverbsObject, Resource, Struct
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError

if TYPE_CHECKING:
    from pyverbs.cmid import CMID


class Device(PyverbsObject):
    """An entry of `get_device_list`. As in pyverbs, the name is bytes."""

    def __init__(self, name: bytes, guid: int, node_type: int, transport_type: int, index: int) -> None:
        self._name_, self._guid_, self._index_ = name, guid, index
        self._node_type_, self._transport_type_ = node_type, transport_type

    @property
    def name(self) -> bytes:
        """What `Context(name=...)` takes."""
        return self._name_

    @property
    def guid(self) -> int:
        """The node GUID, in host byte order."""
        return self._guid_

    @property
    def node_type(self) -> int:
        """An `ibv_node_type`."""
        return self._node_type_

    @property
    def transport_type(self) -> int:
        """An `ibv_transport_type`."""
        return self._transport_type_

    @property
    def index(self) -> int:
        """The kernel's index of the device, or -1."""
        return self._index_

    def __str__(self) -> str:
        return (
            f"Device {self.name.decode()}, node type {translate_node_type(self.node_type)}, "
            f"transport type {translate_transport_type(self.transport_type)}, "
            f"guid {guid_to_hex(self.guid)}, index {self.index}"
        )


def get_device_list() -> list[Device]:
    """Return the devices of this process's driver."""
    return [Device(name.encode(), *rest) for name, *rest in _list_devices()]


def rdma_get_devices() -> list[Device]:
    """Return the devices that the connection manager can use, which is all of them."""
    return get_device_list()


@native(failure="Failed to get devices list")
def _list_devices() -> list[tuple[str, int, int, int, int]]: ...


class Context(Resource, c_type="ibv_context"):
    """An open device. Closing it closes everything that was made from it."""

    num_comp_vectors = field()
    cmd_fd = field(show=None)
    async_fd = field(show=None, doc="Readable while an asynchronous event waits.")

    def __init__(
        self,
        name: str | bytes | None = None,
        *,
        attr: object = None,
        cmid: CMID | None = None,
        cmd_fd: int | None = None,
        **ignored: object,
    ) -> None:
        """Open the device `name`, view the context of `cmid`, or import one by a duplicate of its `cmd_fd`.

        With a provider's `attr` the device is only found, and the provider's subclass opens it.
        """
        if cmid is not None:
            if not isinstance(cmid, Endpoint):
                raise TypeError(f"Context: cmid must be CMID, not {type(cmid).__name__}")
            self._share_(cmid._require_context_())
            self._depend_on_(cmid)
        elif cmd_fd is not None:
            self._import_(cmd_fd)
        elif name is None:
            raise PyverbsUserError("Device name must be provided")
        elif attr is None:
            self._open_(name)
        else:
            self._found_name_ = self._find_(name)

    @property
    def name(self) -> str:
        """The device's name."""
        return getattr(self, "_found_name_", None) or self._device_name_()

    @property
    def context(self) -> int:
        """The address of the `ibv_context`."""
        return self._address_()

    @native(failure="Failed to query device")
    def query_device(self) -> DeviceAttr:
        """Return the device's identity and limits."""

    @native(failure="Failed to query EX device")
    def query_device_ex(self, ex_input: QueryDeviceExInput | None = None) -> DeviceAttrEx:
        """Return the device's identity, limits and newer features."""

    @native(failure="Failed to find the inline limit")
    def query_inline_limit(self, qp_type: int = e.IBV_QPT_RC) -> int:
        """Return the largest `max_inline_data` that a small QP of that type is granted, found by trial."""

    @native(failure="Failed to query port")
    def query_port(self, port_num: int) -> PortAttr:
        """Return the state of a port. They count from 1."""

    @native(failure="Failed to query port speed")
    def query_port_speed(self, port_num: int) -> int:
        """Return a port's effective speed, in units of 100 Mb/s."""

    def query_comp_cntr_caps(self) -> CompCntrCaps:
        """Return the limits of the device's completion counters."""
        caps = CompCntrCaps()
        caps.max_value, caps.max_counters, caps.supported_qp_attach_ops = self._query_comp_cntr_caps_()
        return caps

    @native(failure="Failed to query pkey")
    def query_pkey(self, port_num: int, index: int) -> int:
        """Return a P_Key, in network byte order."""

    @native(failure="Failed to get pkey index")
    def get_pkey_index(self, port_num: int, pkey: int) -> int:
        """Return the index of a P_Key, which is given in network byte order."""

    def query_gid(self, port_num: int, index: int) -> GID:
        """Return a GID, which is zero for an empty slot."""
        return Nested(GID).decode(self._query_gid_(port_num, index))

    def query_gid_type(self, port_num: int, index: int) -> int:
        """Return the `ibv_gid_type_sysfs` of a slot."""
        try:
            is_routable = self.query_gid_ex(port_num, index).gid_type == e.IBV_GID_TYPE_ROCE_V2
        except PyverbsRDMAError as error:
            if error.error_code != errno.ENODATA:
                raise
            is_routable = False
        return e.IBV_GID_TYPE_SYSFS_ROCE_V2 if is_routable else e.IBV_GID_TYPE_SYSFS_IB_ROCE_V1

    @native(failure="Failed to query gid table")
    def query_gid_ex(self, port_num: int, gid_index: int, flags: int = 0) -> GIDEntry:
        """Return a slot of the GID table. An empty one raises ENODATA."""

    def pick_gid(self, port_num: int = 1, peer: GID | str | None = None) -> GIDEntry:
        """Return the slot most likely to work, whose `gid_index` is the `sgid_index` of a route.

        RoCE v2 comes before v1, then a GID of the same kind as `peer`, then IPv4, IPv6 and link-local.
        """
        return self._pick_gid_(port_num, GID(peer) if isinstance(peer, str) else peer)

    def query_gid_table(self, max_entries: int, flags: int = 0) -> list[GIDEntry]:
        """Return the filled slots of all ports. As in pyverbs, this call's `error_code` is negative."""
        try:
            return self._query_gid_table_(max_entries, flags)
        except PyverbsRDMAError as error:
            error._error_code = -error.error_code
            raise

    @native(failure="Failed to query real time values")
    def query_rt_values_ex(self, comp_mask: int = e.IBV_VALUES_MASK_RAW_CLOCK) -> tuple[int, int]:
        """Return the device's clock as seconds and nanoseconds."""

    def fileno(self) -> int:
        """Return a descriptor that is readable while an asynchronous event waits."""
        return self.async_fd

    def get_async_event(self, timeout: float | None = None) -> AsyncEvent:
        """Wait for the next asynchronous event."""
        event, qp_num, port_num, address = self._wait_event_(timeout)
        event._about_ = self._descendant_at_(address) if address else None, qp_num, port_num
        return event

    @native(failure="Failed to get async event")
    def _wait_event_(self, timeout: float | None) -> tuple[AsyncEvent, int | None, int | None, int]: ...

    @native(failure="Failed to find device")
    def _find_(self, name: str | bytes) -> str: ...

    @native(failure="Failed to open device")
    def _open_(self, name: str | bytes) -> None: ...

    @native(failure="Failed to import device")
    def _import_(self, cmd_fd: int) -> None: ...

    @native
    def _share_(self, other: Context) -> None: ...

    @native
    def _device_name_(self) -> str: ...

    @native(failure="Failed to query comp_cntr caps")
    def _query_comp_cntr_caps_(self) -> tuple[int, int, int]: ...

    @native(failure="Failed to query gid")
    def _query_gid_(self, port_num: int, index: int) -> bytes: ...

    @native(failure="Failed to pick a GID")
    def _pick_gid_(self, port_num: int, peer: GID | None) -> GIDEntry: ...

    @native(failure="Failed to query gid tables")
    def _query_gid_table_(self, max_entries: int, flags: int) -> list[GIDEntry]: ...


class FdArr(PyverbsCM):
    """Descriptors that a provider takes when it opens a device."""

    def __init__(self, arr: Iterable[int] = (), count: int = 0) -> None:
        """Take the first `count` descriptors, or all of them for 0."""
        descriptors = [whole(descriptor, "FdArr: a descriptor", 31) for descriptor in arr]
        if whole(count, "FdArr: count") > len(descriptors):
            raise PyverbsUserError(f"count is {count}, but there are {len(descriptors)} descriptors")
        self._descriptors_ = descriptors[: int(count) or None]

    @property
    def arr(self) -> list[int]:
        """The descriptors."""
        return list(self._descriptors_)

    @property
    def count(self) -> int:
        """How many there are."""
        return len(self._descriptors_)

    def __str__(self) -> str:
        return f"FdArr({self.arr})"


class AllocDmAttr(Struct, c_type="ibv_alloc_dm_attr"):
    """How much device memory to allocate."""

    __slots__ = ()
    length = field()
    log_align_req = field()
    comp_mask = field()

    def __init__(self, length: float, log_align_req: int = 0, comp_mask: int = 0) -> None:
        self.length, self.log_align_req, self.comp_mask = at_least(length), log_align_req, comp_mask


class DM(Importable, c_type="ibv_dm"):
    """Memory on the device itself."""

    handle = field()

    def __init__(
        self,
        context: Context,
        dm_attr: AllocDmAttr | None = None,
        *,
        handle: int | None = None,
        **ignored: object,
    ) -> None:
        """Allocate device memory, or import that with `handle`."""
        if handle is not None:
            self._import_(context, handle)
            self._imported_ = True
        else:
            expect(dm_attr, AllocDmAttr, "DM: dm_attr")
            assert dm_attr is not None
            try:
                self._allocate_(context, dm_attr)
            except PyverbsRDMAError as error:
                limit = context.query_device_ex().max_dm_size
                sizes = f"of size {dm_attr.length} (Max available size {limit})"
                error.args = (f"Failed to allocate device memory {sizes}: {error}",)
                raise
        self._depend_on_(context)

    @native(failure="Failed to copy to dm")
    def copy_to_dm(self, dm_offset: int, data: str | Buffer, length: int) -> None:
        """Write `length` bytes. Shorter data is filled up with zeros."""

    @native(failure="Failed to copy from dm")
    def copy_from_dm(self, dm_offset: int, length: int) -> bytes:
        """Read `length` bytes."""

    @native(failure="Failed to export dmabuf FD for DM")
    def export_dmabuf_fd(self) -> int:
        """Return a new dma-buf descriptor for the memory, which the caller closes."""

    @native
    def _allocate_(self, context: Context, dm_attr: AllocDmAttr) -> None: ...

    @native(failure="Failed to import DM")
    def _import_(self, context: Context, handle: int) -> None: ...
