"""Requests, over `wasi:http`."""

import re
from collections import deque
from contextlib import ExitStack
from weakref import WeakSet

from componentize_py_types import Err, Ok
from wit_world.imports import outgoing_handler, streams, types

from .._http.messages import ConnectFailed, ConnectTimeout, Request
from .event_loop import nanoseconds, take_slot, wait

_PART_BYTES = 1 << 18
_MANY_UNREAD = 500
_SET_BY_THE_HOST = {"connection", "expect", "host", "keep-alive", "proxy-connection", "te", "transfer-encoding"}
_BEFORE_SENDING = ("Dns", "Destination", "Tls", "ConnectionRefused", "HttpRequest")


class Network:
    def __init__(self) -> None:
        self._open: set[ExitStack] = set()
        """Holding these keeps the collector from dropping a handle before its children, which would trap."""
        self._responses: WeakSet[Response] = WeakSet()

    async def send(self, request: Request, blocking: bool) -> "Response":
        if len(self._open) >= _MANY_UNREAD:
            for unread in list(self._responses):
                unread.read_ahead()
        with ExitStack() as handles:
            await take_slot("request", handles, blocking)
            incoming = handles.enter_context(await _exchange(request, blocking))
            response = Response(request, incoming, handles.pop_all(), self._open)
        self._responses.add(response)
        return response

    def end_iteration(self) -> None:
        """Frees responses that were left unread. The host ends their connections in any case."""
        while self._open:
            self._open.pop().close()


class Response:
    def __init__(
        self, request: Request, incoming: types.IncomingResponse, handles: ExitStack, all_open: set[ExitStack]
    ) -> None:
        self._origin = _origin(request)
        self._handles = handles
        self._all_open = all_open
        self._parts: deque[bytes | OSError] = deque()
        """What has come and not been read. An error, or nothing, is the last, and stays."""
        self._is_waiting = False
        all_open.add(handles)
        self.status = incoming.status()
        with incoming.headers() as fields:
            self.headers = [(name, value.decode("latin-1")) for name, value in fields.entries()]
        self._stream = handles.enter_context(handles.enter_context(incoming.consume()).stream())

    async def read(self, blocking: bool) -> bytes:
        while not self._parts:
            if self._handles not in self._all_open:
                raise ConnectionError("the response is closed; read it in the iteration that asked for it")
            if not self._take_part():
                await self._wait_for_more(blocking)
        if isinstance(part := self._parts[0], OSError):
            raise part
        if part:
            self._parts.popleft()
        return part

    def read_ahead(self) -> None:
        """Takes in what has come of a small body, whose end frees its handles."""
        while len(self._parts) < 4 and self._handles in self._all_open and self._take_part():
            pass

    def _take_part(self) -> bool:
        try:
            if not (part := self._stream.read(_PART_BYTES)):
                return False
            self._parts.append(part)
        except Err as stopped:
            code = _code_of(stopped.value)
            self._parts.append(b"" if code is None else _error(self._origin, code))
            self.close()
        return True

    async def _wait_for_more(self, blocking: bool) -> None:
        self._is_waiting = True
        try:
            await wait(self._stream.subscribe(), blocking)
        finally:
            self._is_waiting = False

    def close(self) -> None:
        # A stream cannot be dropped while another task waits on it. That task, or the iteration's end, will close it.
        if not self._is_waiting:
            self._all_open.discard(self._handles)
            self._handles.close()

    __del__ = close


async def _exchange(request: Request, blocking: bool) -> types.IncomingResponse:
    outgoing = _head(request)
    with ExitStack() as handles:
        body = outgoing.body() if request.body else None
        try:
            future = handles.enter_context(outgoing_handler.handle(outgoing, _options(request)))
        except Err as refused:
            raise _error(_origin(request), refused.value) from None
        if body:
            await _upload(body, request.body, blocking)
        await wait(future.subscribe(), blocking)
        match future.get():
            case Ok(Ok(incoming)):
                return incoming
            case Ok(Err(code)):
                raise _error(_origin(request), code)
        raise ConnectionError("the host gave no response")


def _head(request: Request) -> types.OutgoingRequest:
    if _host_name(request.headers.get("host", request.authority)) != _host_name(request.authority):
        raise ValueError("a request goes to the host that its URL names, so it cannot have another Host header")
    headers = {name: value for name, value in request.headers.items() if name not in _SET_BY_THE_HOST}
    if request.body or "content-length" in headers:
        headers["content-length"] = str(len(request.body))
    try:
        outgoing = types.OutgoingRequest(
            types.Fields.from_list([(name, value.encode("latin-1")) for name, value in headers.items()])
        )
        outgoing.set_method(types.Method_Other(request.method))
        outgoing.set_scheme(types.Scheme_Other(request.scheme))
        outgoing.set_authority(request.authority)
        outgoing.set_path_with_query(request.target)
    except Err:
        raise ValueError(
            f"the host cannot send the method, URL or headers of a request to {_origin(request)}"
        ) from None
    return outgoing


def _host_name(authority: str) -> str:
    return re.sub(r"\.?(:\d*)?$", "", authority).lower()


def _options(request: Request) -> types.RequestOptions:
    options = types.RequestOptions()
    if request.connect_timeout is not None:
        options.set_connect_timeout(nanoseconds(request.connect_timeout))
    if request.read_timeout is not None:
        options.set_first_byte_timeout(nanoseconds(request.read_timeout))
        options.set_between_bytes_timeout(nanoseconds(request.read_timeout))
    return options


async def _upload(body: types.OutgoingBody, data: bytes, blocking: bool) -> None:
    try:
        with body.write() as stream:
            sent = 0
            while sent < len(data):
                if room := stream.check_write():
                    stream.write(data[sent : sent + room])
                    sent += room
                else:
                    await wait(stream.subscribe(), blocking)
        types.OutgoingBody.finish(body, None)
    except Err:
        pass  # The response says why.


def _code_of(stopped: streams.StreamError) -> types.ErrorCode | None:
    if isinstance(stopped, streams.StreamError_Closed):
        return None
    with stopped.value as error:
        return types.http_error_code(error) or types.ErrorCode_HttpResponseIncomplete()


def _origin(request: Request) -> str:
    return f"{request.scheme}://{request.authority}"


def _error(origin: str, code: types.ErrorCode) -> OSError:
    name = type(code).__name__.removeprefix("ErrorCode_")
    why = re.sub("(?<=.)(?=[A-Z])", " ", name).lower()
    if isinstance(code, types.ErrorCode_HttpRequestDenied):
        why = f"it is not granted; run with --allow-http {origin}"
    elif isinstance(code, types.ErrorCode_InternalError):
        why = code.value or why
    message = f"a request to {origin} failed: {why}"
    if name.endswith("Timeout"):
        return ConnectTimeout(message) if name == "ConnectionTimeout" else TimeoutError(message)
    return ConnectFailed(message) if name.startswith(_BEFORE_SENDING) else ConnectionError(message)
