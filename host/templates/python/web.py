"""HTTP through the host, to origins that `allow-http` grants."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from componentize_py_types import Err, Ok
from wit_world.imports import outgoing_handler, streams, types

CHUNK = 4096


@dataclass
class Response:
    status: int
    headers: dict[str, str]
    body: bytes


def request(method: str, url: str, headers: dict[str, str] | None = None, body: bytes = b"") -> Response:
    """Sends a request and reads the whole response. Raises `Err` if there is none."""
    parts = urlsplit(url)
    fields = {**({"content-length": str(len(body))} if body else {}), **(headers or {})}
    outgoing = types.OutgoingRequest(types.Fields.from_list([(name, value.encode()) for name, value in fields.items()]))
    outgoing.set_method(types.Method_Other(method.upper()))
    outgoing.set_scheme(types.Scheme_Other(parts.scheme))
    outgoing.set_authority(parts.netloc)
    outgoing.set_path_with_query((parts.path or "/") + (f"?{parts.query}" if parts.query else ""))
    upload = outgoing.body()
    with outgoing_handler.handle(outgoing, None) as future:
        with upload.write() as stream:
            for start in range(0, len(body), CHUNK):
                stream.blocking_write_and_flush(body[start : start + CHUNK])
        types.OutgoingBody.finish(upload, None)
        with future.subscribe() as ready:
            ready.block()
        match future.get():
            case Ok(Ok(response)):
                with response:
                    return _read(response)
            case Ok(Err() as error):
                raise error
            case _:
                raise RuntimeError("the host gave no response")


def _read(response: types.IncomingResponse) -> Response:
    with response.headers() as fields:
        headers = {name: value.decode("latin-1") for name, value in fields.entries()}
    body = bytearray()
    with response.consume() as incoming, incoming.stream() as stream:
        try:
            while True:
                body += stream.blocking_read(1 << 16)
        except Err as end:
            if not isinstance(end.value, streams.StreamError_Closed):
                raise
    return Response(response.status(), headers, bytes(body))
