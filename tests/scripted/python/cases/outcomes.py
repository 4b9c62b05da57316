import asyncio
import logging
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from wasm_iterate import Fatal, Next, Retry, db, metrics, state

from . import raises


@contextmanager
def managed():
    yield


def nothing(context):
    print(sys.modules["app"].AT_THE_TOP, context.iteration, context.lane, context.consecutive_failures)


def wrong_type(context):
    state.set("key", 5)


def wrong_return(context):
    return 5


def host_error_in_with(context):
    with managed():
        db.query("select 1")


def fatal_in_with(context):
    with managed():
        raise Fatal("no use")


async def fatal_in_group(context):
    async def give_up():
        raise Fatal("no use")

    async with asyncio.TaskGroup() as group:
        group.create_task(give_up())


def retry(context):
    context.retry_after(0.01)
    raise Retry("later")


def soon(context):
    return Next.after(timedelta(milliseconds=5))


def done(context):
    return Next.DONE


def spin(context):
    while True:
        pass


def logs(context):
    logging.error("bad %s", "news", extra={"order": 7})
    logging.getLogger("shop").warning("careful")
    logging.info("fine \ud800")
    logging.debug("hidden")
    metrics.count("orders", 2, region="eu")


def supervisor(context):
    context.touch_watchdog()
    assert not context.stop_requested()
    assert timedelta() < context.time_left() <= timedelta(minutes=20)
    assert context.scheduled_for() == datetime(2027, 1, 2, 2, 30, tzinfo=UTC)


def stores(context):
    state.set("text", "é")
    state.set("bytes", bytearray(b"\xff"))
    for number in range(1500):
        state.set_json(f"n{number:04}", {"n": number})
    state.checkpoint()
    state.delete("n0000")
    assert (state.get_text("text"), state.get("bytes"), state.get("none")) == ("é", b"\xff", None)
    assert (state.get_json("n0007"), state.get_json("none", 3)) == ({"n": 7}, 3)
    assert len(list(state.keys("n"))) == 1499
    with raises(state.TooLarge, "1MiB"):
        state.set("big", bytes(2 << 20))
    with raises(state.Error, "JSON"):
        state.get_json("text")
    for bad in [lambda: state.get(5), lambda: state.set("\ud800", ""), lambda: metrics.gauge("g", "1")]:
        with raises((TypeError, UnicodeError)):
            bad()
