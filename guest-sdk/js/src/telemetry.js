// A plugin's own logs and metrics.

import { kindOf, number, text } from "./checks.js";
import { current } from "./host.js";
import { inspect } from "./inspect.js";

/** @import { Level, Pairs } from "./host.js" */
/** @typedef {Record<string, unknown> | Error} Fields */

/**
 * @param {Fields} fields
 * @returns {Pairs}
 */
function pairs(fields) {
  if (fields instanceof Error) return [["error", inspect(fields)]];
  if (kindOf(fields) !== "Object") throw new TypeError(`fields and labels are a plain object, not ${kindOf(fields)}`);
  return Object.entries(fields).map(([name, value]) => [name, inspect(value)]);
}

/** @param {Level} level */
function logAt(level) {
  return (/** @type {string} */ message, /** @type {Fields} */ fields = {}) =>
    current().supervisor.log(level, inspect(message), pairs(fields));
}

/** Records with fields. Without those, `console` does as well. */
export const log = {
  trace: logAt("trace"),
  debug: logAt("debug"),
  info: logAt("info"),
  warn: logAt("warn"),
  error: logAt("error"),
};

/**
 * Counters and gauges, which the host serves as `wasm_iterate_plugin_NAME`.
 * A loop may have 500 series, so keep ids and other unbounded values out of labels.
 */
export const metrics = {
  /**
   * Adds to a counter, whose name gets the suffix `_total`.
   * @param {string} name
   * @param {number} [amount]
   * @param {Fields} [labels]
   */
  count(name, amount = 1, labels = {}) {
    current().supervisor.counterAdd(text(name, "a name"), pairs(labels), number(amount, "an amount"));
  },

  /**
   * @param {string} name
   * @param {number} value
   * @param {Fields} [labels]
   */
  gauge(name, value, labels = {}) {
    current().supervisor.gaugeSet(text(name, "a name"), pairs(labels), number(value, "a value"));
  },
};
