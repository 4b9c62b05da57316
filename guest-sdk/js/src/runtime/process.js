// The part of Node's `process` that means something here.

import { getArguments, getEnvironment } from "wasi:cli/environment@0.2.0";

/** @type {Record<string, string | undefined>} */
export const env = {};
export const argv = ["wasm-iterate"];

/**
 * @param {Function} callback
 * @param {unknown[]} args
 */
export function nextTick(callback, ...args) {
  queueMicrotask(() => callback(...args));
}

/** They are the host's, so they cannot be read until the first iteration. */
export function loadProcess() {
  Object.assign(env, Object.fromEntries(getEnvironment()));
  argv.push(...getArguments());
}

export default { env, argv, nextTick };
