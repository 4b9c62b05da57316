import assert from "node:assert/strict";
import { test } from "node:test";

import { Fatal, metrics, PostgresError, sql, state } from "wasm-iterate";
import { TestHost } from "wasm-iterate/testing";

test("a failure keeps only what was checkpointed", async () => {
  const host = new TestHost();
  const handler = (context) => {
    state.setJson("kept", context.consecutiveFailures);
    state.checkpoint();
    state.set("lost", "");
    context.retryAfterMs(1.5);
    throw new Fatal("no use");
  };
  await assert.rejects(host.iterate(handler), Fatal);
  await assert.rejects(host.iterate(handler), Fatal);
  assert.deepEqual([host.state, host.touches, host.retryAfterMs], [new Map([["kept", "1"]]), 2, 2]);
});

test("fetch gets the answers that the test gives", async () => {
  const [host, realFetch] = [new TestHost(), fetch];
  const handler = async () => {
    state.set("reply", await (await fetch("https://api.example.com/", { method: "POST", body: "[1]" })).text());
  };
  await assert.rejects(host.iterate(handler), /onRequest/);
  host.onRequest(async (request) => Response.json([request.method, await request.json()]));
  await host.iterate(handler);
  assert.deepEqual([host.state.get("reply"), await host.requests[1].text(), fetch], ['["POST",[1]]', "[1]", realFetch]);
});

test("statements are answered and listed", async () => {
  const host = new TestHost();
  host.onQuery((text, params) => {
    if (text === "boom") throw new PostgresError("no", { sqlstate: "23505" });
    return params.map((id) => ({ id }));
  });
  const next = await host.iterate(async () => {
    const [{ id }] = await sql.transaction((tx) => tx`select ${7}, ${8}`);
    metrics.count("rows", id, { table: "t" });
    await assert.rejects(
      sql.transaction((tx) => tx`boom`),
      { sqlstate: "23505" },
    );
    await assert.rejects(sql`select ${undefined}`, TypeError);
    return { afterMs: 2 };
  });
  assert.deepEqual([next, host.metrics], [{ afterMs: 2 }, new Map([["rows{table=t}", 7]])]);
  const texts = host.statements.map(({ text }) => text);
  assert.deepEqual(texts, ["select $1, $2", "commit", "boom", "rollback"]);
});
