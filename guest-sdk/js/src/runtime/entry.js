// What the host calls.

import "./rejections.js";
import "./globals.js";

import { exit } from "wasi:cli/exit@0.2.0";
import * as host from "wasm-iterate:plugin/host@0.1.0";
import * as schedule from "wasm-iterate:plugin/schedule@0.1.0";
import * as telemetry from "wasm-iterate:plugin/telemetry@0.1.0";

import { Context, nextOf } from "../context.js";
import { Fatal } from "../errors.js";
import { install } from "../host.js";
import { inspect } from "../inspect.js";
import { printError } from "./console.js";
import { drive } from "./event-loop.js";
import { database } from "./postgres.js";
import { loadProcess } from "./process.js";
import { frames } from "./stack.js";
import { store } from "./store.js";

/** @import { Ending } from "./event-loop.js" */

install({ supervisor: { ...host, ...schedule, ...telemetry }, store, database });

/** @type {((context: Context) => unknown) | undefined} */
let run;
/** @type {Promise<{ run: (context: Context) => unknown }> | undefined} */
let loading;

/**
 * The handler's modules run in the first iteration, not in the build, so that their top-level code sees the real
 * variables, clock and grants.
 * @param {Context} context
 */
async function loadAndRun(context) {
  if (!loading) loadProcess();
  ({ run } = await (loading ??= import("wasm-iterate-handler")));
  return run(context);
}

/** @param {Ending} ending */
function conclude(ending) {
  if ("error" in ending) throw failure(ending.error, ending.isUnhandled ? "nothing handled " : "");
  try {
    const next = nextOf(ending.value);
    return typeof next === "string" ? { tag: next } : { tag: "after-ms", val: BigInt(next.afterMs) };
  } catch (error) {
    throw failure(error, "");
  }
}

/**
 * @param {unknown} error
 * @param {string} prefix
 */
function failure(error, prefix) {
  const trace = frames(error);
  const own = trace.find(({ place }) => !place.includes("node_modules/")) ?? trace[0];
  const isFatal = error instanceof Fatal;
  const message = `${isFatal ? error.message : prefix + inspect(error)}${own ? ` (at ${own.place})` : ""}`;
  const lines = trace.map(({ name, place }) => `  at ${name || "(anonymous)"} (${place})`);
  if (lines.length > 1 && !isFatal) printError([inspect(error), ...lines].join("\n"));
  if (!run && !isFatal) {
    // A module runs only once, so it takes a new instance to try again.
    printError(message);
    exit({ tag: "err", val: undefined });
  }
  return { tag: isFatal ? "fatal" : "retry", val: message };
}

export const iterate = {
  /** @param {{ iteration: bigint, lane: number, consecutiveFailures: number }} given */
  iterate({ iteration, lane, consecutiveFailures }) {
    const context = new Context(Number(iteration), lane, consecutiveFailures);
    return drive(() => (run ?? loadAndRun)(context), conclude);
  },
};
