// What an iteration is waiting for from the host.

import { subscribeDuration } from "wasi:clocks/monotonic-clock@0.2.0";
import { poll } from "wasi:io/poll@0.2.0";

import { NativePromise } from "./rejections.js";

/** @import { Pollable } from "wasi:io/poll@0.2.0" */

/** Of queries, of transactions and of requests. More wait their turn, since an instance's handles are capped. */
const MOST_AT_ONCE = 200;

/** @type {Map<Pollable, () => void>} */
const waiting = new Map();
/**
 * What must be called off when the iteration ends.
 * @type {Set<(reason: unknown) => void>}
 */
export const cancels = new Set();
export const inProgress = {
  /** Statements, and requests that may change something. The iteration sees these through. */
  effects: 0,
  /** Other requests, while something waits for their heads or bodies. */
  reads: 0,
  /** Work that the engine does by itself. */
  inEngine: 0,
};
let isOpen = false;

export function openIteration() {
  isOpen = true;
}

export function closeIteration() {
  isOpen = false;
  for (const cancel of cancels) cancel(ended());
}

function ended() {
  return new DOMException("the iteration has ended", "AbortError");
}

export function ensureOpen() {
  if (!isOpen) throw ended();
}

/** @param {{} | undefined} handle */
export function dispose(handle) {
  /** @type {Disposable | undefined} */ (handle)?.[Symbol.dispose]();
}

/**
 * Settles once the handle is ready, and at once if the signal aborts or the iteration ends.
 * @param {{ subscribe(): Pollable }} handle
 * @param {AbortSignal} [signal]
 * @returns {Promise<void>}
 */
export function ready(handle, signal) {
  return new NativePromise((resolve, reject) => {
    ensureOpen();
    signal?.throwIfAborted();
    const pollable = handle.subscribe();
    const stop = () => {
      waiting.delete(pollable);
      cancels.delete(cancel);
      signal?.removeEventListener("abort", abort);
      dispose(pollable);
    };
    const cancel = (/** @type {unknown} */ reason) => (stop(), reject(reason));
    const abort = () => cancel(signal?.reason);
    waiting.set(pollable, () => (stop(), resolve()));
    cancels.add(cancel);
    signal?.addEventListener("abort", abort);
  });
}

export function isWaiting() {
  return waiting.size > 0;
}

/**
 * Blocks until something is ready, or for this many milliseconds.
 * @param {number} ms
 */
export function block(ms) {
  if (ms === 0 && waiting.size === 0) return;
  const pollables = Array.from(waiting.keys());
  const timer = ms === Infinity ? undefined : subscribeDuration(BigInt(Math.ceil(Math.min(ms, 2 ** 31) * 1e6)));
  if (timer) pollables.push(timer);
  const indexes = pollables.length === 1 ? (pollables[0].block(), [0]) : poll(pollables);
  dispose(timer);
  for (const index of indexes) waiting.get(pollables[index])?.();
}

/** Lets only so many calls run at once, in the order in which they were made. */
export class Slots {
  /**
   * Each says whether it still wanted the slot.
   * @type {(() => boolean)[]}
   */
  #queue = [];
  #free;

  constructor(count = MOST_AT_ONCE) {
    this.#free = count;
  }

  /**
   * Nothing if a slot was free, so that the usual call starts at once. If the signal aborts first, no slot is taken.
   * @param {AbortSignal} [signal]
   */
  take(signal) {
    if (this.#free > 0) return void this.#free--;
    return new NativePromise((resolve, reject) => {
      signal?.throwIfAborted();
      const abort = () => reject(signal?.reason);
      signal?.addEventListener("abort", abort);
      this.#queue.push(() => (signal?.removeEventListener("abort", abort), resolve(undefined), !signal?.aborted));
    });
  }

  release() {
    for (let offer; (offer = this.#queue.shift());) if (offer()) return;
    this.#free++;
  }
}
