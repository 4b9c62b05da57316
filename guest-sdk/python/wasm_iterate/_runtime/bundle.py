"""At build time: which files go into the plugin, and which modules are loaded ahead.

The project's own modules are not run until the first iteration, so their top-level code sees the real variables, clock
and grants. What they import from elsewhere is loaded now, so that a new instance starts at once.
"""

import ast
import glob
import os
import socket
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec, resolve_name
from typing import Any, NoReturn

from . import roots

_NO_USE_IN_A_PLUGIN = {"__pycache__", "config-3.14-wasm32-wasi", "ensurepip", "idlelib", "pydoc_data", "site-packages"}
_NO_USE_IN_A_PLUGIN |= {"ctypes", "curses", "tkinter", "turtle.py", "turtledemo", "venv"}
_NOT_THE_HANDLERS = {"__pycache__", "build", "node_modules", "sdk", "tests", "venv"}


class BuildError(Exception):
    pass


def files() -> Iterator[str]:
    yield from _walk(roots.STANDARD_LIBRARY, _NO_USE_IN_A_PLUGIN)
    yield from (path for path in _walk(roots.PACKAGES, {"bin"}) if not path.endswith((".so", ".pyi")))
    # Of the project, only what it asks for: its folder may also hold keys, or the data that it works on.
    for path in _walk(roots.PROJECT, _NOT_THE_HANDLERS):
        top = "/".join(path.split("/")[:3])
        if path.endswith(".py") or os.path.isfile(f"{top}/__init__.py"):
            yield path
    for pattern in _settings().get("files", []):
        found = glob.glob(pattern, root_dir=roots.PROJECT, recursive=True)
        if not found:
            raise BuildError(f"pyproject.toml: no file matches {pattern}")
        yield from filter(os.path.isfile, (os.path.normpath(f"{roots.PROJECT}/{path}") for path in found))


def _settings() -> Any:
    try:
        with open(f"{roots.PROJECT}/pyproject.toml", encoding="utf-8-sig") as file:
            return tomllib.loads(file.read()).get("tool", {}).get("wasm-iterate", {})
    except FileNotFoundError:
        return {}


def _walk(folder: str, left_out: set[str]) -> Iterator[str]:
    """`left_out` are names at the top."""
    for entry in list(os.scandir(folder)):
        if entry.name not in left_out and not entry.name.startswith("."):
            yield from _walk(entry.path, {"__pycache__"}) if entry.is_dir() else [entry.path]


def load_imports() -> None:
    """Also refuses a project whose handler could not be imported."""
    seen: set[str] = set()
    names = {name for node in ast.walk(_scan(f"{roots.PROJECT}/app.py", seen)) for name in _bound_by(node)}
    if not names & {"run", "*"}:
        raise BuildError("app.py has no handler; add `def run(context)` or `async def run(context)`")


def _bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
            return [name]
        case ast.alias(name=name, asname=other_name):
            return [other_name or name]
    return []


def _scan(path: str, seen: set[str]) -> ast.Module:
    seen.add(path)
    shown = path.removeprefix(f"{roots.PROJECT}/")
    with open(path, "rb") as file:
        tree = ast.parse(file.read(), shown)
    compile(tree, shown, "exec")
    for node in ast.walk(tree):
        for module, members in _imported_by(node, package=os.path.dirname(shown).replace("/", ".")):
            try:
                _load(module, members, seen)
            except ImportError as error:
                # One in a function, an `if` or a `try` may never be needed.
                if isinstance(node, ast.stmt) and node in tree.body:
                    advice = "a package belongs in requirements.txt, and must work without native code"
                    raise BuildError(f"{shown}:{node.lineno}: cannot import {module}: {error}; {advice}") from None
    return tree


def _imported_by(node: ast.AST, package: str) -> Iterator[tuple[str, list[str]]]:
    if isinstance(node, ast.Import):
        yield from ((alias.name, []) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and (package or not node.level):
        yield resolve_name("." * node.level + (node.module or ""), package), [alias.name for alias in node.names]


def _load(module: str, members: list[str], seen: set[str]) -> None:
    parts = module.split(".")
    if not _is_the_projects(parts[0]):
        # A package that needs variables or the network to be imported gets another try in the first iteration.
        with suppress(OSError, KeyError):
            __import__(module, fromlist=members)
        return
    for stem in [parts[:length] for length in range(1, len(parts) + 1)] + [[*parts, member] for member in members]:
        for path in ("/".join([roots.PROJECT, *stem]) + ending for ending in (".py", "/__init__.py")):
            if path not in seen and os.path.isfile(path):
                _scan(path, seen)


def _is_the_projects(name: str) -> bool:
    spec = find_spec(name) if name != "__main__" else None
    places = [spec.origin or "", *(spec.submodule_search_locations or [])] if spec else []
    return any(place.startswith(f"{roots.PROJECT}/") for place in places)


@contextmanager
def without_sockets() -> Iterator[None]:
    """A socket that is made at build time leaves a dead handle in the C library, on which later ones trap."""

    def refuse(*_args: object, **_options: object) -> NoReturn:
        raise OSError("there is no network while a plugin is being built")

    with ExitStack() as undo:
        for owner, name in [(socket.socket, "__init__"), (vars(socket)["_socket"], "getaddrinfo")]:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, refuse)
        yield
