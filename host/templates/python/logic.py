"""Code that needs nothing of the host, so that plain Python can test it."""


def count_run(stored: bytes | None) -> int:
    """The number of this run, given what the last one stored."""
    return int(stored or b"0") + 1
