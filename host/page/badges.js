// A loop's state and conditions at a glance.

import { element } from "./dom.js";
import { words } from "./format.js";

/** @import { Loop } from "./api.js" */

/**
 * Conditions come first, since a narrow screen may have room for no more.
 * @param {Loop} loop
 */
export function badges({ conditions, state, paused, severity }) {
  const ofConditions = conditions.map(({ kind, severity }) => badge(kind, severity === "ok" ? "calm" : severity));
  const states = new Set([state, ...(paused ? ["paused"] : [])]);
  conditions.forEach(({ kind }) => states.delete(kind));
  const isAtWork = (/** @type {string} */ name) => severity === "ok" && (name === "running" || name === "waiting");
  return [...ofConditions, ...[...states].map((name) => badge(name, isAtWork(name) ? "ok" : "calm"))];
}

/**
 * @param {string} name
 * @param {string} tone
 */
function badge(name, tone) {
  return element("span", tone, words(name));
}
