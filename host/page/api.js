// The host's API, and the token for it.

/**
 * @typedef {{ at: string, iteration: number, reason: string, message: string, backtrace?: string }} Failure
 * @typedef {{ running_ms: number, since_touch_ms: number, watchdog_ms: number }} Current
 * @typedef {object} Summary
 * @property {string} name
 * @property {string} state
 * @property {string} detail
 * @property {string} digest
 * @property {boolean} healthy
 * @property {boolean} paused
 * @property {number} lanes
 * @property {number} running
 * @property {number} iterations
 * @property {number} failures
 * @property {number} max_iteration_time_ms
 * @property {string | null} last_success
 * @property {Failure | null} last_failure
 * @property {Current | null} current
 * @property {{ limit: number, maximum: number } | null} throttle
 * @typedef {{ duration_ms: number, outcome: string }} Past
 * @typedef {Summary & { recent: Past[], output: { message: string }[] }} Detail
 */

export class Unauthorized extends Error {}

/**
 * Keeps the token for this tab alone. It is no cookie, so no other site can make the browser send it.
 * @param {string} token
 */
export function useToken(token) {
  sessionStorage.setItem("token", token.trim());
}

export function hasToken() {
  return Boolean(sessionStorage.getItem("token"));
}

/** @returns {Promise<Summary[]>} */
export function listLoops() {
  return call("GET", "");
}

/**
 * @param {string} name
 * @returns {Promise<Detail>}
 */
export function showLoop(name) {
  return call("GET", `/${encodeURIComponent(name)}`);
}

/**
 * @param {string} name
 * @param {string} command
 * @returns {Promise<{ message: string }>}
 */
export function steer(name, command) {
  return call("POST", `/${encodeURIComponent(name)}/${command}`);
}

/**
 * @param {string} method
 * @param {string} path
 */
async function call(method, path) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const response = await fetch(`api/loops${path}`, { method, headers, signal: AbortSignal.timeout(10_000) });
  if (response.status === 401) throw new Unauthorized();
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}
