// Importing this mends the parts of `AbortSignal` that the engine gets wrong.

import { setTimeout } from "./timers.js";

// The engine's does not throw, but leaves the exception to end the instance later.
AbortSignal.prototype.throwIfAborted = function () {
  if (this.aborted) throw this.reason;
};

AbortSignal.abort = (reason) => {
  const controller = new AbortController();
  controller.abort(reason);
  return controller.signal;
};

AbortSignal.any = (/** @type {Iterable<AbortSignal>} */ [...signals]) => {
  const controller = new AbortController();
  const abortIfAnyHas = () => {
    const aborted = signals.find((signal) => signal.aborted);
    if (!aborted) return;
    signals.forEach((signal) => signal.removeEventListener("abort", abortIfAnyHas));
    controller.abort(aborted.reason);
  };
  signals.forEach((signal) => signal.addEventListener("abort", abortIfAnyHas));
  abortIfAnyHas();
  return controller.signal;
};

AbortSignal.timeout = (ms) => {
  const controller = new AbortController();
  setTimeout(() => controller.abort(new DOMException(`timed out after ${ms} ms`, "TimeoutError")), ms);
  return controller.signal;
};
