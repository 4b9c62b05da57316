"""What the default transports of `httpx` do in a plugin."""

from collections.abc import AsyncIterator, Iterator

import httpx

from .._host import current, finish
from .messages import ConnectFailed, ConnectTimeout, IncomingResponse, Request, merged


def handle_request(_transport: object, request: httpx.Request) -> httpx.Response:
    return finish(_send(request, request.read(), blocking=True))


async def handle_async_request(_transport: object, request: httpx.Request) -> httpx.Response:
    return await _send(request, await request.aread(), blocking=False)


async def _send(request: httpx.Request, body: bytes, blocking: bool) -> httpx.Response:
    url, timeouts = request.url, request.extensions.get("timeout", {})
    headers = merged([(name.decode("latin-1"), value.decode("latin-1")) for name, value in request.headers.raw])
    outgoing = Request(request.method, url.scheme, url.netloc.decode(), url.raw_path.decode(), headers, body)
    outgoing.connect_timeout, outgoing.read_timeout = timeouts.get("connect"), timeouts.get("read")
    try:
        response = await current().network.send(outgoing, blocking)
    except OSError as error:
        raise _translated(error) from error
    raw_headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in response.headers]
    return httpx.Response(response.status, headers=raw_headers, stream=_Body(response))


def _translated(error: OSError) -> httpx.TransportError:
    match error:
        case ConnectTimeout():
            return httpx.ConnectTimeout(str(error))
        case TimeoutError():
            return httpx.ReadTimeout(str(error))
        case ConnectFailed():
            return httpx.ConnectError(str(error))
    return httpx.ReadError(str(error))


class _Body(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, response: IncomingResponse) -> None:
        self._response = response

    async def _read(self, blocking: bool) -> bytes:
        try:
            return await self._response.read(blocking)
        except OSError as error:
            raise _translated(error) from error

    def __iter__(self) -> Iterator[bytes]:
        while part := finish(self._read(blocking=True)):
            yield part

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while part := await self._read(blocking=False):
            yield part

    def close(self) -> None:
        self._response.close()

    async def aclose(self) -> None:
        self._response.close()
