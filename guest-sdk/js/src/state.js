// Durable state, private to the loop and shared by its lanes.
//
// Writes take effect together when the iteration succeeds or calls `checkpoint`. If another lane or host has meanwhile
// changed a key that it read, the iteration fails and is run again.

import { bytes, kindOf, text } from "./checks.js";
import { StateError } from "./errors.js";
import { current } from "./host.js";
import { parse, stringify } from "./json.js";

const KEYS_IN_A_PAGE = 1000;
const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/**
 * Reads a key, seeing this iteration's own pending writes.
 * @param {string} key
 */
export function get(key) {
  return current().store.get(text(key, "a key"));
}

/**
 * Reads a key that holds UTF-8.
 * @param {string} key
 */
export function getText(key) {
  const value = get(key);
  return value && decoder.decode(value);
}

/**
 * Reads a key that holds JSON.
 * @param {string} key
 * @returns {any}
 */
export function getJson(key) {
  const value = getText(key);
  try {
    return value === undefined ? undefined : parse(value);
  } catch (error) {
    throw new StateError("other", `the state key ${JSON.stringify(key)} does not hold JSON: ${error}`);
  }
}

/**
 * The keys that start with `prefix` and sort after `after`, in order.
 * @param {string} [prefix]
 * @param {{ after?: string }} [options]
 * @returns {Generator<string, void>}
 */
export function* keys(prefix = "", { after } = {}) {
  for (;;) {
    const start = after === undefined ? undefined : text(after, "after");
    const page = current().store.keys(text(prefix, "a prefix"), start, KEYS_IN_A_PAGE);
    if (page.length === 0) return;
    yield* page;
    after = page.at(-1);
  }
}

/**
 * Stages a write. Text is stored as UTF-8.
 * @param {string} key
 * @param {string | ArrayBuffer | ArrayBufferView} value
 */
export function set(key, value) {
  const stored = typeof value === "string" ? encoder.encode(text(value, "a value")) : bytes(value);
  if (!stored) throw new TypeError(`a value must be text or bytes, not ${kindOf(value)}; for that, use state.setJson`);
  current().store.set(text(key, "a key"), stored);
}

/**
 * Stages a write of JSON.
 * @param {string} key
 * @param {unknown} value
 */
export function setJson(key, value) {
  set(key, stringify(value));
}

/**
 * Stages a removal.
 * @param {string} key
 */
function remove(key) {
  current().store.delete(text(key, "a key"));
}
export { remove as delete };

/** Commits the pending writes now, and touches the watchdog. */
export function checkpoint() {
  current().store.checkpoint();
}
