// `console`, with the host's levels. As in Node, `log` prints, and the first argument may be a format.

import { log } from "wasm-iterate:plugin/telemetry@0.1.0";

import { inspect } from "../inspect.js";
import { frames, withSourcePlaces } from "./stack.js";

/** @import { Level } from "../host.js" */

const print = console.log;
export const printError = console.error;

/** @param {unknown} value */
function shown(value) {
  const [frame] = value instanceof Error ? frames(value) : [];
  return inspect(value) + (frame ? ` (at ${frame.place})` : "");
}

/** @param {unknown[]} args */
function formatted([...args]) {
  const format = typeof args[0] === "string" && args.length > 1 ? String(args.shift()) : undefined;
  const start = format?.replace(/%[%cdfijoOs]/g, (mark) => {
    if (mark === "%%" || args.length === 0) return mark === "%%" ? "%" : mark;
    const value = shown(args.shift());
    return mark === "%c" ? "" : value;
  });
  return withSourcePlaces([...(start === undefined ? [] : [start]), ...args.map(shown)].join(" "));
}

/** @param {Level} level */
function logAt(level) {
  return (/** @type {unknown[]} */ ...args) => log(level, formatted(args), []);
}

export const consoleMethods = {
  log: (/** @type {unknown[]} */ ...args) => print(formatted(args)),
  trace: logAt("trace"),
  debug: logAt("debug"),
  info: logAt("info"),
  warn: logAt("warn"),
  error: logAt("error"),
};
