// Drives one call of the handler. The engine runs promises' reactions, and gives this a turn whenever there are none.

import { hasUnhandled, NativePromise, takeUnhandled, whenSettled } from "./rejections.js";
import { afterReactions, clearAllTimers, runDueTimer, untilNextTimer } from "./timers.js";
import { block, cancels, closeIteration, inProgress, isWaiting, openIteration } from "./waits.js";

/** The engine reads blobs and forms in tasks that cannot be seen from here, so no wait may shut those out for long. */
const LONGEST_BLOCK_WITH_BLOBS_MS = 20;
/** After this many turns with nothing to wait for, the handler is taken to be stuck. */
const MOST_IDLE_TURNS = 50;

let longestBlockMs = Infinity;

export function expectBlobs() {
  longestBlockMs = LONGEST_BLOCK_WITH_BLOBS_MS;
}

let hasWarned = false;

function warnOfLostRequest() {
  if (!hasWarned)
    console.warn("the handler returned before a fetch was answered, which cancels it; await it or abort it");
  hasWarned = true;
}

/** @typedef {{ value: unknown } | { error: unknown, isUnhandled?: boolean }} Ending */

/**
 * @template T
 * @param {() => unknown} handler
 * @param {(ending: Ending) => T} conclude
 * @returns {Promise<T>}
 */
export function drive(handler, conclude) {
  return new NativePromise((resolve, reject) => {
    /** @type {Ending | undefined} */
    let ending;
    let idleTurns = 0;

    function turn() {
      if (ending && ("error" in ending || inProgress.effects === 0)) return finish();
      const untilTimer = untilNextTimer();
      idleTurns = untilTimer === Infinity && !isWaiting() ? idleTurns + 1 : 0;
      if (idleTurns > MOST_IDLE_TURNS && hasUnhandled()) return finish();
      const longest = idleTurns ? Math.min(idleTurns >> 8, LONGEST_BLOCK_WITH_BLOBS_MS) : longestBlockMs;
      block(inProgress.inEngine ? 0 : Math.min(untilTimer, longest));
      if (untilTimer < Infinity) runDueTimer();
      afterReactions(turn);
    }

    function finish() {
      const lost = takeUnhandled();
      const outcome = ending && ("error" in ending || !lost.length) ? ending : { error: lost[0], isUnhandled: true };
      if ("value" in outcome && inProgress.reads > 0) warnOfLostRequest();
      const hasLeftovers = cancels.size + inProgress.effects + inProgress.reads > 0;
      closeIteration();
      // What was called off gets to run its `finally` blocks, which free its handles.
      if (hasLeftovers) afterReactions(leave, 0, outcome);
      else leave(outcome);
    }

    /** @param {Ending} outcome */
    function leave(outcome) {
      takeUnhandled();
      clearAllTimers();
      try {
        resolve(conclude(outcome));
      } catch (failure) {
        reject(failure);
      }
    }

    openIteration();
    try {
      whenSettled(
        Promise.resolve(handler()),
        (value) => void (ending = { value }),
        (error) => void (ending = { error }),
      );
    } catch (error) {
      ending = { error };
    }
    afterReactions(turn);
  });
}
