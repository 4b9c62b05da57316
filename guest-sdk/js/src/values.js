// JavaScript's values as those of the host's Postgres interface, and back.

import { bytes, kindOf, text } from "./checks.js";
import { parse, stringify } from "./json.js";

/** @typedef {{ tag: string, val: any }} Scalar */
/** @typedef {{ tag: "null" } | { tag: "scalar", val: Scalar } | { tag: "array", val: (Scalar | undefined)[] }} Value */

const GREATEST = 2n ** 63n - 1n;
const LEAST = -GREATEST - 1n;

/**
 * What each Date of a result was read from, with its time then. Passed back unchanged, it loses no microsecond, and no
 * time zone moves it.
 * @type {WeakMap<Date, [Scalar, number]>}
 */
const origins = new WeakMap();

class Json {
  /** @param {unknown} value */
  constructor(value) {
    this.value = value;
  }
}

/**
 * Passes any value as `jsonb`. A plain object needs no such mark, but an array would be an array.
 * @param {unknown} value
 */
export function json(value) {
  return new Json(value);
}

/**
 * @param {unknown} value
 * @returns {Value}
 */
export function encode(value) {
  if (value === null) return { tag: "null" };
  if (!Array.isArray(value)) return { tag: "scalar", val: scalar(value) };
  // The form feed is space to an array, and keeps a JSON column from taking this for an empty object.
  if (value.length === 0) return { tag: "scalar", val: { tag: "text", val: "\f{}" } };
  return { tag: "array", val: Array.from(value, (item) => (item === null ? undefined : scalar(item))) };
}

/**
 * @param {unknown} value
 * @returns {Scalar}
 */
function scalar(value) {
  switch (typeof value) {
    case "string":
      return { tag: "text", val: text(value, "a parameter") };
    case "boolean":
      return { tag: "boolean", val: value };
    case "number":
      return Number.isSafeInteger(value) ? { tag: "integer", val: BigInt(value) } : { tag: "float", val: value };
    case "bigint":
      return LEAST <= value && value <= GREATEST ? { tag: "integer", val: value } : { tag: "numeric", val: `${value}` };
  }
  if (value instanceof Date) return fromDate(value);
  if (value instanceof Json) return { tag: "json", val: stringify(value.value) };
  if (kindOf(value) === "Object") return { tag: "json", val: stringify(value) };
  if (bytes(value)) return { tag: "bytes", val: bytes(value) };
  const advice = value === undefined ? "for NULL, pass null" : "pass a string or a number, or mark it with json()";
  throw new TypeError(`a parameter cannot be ${Array.isArray(value) ? "a nested array" : kindOf(value)}; ${advice}`);
}

/** @param {Date} date */
function fromDate(date) {
  const [origin, time] = origins.get(date) ?? [];
  if (origin && time === date.getTime()) return origin;
  if (Number.isNaN(date.getTime())) throw new TypeError("a parameter cannot be an Invalid Date");
  return { tag: "timestamptz", val: BigInt(date.getTime()) * 1000n };
}

/**
 * @param {Value} cell
 * @param {string} type The name of its column's type.
 */
export function decode(cell, type) {
  if (cell.tag === "scalar") return native(cell.val, type);
  return cell.tag === "array" ? cell.val.map((item) => (item ? native(item, type) : null)) : null;
}

/**
 * @param {Scalar} scalar
 * @param {string} type
 */
function native(scalar, type) {
  switch (scalar.tag) {
    case "integer":
      return Number.isSafeInteger(Number(scalar.val)) ? Number(scalar.val) : scalar.val;
    case "json":
      return parse(scalar.val);
    case "timestamp":
    case "timestamptz":
      return toTime(scalar);
  }
  const isDay = type === "date" && /^\d{4}-\d\d-\d\d$/.test(scalar.val);
  return isDay ? withOrigin(new Date(scalar.val), scalar) : scalar.val;
}

/** @param {Scalar} scalar */
function toTime(scalar) {
  if (scalar.val === GREATEST || scalar.val === LEAST) return scalar.val > 0n ? Infinity : -Infinity;
  const microseconds = ((scalar.val % 1000n) + 1000n) % 1000n;
  const time = Number((scalar.val - microseconds) / 1000n);
  const date = withOrigin(new Date(time), scalar);
  if (microseconds === 0n) return date;
  // So that a cursor which is kept as JSON is exact.
  const toJSON = () => {
    const rest = date.getTime() === time ? String(microseconds).padStart(3, "0") : "";
    return date.toISOString().replace("Z", `${rest}Z`);
  };
  return Object.defineProperty(date, "toJSON", { value: toJSON });
}

/**
 * @param {Date} date
 * @param {Scalar} scalar
 */
function withOrigin(date, scalar) {
  origins.set(date, [scalar, date.getTime()]);
  return date;
}
