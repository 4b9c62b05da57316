"""What componentize-py imports. All that this does is kept in the plugin's memory, and each instance starts from it."""

import gc
import os
import sys
import warnings
from importlib import import_module

from . import files, roots, ssl

# These come before the imports below, which look for `ssl` and keep `open`.
sys.path[:] = [roots.STANDARD_LIBRARY, *roots.BINDINGS, roots.SDK, roots.PROJECT, roots.PACKAGES]
sys.modules["ssl"] = ssl
files.install()

from .._http.patches import patches  # noqa: E402
from . import bundle, iteration, logs  # noqa: E402

Iterate = iteration.Iterate


def _prepare() -> None:
    iteration.install()
    logs.install()
    warnings.filterwarnings("ignore", "urllib3 v2 only supports OpenSSL")
    with bundle.without_sockets():
        for owner, name, replacement in patches():
            setattr(owner, name, replacement)
        bundle.load_imports()
    # Each connection by name needs the first, and each failure the others.
    for module in ["encodings.idna", "linecache", "tokenize", "unicodedata"]:
        import_module(module)
    files.carry(bundle.files())
    sys.dont_write_bytecode = True
    gc.collect()
    # A later collection then leaves these pages alone, and instances go on sharing them.
    gc.freeze()


try:
    _prepare()
except SyntaxError as error:
    print(f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}", file=sys.stderr)
    os._exit(1)
except bundle.BuildError as error:
    print(error, file=sys.stderr)
    os._exit(1)
