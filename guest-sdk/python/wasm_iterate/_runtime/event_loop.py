"""An asyncio loop that waits on the host's pollables, and on sockets."""

import asyncio
import selectors
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar, TypeVarTuple

from wit_world.imports import monotonic_clock, poll

T = TypeVar("T")
Args = TypeVarTuple("Args")

_SOCKET_CHECK_SECONDS = 0.001
"""Sockets and pollables cannot be waited for in one call, so where there are both, they take turns."""
_LONGEST_WAIT_NS = 2**62
_MOST_AT_ONCE = 200
"""Of queries, of transactions and of requests. More wait their turn, since an instance's handles are capped."""


class _Selector(selectors.SelectSelector):
    def __init__(self) -> None:
        super().__init__()
        self.waiting: dict[asyncio.Future[None], poll.Pollable] = {}

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if not self.get_map():
            self._poll(timeout)
            return []
        if self.waiting:
            self._poll(_SOCKET_CHECK_SECONDS if timeout is None else min(timeout, _SOCKET_CHECK_SECONDS))
            timeout = 0
        return super().select(timeout)

    def _poll(self, timeout: float | None) -> None:
        futures, pollables = list(self.waiting), list(self.waiting.values())
        if timeout == 0 and not futures:
            return
        if timeout is None and not futures:
            raise RuntimeError("every task waits for something that nothing is left to do")
        with ExitStack() as handles:
            if timeout is not None:
                pollables.append(handles.enter_context(monotonic_clock.subscribe_duration(nanoseconds(timeout))))
            for index in poll.poll(pollables):
                if index < len(futures) and not futures[index].done():
                    futures[index].set_result(None)


class EventLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        selector = _Selector()
        self.waiting = selector.waiting
        self.slots: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_MOST_AT_ONCE))
        super().__init__(selector)

    def run_in_executor(self, executor: Any, func: Callable[[*Args], T], *args: *Args) -> asyncio.Future[T]:
        """There are no threads, so the function runs here and now."""
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def _make_self_pipe(self) -> None:
        """With no threads or signals, nothing needs to wake the loop from outside."""

    _close_self_pipe = _write_to_self = _make_self_pipe


def nanoseconds(seconds: float) -> int:
    return int(min(max(seconds, 0) * 1e9, _LONGEST_WAIT_NS))


def _running() -> EventLoop:
    loop = asyncio.get_running_loop()
    if not isinstance(loop, EventLoop):
        raise RuntimeError("the host's calls need the default event loop; make one with asyncio.new_event_loop()")
    return loop


async def wait(pollable: poll.Pollable, blocking: bool) -> None:
    """Drops the pollable afterwards."""
    with pollable:
        if blocking:
            return pollable.block()
        loop = _running()
        ready = loop.create_future()
        loop.waiting[ready] = pollable
        try:
            await ready
        finally:
            del loop.waiting[ready]


async def take_slot(kind: str, until: ExitStack, blocking: bool) -> None:
    if not blocking:
        slots = _running().slots[kind]
        await slots.acquire()
        until.callback(slots.release)
