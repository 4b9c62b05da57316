"""An exception as the host's `failure`, which names the user's own file and line."""

import sys
import traceback
from collections.abc import Iterator

from wit_world.exports.iterate import Failure, Failure_Fatal, Failure_Retry

from .._checks import printable
from .._outcome import Fatal, Retry
from . import roots


def failure_of(error: BaseException) -> Failure:
    causes = list(_ungrouped(error))
    cause = next((cause for cause in causes if isinstance(cause, Fatal)), causes[0])
    summary = traceback.TracebackException.from_exception(cause, lookup_lines=False)
    if isinstance(cause, Fatal | Retry):
        message = str(cause)
    else:
        _print(error)
        message = f"{type(cause).__name__}: {summary}".removesuffix(": ")
    own = [frame for frame in summary.stack if frame.filename.startswith(f"{roots.PROJECT}/")]
    if own:
        message += f" (at {own[-1].filename.removeprefix(f'{roots.PROJECT}/')}:{own[-1].lineno})"
    return (Failure_Fatal if isinstance(cause, Fatal) else Failure_Retry)(printable(message))


def _ungrouped(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _ungrouped(member)
    else:
        yield error


def _print(error: BaseException) -> None:
    whole = traceback.TracebackException.from_exception(error)
    parts = [whole]
    while parts:
        part = parts.pop()
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(f"{roots.SDK}/")]
        parts += filter(None, [part.__cause__, part.__context__, *(part.exceptions or [])])
    text = "".join(whole.format()).replace(f'File "{roots.PROJECT}/', 'File "')
    sys.stderr.write(text.replace(f'File "{roots.PACKAGES}/', 'File "build/packages/'))
