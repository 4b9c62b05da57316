// Write wasm-iterate plugins in JavaScript and TypeScript.
//
// A handler is `export async function run(context)` in `handler.js` or `handler.ts`. An exception fails the iteration.

export { Context } from "./context.js";
export { Fatal, PostgresError, StateError } from "./errors.js";
export * as jobs from "./jobs.js";
export { sql } from "./sql.js";
export * as state from "./state.js";
export { log, metrics } from "./telemetry.js";
export { json } from "./values.js";

/** @typedef {import("./context.js").Next} Next */
/** @typedef {import("./jobs.js").Job} Job */
/** @typedef {import("./host.js").Row} Row */
/** @typedef {import("./sql.js").Statements} Statements */
