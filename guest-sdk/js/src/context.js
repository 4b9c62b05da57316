// What a handler is given, and what it returns.

import { kindOf, milliseconds } from "./checks.js";
import { current } from "./host.js";

/**
 * When the lane should call again after a success: after `wait-time` or at the next scheduled time, at once, never, or
 * after a wait of its own. Returning nothing means `"wait"`.
 * @typedef {"wait" | "now" | "done" | { afterMs: number }} Next
 */

/** Which call this is, and the handler's line to the supervisor. */
export class Context {
  /**
   * @param {number} iteration
   * @param {number} lane
   * @param {number} consecutiveFailures
   */
  constructor(iteration, lane, consecutiveFailures) {
    /** Counts from 1 across all lanes of this loop in this process. */
    this.iteration = iteration;
    /** Which of the loop's parallel lanes is calling, from 0. */
    this.lane = lane;
    /** How many iterations in a row have failed on this lane. */
    this.consecutiveFailures = consecutiveFailures;
  }

  /** Reports progress, which restarts the watchdog's countdown. */
  touchWatchdog() {
    current().supervisor.touchWatchdog();
  }

  /** True once the host wants this iteration to finish early. */
  stopRequested() {
    return current().supervisor.stopRequested();
  }

  /** The time until the hard deadline or the end of a drain, if there is one. */
  timeLeftMs() {
    const ms = current().supervisor.timeLeftMs();
    return ms === undefined ? undefined : Number(ms);
  }

  /** The time that this run is for. It stays the same when the run is late, retried or resumed. */
  scheduledFor() {
    const ms = current().supervisor.scheduledForMs();
    return ms === undefined ? undefined : new Date(Number(ms));
  }

  /**
   * Should this iteration fail, waits at least this long before the next.
   * @param {number} ms
   */
  retryAfterMs(ms) {
    current().supervisor.retryAfterMs(milliseconds(ms));
  }
}

/**
 * @param {unknown} returned
 * @returns {Next}
 */
export function nextOf(returned) {
  if (returned === undefined || returned === null) return "wait";
  if (returned === "wait" || returned === "now" || returned === "done") return returned;
  if (typeof returned === "object" && "afterMs" in returned) return { afterMs: Number(milliseconds(returned.afterMs)) };
  const found = typeof returned === "string" ? JSON.stringify(returned.slice(0, 40)) : kindOf(returned);
  throw new TypeError(`run must return nothing, "wait", "now", "done" or { afterMs }, not ${found}`);
}
