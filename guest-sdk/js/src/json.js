// JSON that loses nothing in silence.

import { bytes, kindOf } from "./checks.js";

/** @param {unknown} value */
export function stringify(value) {
  const text = JSON.stringify(value, (_key, item) => {
    if (typeof item === "bigint") return JSON.rawJSON(String(item));
    if (typeof item === "number" && !Number.isFinite(item)) throw new TypeError(`JSON cannot hold ${item}`);
    // In digits, it would read back as a BigInt.
    if (Number.isInteger(item) && !Number.isSafeInteger(item)) return JSON.rawJSON(item.toExponential());
    if (
      typeof item === "object" &&
      (item instanceof Map || item instanceof Set || item instanceof Promise || bytes(item))
    ) {
      throw new TypeError(`JSON cannot hold a ${kindOf(item)}`);
    }
    return item;
  });
  if (text === undefined) throw new TypeError(`JSON cannot hold ${kindOf(value)}`);
  return text;
}

/**
 * An integer that a number cannot hold becomes a BigInt.
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  return /\d{16}/.test(text) ? JSON.parse(text, keepingDigits) : JSON.parse(text);
}

/**
 * @param {string} _key
 * @param {unknown} value
 * @param {{ source?: string }} [context]
 */
function keepingDigits(_key, value, { source = "" } = {}) {
  return typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
}
