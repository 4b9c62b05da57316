// Checks on arguments. The bindings would quietly make something of a value of the wrong type.

/** @param {unknown} value */
export function kindOf(value) {
  if (value === null || typeof value !== "object") return value === null ? "null" : typeof value;
  return Object.getPrototypeOf(value)?.constructor?.name ?? "Object";
}

/**
 * @param {unknown} value
 * @param {string} what
 */
export function text(value, what) {
  if (typeof value !== "string") throw new TypeError(`${what} must be a string, not ${kindOf(value)}`);
  if (!value.isWellFormed()) throw new TypeError(`${what} has half of a surrogate pair, which UTF-8 cannot hold`);
  return value;
}

/**
 * @param {unknown} value
 * @param {string} what
 */
export function number(value, what) {
  if (typeof value !== "number") throw new TypeError(`${what} must be a number, not ${kindOf(value)}`);
  return value;
}

/**
 * Rounds up, so that no wait is shorter than asked.
 * @param {unknown} value
 */
export function milliseconds(value) {
  const ms = number(value, "a wait in milliseconds");
  if (!(ms >= 0)) throw new RangeError(`a wait must be 0 or more, not ${ms}`);
  return BigInt(Math.ceil(Math.min(ms, Number.MAX_SAFE_INTEGER)));
}

/**
 * The bytes of a buffer or of a view of one.
 * @param {unknown} value
 */
export function bytes(value) {
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  return value instanceof ArrayBuffer ? new Uint8Array(value) : undefined;
}
