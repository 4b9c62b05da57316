"""Runs a handler under plain pytest, against a stand-in for the host.

State lives in memory and commits as it would for real. Queries and requests get the answers that the test gives.
"""

from .._http.messages import Request
from ._network import Response
from ._test_host import TestHost

__all__ = ["Request", "Response", "TestHost"]
