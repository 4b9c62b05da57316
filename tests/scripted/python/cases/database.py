import asyncio
import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

from wasm_iterate import Fatal, async_db, db, jobs

from . import raises


def values(context):
    dice = random.Random(1)
    samples = {
        "bool": [True, False],
        "bigint": [0, -(2**63), 2**63 - 1],
        "numeric": [Decimal("0.10"), Decimal("-1E+40"), 10**30],
        "float8": [0.1, -1e300, float("inf")],
        "text": ["", 'é"\\,{}', "NULL"],
        "bytea": [b"", b"\0\xff"],
        "uuid": [UUID(int=dice.getrandbits(128))],
        "date": [date(2027, 1, 2), date(1, 1, 2)],
        "time": [time(2, 30, 0, 5)],
        "timetz": [time(2, 30, tzinfo=timezone(timedelta(hours=-5)))],
        "timestamp": [datetime(1900, 1, 2, 3, 4, 5, 6), datetime.max, datetime.min],
        "timestamptz": [
            datetime(2027, 1, 2, 3, 4, 5, 6, timezone(timedelta(hours=9))),
            datetime.max.replace(tzinfo=UTC),
        ],
        "interval": [timedelta(microseconds=dice.randint(-(10**size), 10**size)) for size in range(16)],
        "jsonb": [{"a": [1, None, 2**70]}],
    }
    for name, all_of_it in samples.items():
        for value in [*all_of_it, None]:
            assert db.query(f"select $1::{name}", value) == [(value,)], (name, value)
        assert db.query(f"select $1::{name}[]", [*all_of_it, None]) == [([*all_of_it, None],)], name
    [row] = db.query("select $1 as list, interval '1 month' as month, date 'infinity' as never", db.Json([1]))
    assert dict(row) == {"list": [1], "month": "1 mon", "never": "infinity"} and row["list"] == row[0]
    for bad in [object(), {1}, [[1]], {"a": Decimal(1)}]:
        with raises(TypeError):
            db.query("select $1", bad)
    assert db.query("select $1::int[]", []) == [([],)]
    with raises(db.ServerError, "json"):
        db.query("select $1::jsonb", [])
    with raises(db.Error, "cast it to text"):
        db.query("select timestamp '20000-01-01'")


def transactions(context):
    db.execute("create table t (n int primary key)")
    with db.transaction() as tx:
        assert tx.execute("insert into t select generate_series(1, $1)", 2) == 2
    with raises(KeyError), db.transaction() as tx:
        tx.execute("delete from t")
        raise KeyError
    with db.transaction() as tx:
        tx.execute("delete from t")
        tx.rollback()
    with raises(db.Error, "not open"):
        tx.query("select 1")
    try:
        with db.transaction() as tx:
            tx.execute("insert into t values (1)")
    except db.ServerError as error:
        print(error.sqlstate, error.constraint, db.query("select count(*) from t"))


async def overlap(context):
    span = "select now(), pg_sleep(1), clock_timestamp()"
    rows = [row for [row] in await asyncio.gather(*(async_db.query(span) for _ in range(3)))]
    assert max(row[0] for row in rows) < min(row[2] for row in rows)
    with raises(TimeoutError):
        async with asyncio.timeout(0.05), async_db.transaction() as tx:
            await tx.execute("select pg_sleep(3600)")

    async def in_transaction(number):
        async with async_db.transaction() as tx:
            return await tx.execute("select $1", number) + await async_db.execute("select 1 where false")

    assert sum(await asyncio.gather(*(async_db.execute("select 1") for _ in range(5000)))) == 5000
    assert sum(await asyncio.gather(*map(in_transaction, range(5)))) == 5
    async with async_db.transaction() as tx:
        assert sum(await asyncio.gather(*(tx.execute("select 1") for _ in range(5000)))) == 5000
    asyncio.create_task(async_db.query("select pg_sleep(3600)"))
    await asyncio.sleep(0.01)


def _work(job):
    if job.payload == "bad":
        raise ValueError("bad\0")
    if job.payload == "hopeless":
        raise Fatal("no use")
    print("did", job.payload, job.attempt)


def queue(context):
    return jobs.consume(_work, batch=2)


async def queue_again(context):
    async def work(job):
        _work(job)

    return await jobs.consume_async(work, batch=2)
