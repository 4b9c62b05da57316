from wasm_iterate import Next
from wasm_iterate.testing import TestHost

from app import run


def test_counts_its_runs():
    host = TestHost()
    assert host.iterate(run) == Next.WAIT
    assert host.iterate(run) == Next.WAIT
    assert host.state["runs"] == b"2"
