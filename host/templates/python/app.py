"""The handler. Import everything at the top: modules are loaded when the plugin is built."""

import traceback

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports.iterate import Context, Failure_Fatal, Failure_Retry, Next, Next_Wait
from wit_world.imports import host, state

import logic
import web  # noqa: F401


def run(ctx: Context) -> Next:
    """One unit of work. `web.request` makes HTTP requests."""
    runs = logic.count_run(state.get("runs"))
    print(f"hello from run {runs}", flush=True)
    host.touch_watchdog()
    state.set("runs", str(runs).encode())
    return Next_Wait()


class Iterate(exports.Iterate):
    """What the host calls."""

    def iterate(self, ctx: Context) -> Next:
        try:
            return run(ctx)
        except Exception as error:
            # An exception that got out would be a trap, which costs the instance.
            if isinstance(error, Err) and isinstance(error.value, Failure_Retry | Failure_Fatal):
                raise
            traceback.print_exc()
            raise Err(Failure_Retry(repr(error))) from error
