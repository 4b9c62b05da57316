// Timers, which the event loop runs between its waits. The engine's own could not overlap with a query.

import { timerClockNs } from "wasm-iterate:plugin/host@0.1.0";

import { reportError } from "./rejections.js";

/** @typedef {{ id: number, due: number, period: number | undefined, callback: () => void }} Timer */

/** The engine's own `setTimeout`, which calls back once no promise has a reaction left to run. */
export const afterReactions = globalThis.setTimeout;

/**
 * The soonest is last.
 * @type {Timer[]}
 */
let queue = [];
/** @type {Set<number>} */
const live = new Set();
let lastId = 0;

/** In milliseconds. Unlike the engine's `performance.now`, it gives a replay the same readings in a new instance. */
export function now() {
  return Number(timerClockNs()) / 1e6;
}

/** @param {Timer} timer */
function insert(timer) {
  let [low, high] = [0, queue.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (queue[middle].due > timer.due) low = middle + 1;
    else high = middle;
  }
  queue.splice(low, 0, timer);
}

/** @param {boolean} repeats */
function starter(repeats) {
  return (/** @type {Function} */ callback, /** @type {unknown} */ delay, /** @type {unknown[]} */ ...args) => {
    if (typeof callback !== "function") throw new TypeError("a timer's callback must be a function");
    const [id, ms] = [++lastId, Math.max(Number(delay) || 0, 0)];
    live.add(id);
    insert({ id, due: now() + ms, period: repeats ? ms : undefined, callback: () => callback(...args) });
    return id;
  };
}

/** @param {unknown} id */
export function clearTimeout(id) {
  live.delete(Number(id));
  if (queue.length > 2 * live.size + 16) queue = queue.filter((timer) => live.has(timer.id));
}

export const setTimeout = starter(false);
export const setInterval = starter(true);

/** Milliseconds until the next timer is due, which is infinite if there is none. */
export function untilNextTimer() {
  while (queue.length && !live.has(queue[queue.length - 1].id)) queue.pop();
  return queue.length ? Math.max(queue[queue.length - 1].due - now(), 0) : Infinity;
}

export function runDueTimer() {
  const timer = untilNextTimer() === 0 && queue.pop();
  if (!timer) return;
  if (timer.period === undefined) live.delete(timer.id);
  else insert({ ...timer, due: now() + timer.period });
  try {
    timer.callback();
  } catch (error) {
    reportError(error);
  }
}

export function clearAllTimers() {
  if (queue.length === 0) return;
  queue = [];
  live.clear();
}
