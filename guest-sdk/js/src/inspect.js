// Any value as one line of a log.

import { kindOf } from "./checks.js";

const MAX_DEPTH = 4;
const MAX_ITEMS = 100;

/**
 * @param {unknown} value
 * @param {unknown[]} [parents]
 * @returns {string}
 */
export function inspect(value, parents = []) {
  if (typeof value === "string") return parents.length ? JSON.stringify(value) : value;
  if (typeof value === "function") return `[Function ${value.name}]`;
  if (value === null || typeof value !== "object") return String(value);
  if (parents.includes(value) || parents.length > MAX_DEPTH) return `[${kindOf(value)}]`;

  const inner = (/** @type {unknown} */ item) => inspect(item, [...parents, value]);
  if (value instanceof Error) {
    const cause = value.cause === undefined ? "" : `, because ${inner(value.cause)}`;
    return `${value.name}: ${value.message}${cause}`;
  }
  if (value instanceof Date) return value.toJSON() ?? "Invalid Date";
  if (value instanceof RegExp || value instanceof URL) return String(value);

  const kind = kindOf(value);
  const label = kind === "Object" || kind === "Array" ? "" : `${kind} `;
  if (Array.isArray(value) || ArrayBuffer.isView(value) || value instanceof Set || value instanceof Map) {
    return `${label}[${listed(Array.from(/** @type {Iterable<unknown>} */ (value)), inner)}]`;
  }
  const entries = Object.entries(value);
  return label + (entries.length ? `{ ${listed(entries, ([key, item]) => `${key}: ${inner(item)}`)} }` : "{}");
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string} show
 */
function listed(items, show) {
  const more = items.length > MAX_ITEMS ? [`and ${items.length - MAX_ITEMS} more`] : [];
  return [...items.slice(0, MAX_ITEMS).map(show), ...more].join(", ");
}
