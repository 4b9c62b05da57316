import asyncio
import gzip
import os
import secrets
import socket
import time
import urllib.error
import urllib.request
import uuid
from decimal import Decimal

import httpx
import redis
import requests
import urllib3

from wasm_iterate import async_db, db, state

from . import raises

URL = os.environ.get("URL", "")
DENIED = "http://127.0.0.1:1"
LARGE = bytes(range(256)) * 20_000


def with_urllib(context):
    with urllib.request.urlopen(f"{URL}/redirect?/page", timeout=10) as response:
        assert (response.status, response.read(), response.url) == (200, b"hello", f"{URL}/page")
    assert urllib.request.urlopen(URL, data=iter([b"a", b"b"])).read() == b"ab"
    with raises(TimeoutError):
        urllib.request.urlopen(f"{URL}/silent", timeout=0.05)
    with raises(OSError, f"--allow-http {DENIED}"):
        urllib.request.urlopen(DENIED)
    assert {response.read() for response in [urllib.request.urlopen(URL) for _ in range(2000)]} == {b"hello"}
    with raises(ConnectionError, "incomplete"):
        urllib.request.urlopen(f"{URL}/broken").read()


def with_requests(context):
    with requests.Session() as session:
        head = session.patch(f"{URL}/head", auth=("u", "p"), cookies={"a": "b"}).text
        assert head.startswith("PATCH") and "authorization: Basic dTpw" in head and "cookie: a=b" in head
        assert session.post(URL, json={"a": "é"}).json() == {"a": "é"}
        assert session.put(URL, data=LARGE).content == LARGE
        assert session.head(URL).content == b""
    assert requests.post(f"{URL}/gzipped", data=gzip.compress(b"plain")).text == "plain"
    assert requests.get(f"{URL}/redirect?/page").history[0].status_code == 302
    assert next(requests.get(f"{URL}/drip", stream=True).iter_content(512)) == b"."
    assert requests.put(URL, data=b"x", headers={"expect": "100-continue"}).text == "x"
    assert urllib3.request("GET", URL).data == b"hello"
    with raises(requests.ReadTimeout):
        requests.get(f"{URL}/silent", timeout=0.05)
    with raises(requests.RequestException, "timed out"):
        requests.get(f"{URL}/drip", timeout=(10, 0.02))
    with raises(requests.ConnectionError, "--allow-http"):
        requests.get(f"{URL}/redirect?{DENIED}")


def with_httpx(context):
    assert httpx.post(URL, json=[1]).json() == [1]
    assert httpx.post(f"{URL}/gzipped", content=gzip.compress(b"plain")).text == "plain"
    assert httpx.get(f"{URL}/redirect?/page", follow_redirects=True).text == "hello"
    with raises(httpx.ReadTimeout):
        httpx.get(f"{URL}/silent", timeout=httpx.Timeout(10, read=0.05))
    with raises(httpx.ConnectError, "--allow-http"):
        httpx.get(DENIED)


async def overlap(context):
    async with httpx.AsyncClient(timeout=60) as client:
        await asyncio.gather(*(client.get(f"{URL}/meet") for _ in range(3)))
        assert (await client.put(URL, content=LARGE)).content == LARGE
        for path in ["silent", "drip"]:
            with raises(TimeoutError):
                await asyncio.wait_for(client.get(f"{URL}/{path}"), 0.05)
        assert len(await asyncio.gather(*(client.get(URL) for _ in range(1000)))) == 1000
    assert await asyncio.to_thread(len, "abc") == 3


async def sockets(context):
    address = "localhost", int(URL.rpartition(":")[2])
    request = b"GET / HTTP/1.0\r\n\r\n"
    with socket.create_connection(address, timeout=10) as connection:
        connection.sendall(request)
        assert connection.makefile("rb").read().endswith(b"hello")
    reader, writer = await asyncio.open_connection(*address)
    writer.write(request)
    async with httpx.AsyncClient() as client:
        whole, response = await asyncio.gather(reader.read(), client.get(URL))
    writer.close()
    assert whole.endswith(response.content)


def over_tls(context):
    print(redis.Redis("localhost", int(os.environ["PORT"]), socket_timeout=60).incr("visits"))


def job(context):
    page = requests.get(f"{URL}/orders", timeout=10).json()
    with db.transaction() as tx:
        for order in page:
            tx.execute("insert into orders values ($1, $2)", order["id"], Decimal(order["total"]))
            state.set_json("cursor", state.get_json("cursor", 0) + 1)


async def races(context):
    async def fetch(client, number):
        await asyncio.sleep(secrets.randbelow(3) / 1000)
        await client.post(URL, content=str(uuid.uuid4()))
        await async_db.query("select 1")
        print(number, time.time())

    async with httpx.AsyncClient() as client:
        await asyncio.gather(*(fetch(client, number) for number in range(5)))
    raise ValueError(uuid.uuid4())
