import { Fatal, jobs, json, sql } from "wasm-iterate";

import { equal, sleep, throws, times } from "./assert.js";

export async function values() {
  const samples = {
    bool: [true, false],
    bigint: [0, -7, 2 ** 53 - 1, -(2n ** 63n), 2n ** 63n - 1n],
    numeric: ["0.10", `1${"0".repeat(30)}`],
    float8: [0.1, -1e300, Infinity],
    text: ["", 'é"\\,{}', "NULL"],
    bytea: [new Uint8Array([0, 255])],
    uuid: [crypto.randomUUID()],
    timestamptz: [new Date("1900-01-02T03:04:05.006Z")],
    jsonb: [{ a: [1, null, 2n ** 70n] }],
  };
  for (const [name, all] of Object.entries(samples)) {
    for (const value of [...all, null]) equal(await sql.query(`select $1::${name} as value`, value), [{ value }]);
    equal(await sql.query(`select $1::${name}[] as all`, [...all, null]), [{ all: [...all, null] }]);
  }
  await sql.transaction(async (tx) => {
    await tx`set local timezone = 'America/Lima'`;
    const [{ day, at, never }] = await tx`
      select date '2027-01-02' as day, timestamptz '1969-01-02 03:04:05.006007Z' as at, timestamp 'infinity' as never`;
    equal(
      [day instanceof Date, day, at, never],
      [true, "2027-01-02T00:00:00.000Z", "1969-01-02T03:04:05.006007Z", Infinity],
    );
    equal(await tx`select ${day}::date::text as day, extract(microseconds from ${at})::int as at`, [
      { day: "2027-01-02", at: 5006007 },
    ]);
  });
  equal(await sql`select ${json([1])} as list`, [{ list: [1] }]);
  for (const bad of [undefined, new Set(), [[1]], new Date(NaN), () => {}, Promise.resolve()]) {
    await throws(() => sql`select ${bad}`, "TypeError");
  }
  equal(await sql`select ${[]}::int[] as none`, [{ none: [] }]);
  await throws(() => sql`select ${[]}::jsonb`, "json");
  await throws(() => sql("select 1"), "sql is a tag");
}

export async function transactions() {
  await sql`create table t (n int primary key)`;
  equal(await sql.transaction((tx) => tx.execute`insert into t select generate_series(1, ${2})`), 2);
  let kept;
  const fails = async (tx) => {
    await (kept = tx)`delete from t`;
    throw new Error("on purpose");
  };
  await throws(() => sql.transaction(fails), "on purpose");
  await throws(() => kept`select 1`, "the transaction ended");
  const error = await throws(() => sql.transaction((tx) => tx`insert into t values (1)`), "SQLSTATE 23505");
  console.log(error.sqlstate, error.constraint, await sql`select count(*) from t`);
  [3, 4].forEach(async (n) => sql`insert into t select ${await Promise.resolve(n)} from pg_sleep(0.05)`);
}

export async function overlap() {
  const rows = (await times(3, () => sql`select now(), pg_sleep(1), clock_timestamp() as end`)).flat();
  equal(Math.max(...rows.map((row) => row.now)) < Math.min(...rows.map((row) => row.end)), true);
  equal(await Promise.race([sql`select pg_sleep(1)`, sleep(10).then(() => "timer")]), "timer");
  equal((await times(5000, (n) => sql`select ${n}`)).length, 5000);
  equal((await times(500, () => sql.transaction((tx) => tx`select 1`))).length, 500);
  await sql.transaction((tx) => times(5000, () => tx`select 1`));
}

export async function failsBesideOthers() {
  const forever = (tx) => tx`select pg_sleep(3600)`;
  await Promise.all([
    sql`select 1 / (random() * 0)::int from pg_sleep(0.1)`,
    times(300, () => forever(sql)),
    sql.transaction(forever),
  ]);
}

function work({ payload, attempt }) {
  if (payload === "bad") throw new Error("bad\0");
  if (payload === "hopeless") throw new Fatal("no use");
  console.log("did", payload, attempt);
}

export const queue = () => jobs.consume(work, { batch: 2 });
export const queueAgain = () => jobs.consume(async (job) => work(job), { batch: 2 });
