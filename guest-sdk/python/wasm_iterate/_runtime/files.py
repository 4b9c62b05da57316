"""Files that the plugin carries, so that late imports and packages' data work where no folder is granted.

They are read through the usual functions, at the paths that they had when the plugin was built.
"""

import builtins
import errno
import importlib.machinery
import io
import os
import posix
import stat
import tokenize
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from . import roots

_ROOTS = tuple(f"{root}/" for root in (roots.STANDARD_LIBRARY, roots.PROJECT, roots.SDK, roots.PACKAGES))
_files: dict[str, tuple[int, bytes]] = {}
"""The size of each, and its compressed contents."""
_folders: dict[str, set[str]] = {}


def carry(paths: Iterable[str]) -> None:
    """From now on, these are all the files that there are under the roots."""
    contents = {}
    for path in paths:
        with open(path, "rb") as file:
            data = file.read()
        contents[path] = len(data), zlib.compress(data, 1)
    _files.update(contents)
    for path in contents:
        while path:
            path, _, name = path.rpartition("/")
            _folders.setdefault(path, set()).add(name)


def install() -> None:
    """It must come before other modules take these functions for their own."""
    _replace([builtins, io], "open", _open)
    vars(tokenize)["_builtin_open"] = open
    _replace([os, posix], "stat", _stat)
    _replace([os, posix], "lstat", _stat)
    _replace([os, posix], "listdir", _listdir)
    _replace([os], "scandir", _Entries)
    _replace([os], "access", lambda path, mode, **_: not mode & os.W_OK and (path in _files or path in _folders))
    loader: Any = importlib.machinery.SourceFileLoader
    loader.get_data = _get_data


def _replace(modules: list[Any], name: str, for_carried: Callable[..., object]) -> None:
    real = getattr(modules[0], name)

    class Either:
        """Not a function, which would turn into a method where a class keeps it, as the real one does not."""

        def __call__(self, *args: Any, **options: Any) -> object:
            path = _carried_path(args[0]) if args and _files else None
            return real(*args, **options) if path is None else for_carried(path, *args[1:], **options)

    either = Either()
    for module in modules:
        setattr(module, name, either)
    for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if real in functions:
            functions.add(either)


def _carried_path(given: object) -> str | None:
    if not isinstance(given, str | os.PathLike):
        return None
    path = os.path.normpath(os.fsdecode(given))
    return path if f"{path}/".startswith(_ROOTS) else None


def _missing(path: str) -> OSError:
    advice = "; to put it in the plugin, name it under files in pyproject.toml" * path.startswith(roots.PROJECT)
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT) + advice, path)


def _get_data(_loader: object, path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _open(
    path: str,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    **_: object,
) -> object:
    if not set(mode) <= set("rbt"):
        raise OSError(errno.EROFS, "a plugin cannot change its own files; grant it a folder with --dir", path)
    if path in _folders:
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if path not in _files:
        raise _missing(path)
    file = _File(zlib.decompress(_files[path][1]))
    file.name = path
    return file if "b" in mode else io.TextIOWrapper(file, encoding or "utf-8", errors, newline)


class _File(io.BytesIO):
    name: str


def _stat(path: str, **_: object) -> os.stat_result:
    if path not in _files and path not in _folders:
        raise _missing(path)
    mode, size = (stat.S_IFREG | 0o444, _files[path][0]) if path in _files else (stat.S_IFDIR | 0o555, 0)
    return os.stat_result((mode, hash(path), 0, 1, 0, 0, size, 0, 0, 0))


def _listdir(path: str) -> list[str]:
    if path in _files:
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path)
    if path not in _folders:
        raise _missing(path)
    return sorted(_folders[path])


class _Entry:
    """As `os.DirEntry`."""

    def __init__(self, folder: str, name: str) -> None:
        self.name = name
        self.path = f"{folder}/{name}"

    def __fspath__(self) -> str:
        return self.path

    def is_dir(self, **_: object) -> bool:
        return self.path in _folders

    def is_file(self, **_: object) -> bool:
        return self.path in _files

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink

    def stat(self, **_: object) -> os.stat_result:
        return _stat(self.path)


class _Entries(Iterator[_Entry]):
    """What `os.scandir` gives."""

    def __init__(self, path: str) -> None:
        self._rest = iter([_Entry(path, name) for name in _listdir(path)])

    def __next__(self) -> _Entry:
        return next(self._rest)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def close(self) -> None:
        pass
