"""The events of DevX objects, and of the whole device."""

from __future__ import annotations

from collections.abc import Sequence

from pyverbs._arguments import expect, whole
from pyverbs._binding import field, native
from pyverbs.base import PyverbsObject, Resource
from pyverbs.device import Context
from pyverbs.providers.mlx5._devx import Mlx5DevxObj
from pyverbs.pyverbs_error import PyverbsUserError

DEFAULT_EQE_SIZE = 1024


class EventHeader(PyverbsObject):
    """An event that a channel has delivered."""

    _cookie_, _data_ = 0, b""

    def __init__(self, cookie: int, data: bytes) -> None:
        self._cookie_, self._data_ = cookie, data

    @property
    def cookie(self) -> int:
        """That of the subscription."""
        return self._cookie_

    @property
    def data(self) -> bytes:
        """The card's event entry. Empty if the channel omits data."""
        return self._data_


class EventFD(Resource):
    """An eventfd, which counts the events that are subscribed to it."""

    def __init__(self, initval: int = 0, flags: int = 0) -> None:
        """Take what eventfd(2) does."""
        self._create_(initval, flags)

    @property
    def fd(self) -> int:
        """The descriptor, which closes with this object."""
        return self._number_()

    @native(failure="Failed to create a event fd")
    def _create_(self, initval: int, flags: int) -> None: ...

    @native
    def _number_(self) -> int: ...

    @native(failure="Failed to get event from FD")
    def _take_(self, channel: EventChannel, timeout: float | None) -> int: ...


class EventChannel(Resource, c_type="mlx5dv_devx_event_channel"):
    """The events that the program has subscribed to."""

    fd = field(doc="Readable while there is an event.")

    def __init__(self, context: Context, flags: int = 0) -> None:
        """Create one with `flags` of `mlx5dv_devx_create_event_channel_flags`."""
        self._create_(context, flags)
        self._depend_on_(context)

    def subscribe(
        self,
        events_num: int | Sequence[int],
        cookie: int | None = None,
        obj: Mlx5DevxObj | None = None,
        fd: EventFD | None = None,
    ) -> None:
        """Ask for the events of `obj` that have these numbers, or without it for those of the whole device.

        They come with `cookie`. With `fd` there must be one, and it only adds 1 to that.
        """
        expect(fd, EventFD, "EventChannel.subscribe(): fd", or_none=True)
        given = events_num if isinstance(events_num, Sequence) else [events_num]
        numbers = [whole(number, "The number of an event", 16) for number in given]
        self._check_open_()
        if fd is None and cookie is not None:
            self._subscribe_(numbers, cookie, obj)
        elif fd is not None and len(numbers) == 1:
            self._subscribe_counter_(numbers[0], fd.fd, obj)
        else:
            raise PyverbsUserError("A subscription needs a cookie, or an fd and exactly one event")

    def get_event(
        self,
        event_resp_len: int = DEFAULT_EQE_SIZE,
        fd: EventFD | None = None,
        *,
        timeout: float | None = None,
    ) -> EventHeader | int:
        """Wait for an event of at most that size. With `fd`, return how many that has counted since."""
        expect(fd, EventFD, "EventChannel.get_event(): fd", or_none=True)
        return EventHeader(*self._wait_(event_resp_len, timeout)) if fd is None else fd._take_(self, timeout)

    @native(failure="Failed to create a devx event channel")
    def _create_(self, context: Context, flags: int) -> None: ...

    @native(failure="Failed to subscribe to devx event channel")
    def _subscribe_(self, events_num: list[int], cookie: int, obj: Mlx5DevxObj | None) -> None: ...

    @native(failure="Failed to subscribe to devx event channel fd")
    def _subscribe_counter_(self, event_num: int, fd: int, obj: Mlx5DevxObj | None) -> None: ...

    @native(failure="Failed to get devx event")
    def _wait_(self, event_resp_len: int, timeout: float | None) -> tuple[int, bytes]: ...
