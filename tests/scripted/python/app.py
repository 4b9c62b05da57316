"""A plugin for the host's tests. In each iteration it runs the next of the cases that its argument lists."""

import asyncio
import importlib
import inspect
import os
import sys

import cases.database
import cases.library
import cases.outcomes
import cases.web  # noqa: F401

AT_THE_TOP = os.environ.get("GREETING")
if AT_THE_TOP == "broken":
    raise LookupError("at the top")


def run(context):
    names = sys.argv[1].split(",")
    module, name = names[(context.iteration - 1) % len(names)].split(".")
    returned = getattr(importlib.import_module(f"cases.{module}"), name)(context)
    return asyncio.run(returned) if inspect.iscoroutine(returned) and "RUN" in os.environ else returned
