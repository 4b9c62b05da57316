"""As projects were before the SDK: it exports the WIT's interface by itself."""

from wit_world import exports
from wit_world.exports.iterate import Next_Wait
from wit_world.imports import state


class Iterate(exports.Iterate):
    def iterate(self, ctx):
        runs = int(state.get("runs") or b"0") + 1
        print(f"run {runs}", flush=True)
        state.set("runs", str(runs).encode())
        return Next_Wait()
