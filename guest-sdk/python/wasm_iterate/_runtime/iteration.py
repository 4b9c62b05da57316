"""One call of the user's handler."""

import asyncio
from collections.abc import Coroutine
from functools import cache
from importlib import import_module
from types import CoroutineType
from typing import Any

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports import iterate as wit

from .. import _host
from .._context import Context
from .._outcome import Next, next_of
from .event_loop import EventLoop
from .failure import failure_of
from .http import Network
from .postgres import Database
from .supervisor import Store, Supervisor

_network = Network()
_PLAIN_NEXT: dict[str, wit.Next] = {"wait": wit.Next_Wait(), "now": wit.Next_Now(), "done": wit.Next_Done()}


def install() -> None:
    _host.installed = _host.Host(Supervisor(), Store(), Database(), _network)
    policy: Any = vars(asyncio.events)["_get_event_loop_policy"]()
    policy._loop_factory = EventLoop


class Iterate(exports.Iterate):
    def iterate(self, ctx: wit.Context) -> wit.Next:
        try:
            outcome = _run(Context(ctx.iteration, ctx.lane, ctx.consecutive_failures))
        except BaseException as error:
            raise Err(failure_of(error)) from None
        finally:
            _network.end_iteration()
        return _PLAIN_NEXT.get(outcome.kind) or wit.Next_AfterMs(outcome.milliseconds)


def _run(context: Context) -> Next:
    try:
        returned = _app().run(context)
        if isinstance(returned, CoroutineType):
            returned = _complete(returned)
    except SystemExit as leaving:
        if leaving.code:
            raise
        return Next.WAIT
    return next_of(returned)


@cache
def _app() -> Any:
    return import_module("app")


@cache
def _loop() -> EventLoop:
    """One for the instance, so that a client or a lock at the top of a module works in every iteration."""
    return EventLoop()


def _complete(handler: Coroutine[Any, Any, object]) -> object:
    """As with `asyncio.run`, tasks that outlast the handler are cancelled."""
    loop = _loop()
    try:
        return loop.run_until_complete(handler)
    finally:
        while tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks))
