"""Stands in for the socket of an `http.client` connection, on which `urllib`, `urllib3` and `requests` all rest."""

import http.client
import io
from typing import Any

from .._host import current, finish
from .messages import IncomingResponse, Request, merged


class HostSocket:
    """Collects a request as it is written, and sends it once its response is asked for."""

    def __init__(self, connection: http.client.HTTPConnection) -> None:
        host = connection.host.encode("idna").decode()
        self._scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
        self._authority = f"[{host}]" if ":" in host else host
        if connection.port != connection.default_port:
            self._authority += f":{connection.port}"
        timeout = connection.timeout
        self._connect_timeout = self._read_timeout = timeout if isinstance(timeout, int | float) else None
        self._written = io.BytesIO()

    def sendall(self, data: bytes) -> None:
        self._written.write(data)

    def settimeout(self, timeout: float | None) -> None:
        self._read_timeout = timeout

    def gettimeout(self) -> float | None:
        return self._read_timeout

    def close(self) -> None:
        pass

    def makefile(self, _mode: str) -> io.BufferedReader:
        written, self._written = self._written, io.BytesIO()
        written.seek(0)
        method, target, _version = written.readline().decode("latin-1").split(" ")
        lines = (line.decode("latin-1").partition(":") for line in iter(written.readline, b"\r\n"))
        headers = merged([(name, value.strip()) for name, _, value in lines])
        body = _unchunked(written) if "chunked" in headers.pop("transfer-encoding", "") else written.read()
        request = Request(method, self._scheme, self._authority, target, headers, body)
        request.connect_timeout, request.read_timeout = self._connect_timeout, self._read_timeout
        return io.BufferedReader(_ResponseFile(finish(current().network.send(request, blocking=True))), 1 << 16)


def _unchunked(written: io.BytesIO) -> bytes:
    chunks = []
    while size := int(written.readline().partition(b";")[0], 16):
        chunks.append(written.read(size))
        written.readline()
    return b"".join(chunks)


class _ResponseFile(io.RawIOBase):
    """A response as HTTP/1.1 writes it. One that states no length is chunked, so that each part is read as it comes."""

    def __init__(self, response: IncomingResponse) -> None:
        self._response = response
        self._is_chunked = all(name != "content-length" for name, _ in response.headers) and response.status not in (
            204,
            304,
        )
        status = f"HTTP/1.1 {response.status} {http.client.responses.get(response.status, '')}\r\n"
        headers = "".join([f"{name}: {value}\r\n" for name, value in response.headers])
        framing = "transfer-encoding: chunked\r\n" * self._is_chunked
        self._unread = memoryview(f"{status}{headers}{framing}\r\n".encode("latin-1"))

    def _next_part(self) -> bytes:
        part = finish(self._response.read(blocking=True))
        return b"%x\r\n%b\r\n" % (len(part), part) if self._is_chunked else part

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or memoryview(self._next_part())
        size = min(len(buffer), len(unread))
        buffer[:size], self._unread = unread[:size], unread[size:]
        return size

    def close(self) -> None:
        self._response.close()
        super().close()


def connect(connection: http.client.HTTPConnection) -> None:
    if getattr(connection, "cert_file", None):
        raise ValueError("the host makes the TLS connection, and cannot send a client certificate")
    connection.sock = HostSocket(connection)
    # Or urllib3 would warn that nobody checks the certificate.
    vars(connection)["is_verified"] = True
