// State, with the host's errors as exceptions of the SDK's.

import * as state from "wasm-iterate:plugin/state@0.1.0";

import { StateError } from "../errors.js";

/**
 * @template {any[]} Args
 * @template T
 * @param {(...args: Args) => T} call
 */
function translating(call) {
  return (/** @type {Args} */ ...args) => {
    try {
      return call(...args);
    } catch (/** @type {any} */ error) {
      const { tag, val = "another lane or host changed state that this iteration read" } = error.payload ?? {};
      throw tag ? new StateError(tag, val) : error;
    }
  };
}

/** @type {import("../host.js").Store} */
export const store = {
  get: translating(state.get),
  keys: translating(state.keys),
  set: translating(state.set),
  delete: translating(state.delete),
  checkpoint: translating(state.checkpoint),
};
