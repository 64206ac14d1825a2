"""Lets any number of asyncio tasks wait on one descriptor, for which a loop takes only one callback."""

from __future__ import annotations

import asyncio
import time
from typing import Any

from verbsmith._core import Operation

#: A peer that is always ready must not keep the other tasks from running.
_CALLS_BETWEEN_YIELDS = 16
#: In seconds. Somewhat more than waking another event loop takes, so that two peers in step never sleep.
_SPIN_TIME = 200e-6
_LONGEST_SKIP = 63


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class Watcher:
    """The loop watches the descriptor only while a task waits, so there is nothing to close."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._sleepers: dict[asyncio.Future[None], Operation | None] = {}
        self._calls = 0
        self._spins_to_skip = 0
        self._next_skip = 0

    async def finish(self, operation: Operation, timeout: float | None) -> Any:
        """Return the result. It is taken after the last `await`, so that a cancellation cannot lose it."""
        try:
            self._calls += 1
            if operation.done():
                if self._calls % _CALLS_BETWEEN_YIELDS == 0:
                    await asyncio.sleep(0)
            elif not await self._spin(operation, timeout) and not operation.poll():
                await self.sleep(operation, timeout)
            return operation.wait(0)
        finally:
            operation._release_()

    async def _spin(self, operation: Operation, timeout: float | None) -> bool:
        """Look once in each turn of the loop for a moment, which saves a wake-up if the peer is quick.

        Each spin in a row that is in vain doubles the number of waits that sleep at once.
        """
        if self._sleepers or (timeout is not None and timeout < _SPIN_TIME):
            return False
        if self._spins_to_skip:
            self._spins_to_skip -= 1
            return False
        end = time.monotonic() + _SPIN_TIME
        while True:
            await asyncio.sleep(0)
            if operation.spin():
                self._next_skip = 0
                return True
            if time.monotonic() >= end:
                break
        self._spins_to_skip = self._next_skip
        self._next_skip = min(2 * self._next_skip + 1, _LONGEST_SKIP)
        return False

    async def sleep(self, operation: Operation | None, timeout: float | None) -> None:
        """Return when time is up or the operation is done; without one, when the descriptor is readable."""
        loop = asyncio.get_running_loop()
        if not self._sleepers:
            loop.add_reader(self._descriptor, self._on_readable)
        elif next(iter(self._sleepers)).get_loop() is not loop:
            raise RuntimeError("Tasks of another event loop are waiting on this object")
        future = loop.create_future()
        self._sleepers[future] = operation
        timer = None if timeout is None else loop.call_later(timeout, _wake, future)
        try:
            await future
        finally:
            if timer:
                timer.cancel()
            del self._sleepers[future]
            if not self._sleepers:
                loop.remove_reader(self._descriptor)

    def _on_readable(self) -> None:
        look = Operation.poll  # which does the work of all
        for future, operation in self._sleepers.items():
            if not future.done():
                if operation is None or look(operation):
                    future.set_result(None)
                look = Operation.done
