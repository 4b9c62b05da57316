// Statements, over `wasm-iterate:postgres`.

import * as client from "wasm-iterate:postgres/client@0.1.0";

import { PostgresError } from "../errors.js";
import { decode, encode } from "../values.js";
import { withStackOf } from "./stack.js";
import { cancels, dispose, ensureOpen, inProgress, ready, Slots } from "./waits.js";

/** @import { Connection, Database, Row } from "../host.js" */

const transactionSlots = new Slots();

/**
 * @template T
 * @param {Slots} slots
 * @param {() => client.Pending} start
 * @param {(pending: client.Pending) => T} take
 */
async function run(slots, start, take, caller = new Error()) {
  let pending;
  inProgress.effects++;
  try {
    const turn = slots.take();
    if (turn) await turn;
    ensureOpen();
    pending = start();
    await ready(pending);
    return take(pending);
  } catch (error) {
    throw withStackOf(caller, translated(error));
  } finally {
    dispose(pending);
    slots.release();
    inProgress.effects--;
  }
}

/** @param {any} error */
function translated(error) {
  const { tag, val } = error?.payload ?? {};
  if (tag === "server") return new PostgresError(val.message, val);
  return tag ? new PostgresError(val ?? "Postgres is not granted; run with --postgres URL", { kind: tag }) : error;
}

/** @param {client.Pending} pending */
function rows(pending) {
  const types = pending.columnTypes();
  const { columns, rows } = pending.wait();
  return rows.map((cells) => Object.fromEntries(cells.map((cell, at) => [columns[at], decode(cell, types[at])])));
}

/** @param {client.Pending} pending */
function count(pending) {
  return Number(pending.wait().count);
}

/**
 * @param {Slots} slots
 * @param {() => Pick<client.Transaction, "query" | "execute">} target
 * @returns {Connection}
 */
function connection(slots, target) {
  /**
   * @template T
   * @param {"query" | "execute"} method
   * @param {(pending: client.Pending) => T} take
   */
  const call = (method, take) => (/** @type {string} */ text, /** @type {unknown[]} */ params) => {
    try {
      const values = /** @type {client.Value[]} */ (params.map(encode));
      return run(slots, () => target()[method](text, values), take);
    } catch (error) {
      return Promise.reject(error);
    }
  };
  return { query: call("query", rows), execute: call("execute", count) };
}

/** @type {Database["transaction"]} */
async function transaction(work) {
  const caller = new Error();
  // The server takes one statement at a time anyway, and those that wait here hold no handle.
  const turns = new Slots(1);
  /** @type {client.Transaction | undefined} */
  let handle;
  const open = () => {
    if (!handle) throw new PostgresError("the transaction ended before this statement could run", { kind: "other" });
    return handle;
  };
  const close = () => {
    if (!cancels.delete(close)) return;
    dispose(handle);
    handle = undefined;
    transactionSlots.release();
    inProgress.effects--;
  };
  inProgress.effects++;
  await transactionSlots.take();
  cancels.add(close);
  try {
    ensureOpen();
    handle = new client.Transaction();
    let result;
    try {
      result = await work(connection(turns, open));
    } catch (error) {
      // What ended the work matters more than a rollback that finds the connection gone.
      await run(turns, () => open().rollback(), count).catch(() => {});
      throw error;
    }
    await run(turns, () => open().commit(), count, caller);
    return result;
  } finally {
    close();
  }
}

/** @type {Database["repeat"]} */
function repeat(text, params, periodMs) {
  const pending = client.repeat(text, /** @type {client.Value[]} */ (params.map(encode)), Math.floor(periodMs));
  const stop = () => void (cancels.delete(stop) && dispose(pending));
  cancels.add(stop);
  return stop;
}

/** @type {Database} */
export const database = { pool: connection(new Slots(), () => client), transaction, repeat };
