"""Requests, answered by a test."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .._http.messages import ConnectFailed, IncomingResponse, Request


@dataclass
class Response:
    """A body that is neither text nor bytes is sent as JSON."""

    body: object = b""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


class ScriptedNetwork:
    def __init__(self) -> None:
        self.answer: Callable[[Request], Response] | None = None
        self.requests: list[Request] = []

    async def send(self, request: Request, blocking: bool) -> IncomingResponse:
        self.requests.append(request)
        if self.answer is None:
            raise ConnectFailed(f"nothing answers {request.url}; give TestHost.on_request a function that does")
        return _Answer(self.answer(request))


class _Answer:
    def __init__(self, response: Response) -> None:
        body, headers = response.body, {name.lower(): value for name, value in response.headers.items()}
        if not isinstance(body, str | bytes):
            body = json.dumps(body)
            headers.setdefault("content-type", "application/json")
        self._unread = body.encode() if isinstance(body, str) else body
        self.status = response.status
        self.headers = list(headers.items())

    async def read(self, blocking: bool) -> bytes:
        part, self._unread = self._unread, b""
        return part

    def close(self) -> None:
        pass
