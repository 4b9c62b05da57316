import assert from "node:assert/strict";
import { test } from "node:test";

import { countRun } from "./logic.js";

test("counts from one", () => {
  assert.deepEqual([countRun(undefined), countRun(new TextEncoder().encode("41"))], [1, 42]);
});
