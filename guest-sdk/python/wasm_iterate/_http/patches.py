"""Where each library's own networking is replaced."""

import http.client
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec

from .host_socket import connect


def patches() -> Iterator[tuple[object, str, object]]:
    """Each is a class or a module, the name of an attribute, and what takes its place. They cover what is installed."""
    yield http.client.HTTPConnection, "connect", connect
    yield http.client.HTTPSConnection, "connect", connect
    if find_spec("urllib3"):
        connection = import_module("urllib3.connection")
        yield connection.HTTPConnection, "connect", connect
        yield connection.HTTPSConnection, "connect", connect
        # Nothing comes before a response is asked for: no end of an idle connection, and no `100 Continue`.
        yield import_module("urllib3.util.wait"), "wait_for_socket", lambda *_args, **_options: False
    if find_spec("httpx"):
        # By name, so that a project's type checker does not look for a package that it may lack.
        httpx, transport = import_module("httpx"), import_module(".httpx_transport", __package__)
        yield httpx.HTTPTransport, "handle_request", transport.handle_request
        yield httpx.AsyncHTTPTransport, "handle_async_request", transport.handle_async_request
