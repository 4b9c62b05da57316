"""Carries the requests of `urllib`, `requests` and `httpx` over the host's HTTP."""
