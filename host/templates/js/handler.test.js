import assert from "node:assert/strict";
import { test } from "node:test";

import { TestHost } from "wasm-iterate/testing";

import { run } from "./handler.js";

test("counts its runs", async () => {
  const host = new TestHost();
  assert.equal(await host.iterate(run), "wait");
  assert.equal(await host.iterate(run), "wait");
  assert.equal(host.state.get("runs"), "2");
});
