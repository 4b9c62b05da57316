import asyncio
import http.client
import urllib.request
from datetime import timedelta

import httpx
import pytest
import requests

from wasm_iterate import Fatal, Next, async_db, db, metrics, state
from wasm_iterate.testing import Response, TestHost

URL = "https://api.example.com/orders?after=1"


def test_a_failure_keeps_only_what_was_checkpointed():
    def handler(context):
        state.set("kept", str(context.consecutive_failures))
        state.checkpoint()
        state.set("lost", "")
        context.retry_after(1.5)
        raise Fatal("no use")

    host = TestHost()
    for _ in range(2):
        with pytest.raises(Fatal):
            host.iterate(handler)
    assert (host.state, host.touches, host.retry_after) == ({"kept": b"1"}, 2, timedelta(seconds=1.5))


async def with_async_httpx():
    async with httpx.AsyncClient() as client:
        return (await client.post(URL, content=b"[1]")).content


@pytest.mark.parametrize(
    "post",
    [
        lambda: requests.post(URL, b"[1]").content,
        lambda: httpx.post(URL, content=b"[1]").content,
        lambda: urllib.request.urlopen(URL, b"[1]").read(),
        lambda: asyncio.run(with_async_httpx()),
    ],
)
def test_each_library_gets_the_answers_that_the_test_gives(post):
    host, real_connect = TestHost(), http.client.HTTPConnection.connect
    with pytest.raises(Exception, match="on_request"):
        host.iterate(lambda _: post())
    host.on_request(lambda request: Response([request.method, request.url, request.json()]))
    host.iterate(lambda _: state.set("reply", post()))
    assert host.state["reply"] == f'["POST", "{URL}", [1]]'.encode()
    assert http.client.HTTPConnection.connect is real_connect


def test_statements_are_answered_and_listed():
    async def handler(_):
        async with async_db.transaction() as tx:
            [row] = await tx.query("select $1", 7)
            metrics.count("rows", row["id"], table="t")
        with pytest.raises(TypeError), db.transaction() as tx:
            tx.execute("select $1", object())
        return Next.after(2)

    host = TestHost()
    host.on_query(lambda _, params: [{"id": param} for param in params])
    assert host.iterate(handler) == Next.after(timedelta(seconds=2))
    assert host.statements == [("select $1", (7,)), ("commit", ()), ("rollback", ())]
    assert host.metrics == {"rows{table=t}": 7}


def test_a_call_outside_an_iteration_says_what_to_do():
    with pytest.raises(RuntimeError, match="TestHost.iterate"):
        state.get("key")
