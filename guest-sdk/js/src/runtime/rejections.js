// Notices promises that are rejected with nobody to hear of it, which the engine keeps to itself.
//
// Importing this replaces `Promise` with one that watches what it makes. The build turns async functions into
// generators, so that their promises come from it too.

export const NativePromise = Promise;
const nativeThen = NativePromise.prototype.then;

/** Marks a promise that has a handler. A WeakSet would be several times slower. */
const HANDLED = Symbol("handled");
/** @type {Map<unknown, unknown>} */
const unhandled = new Map();

/** @param {any} promise */
function watched(promise) {
  nativeThen.call(promise, undefined, (reason) => promise[HANDLED] || unhandled.set(promise, reason));
  return promise;
}

/**
 * Like `then`, for handlers that cannot throw, so that what it gives needs no watching.
 * @param {any} promise
 * @param {(value: any) => unknown} onValue
 * @param {(error: unknown) => unknown} onError
 */
export function whenSettled(promise, onValue, onError) {
  Reflect.set(promise, HANDLED, true);
  if (unhandled.size) unhandled.delete(promise);
  return nativeThen.call(promise, onValue, onError);
}

/**
 * @this {Promise<unknown>}
 * @param {any} onValue
 * @param {any} onError
 */
function then(onValue, onError) {
  return watched(whenSettled(this, onValue, onError));
}

/** @type {PromiseConstructor} */
const WatchedPromise = new Proxy(NativePromise, {
  construct: (target, args, newTarget) =>
    watched(Reflect.construct(target, args, newTarget === WatchedPromise ? target : newTarget)),
});

// With another constructor, the engine's own code goes through `then` as well, and so counts as handling.
Object.assign(NativePromise.prototype, { then, constructor: WatchedPromise });
// Or watching a promise would make another to be watched, without end.
Object.defineProperty(NativePromise, Symbol.species, { value: NativePromise });
globalThis.Promise = WatchedPromise;

/**
 * For an exception that has no promise to go to, as in a timer.
 * @param {unknown} error
 */
export function reportError(error) {
  unhandled.set(Symbol(), error);
}

export function hasUnhandled() {
  return unhandled.size > 0;
}

export function takeUnhandled() {
  if (unhandled.size === 0) return [];
  const reasons = [...unhandled.values()];
  unhandled.clear();
  return reasons;
}
