"""Where componentize-py shows the folders that `wasm-iterate build` names, in the order in which it names them."""

STANDARD_LIBRARY = "/python"
PROJECT = "/0"
SDK = "/1"
PACKAGES = "/2"
BINDINGS = ["/world", "/bundled"]
