// The host's API, and the token for it.

/**
 * @typedef {"ok" | "warning" | "critical"} Severity
 * @typedef {{ at: string, event: string, message: string, digest?: string }} Notice
 * @typedef {{ kind: string, severity: Severity, since: string | null, message: string }} Condition
 * @typedef {{ at: string, reason: string, message: string, backtrace?: string, recording?: string }} Failure
 * @typedef {{ running_ms: number, since_touch_ms: number, watchdog_ms: number }} Current
 *
 * @typedef {object} Host
 * @property {string} name
 * @property {string} now
 * @property {string} phase
 * @property {string | null} fleet
 * @property {Notice | null} rejected_reload
 * @property {Severity} severity
 * @property {string} summary
 * @property {Record<string, number>} conditions
 *
 * @typedef {object} Loop
 * @property {string} name
 * @property {string} state
 * @property {string} detail
 * @property {string} digest
 * @property {Severity} severity
 * @property {Condition[]} conditions
 * @property {boolean} paused
 * @property {boolean} retrying
 * @property {number} lanes
 * @property {number} running
 * @property {number} iterations
 * @property {number} failures
 * @property {number} max_iteration_time_ms
 * @property {string | null} last_success
 * @property {Failure | null} last_failure
 * @property {Current | null} current
 * @property {{ limit: number, maximum: number, holder: string | null } | null} throttle
 *
 * @typedef {{ ended: string, duration_ms: number, outcome: string }} Iteration
 * @typedef {{ ts: string, stream: string, message: string, level?: string, fields?: Record<string, string> }} Line
 * @typedef {{ at: string, from: number, to: number }} LimitChange
 * @typedef {{ source: string, schedule: string | null, recent: Iteration[], output: Line[] }} Activity
 * @typedef {Loop & Activity & { denials: Notice[], versions: Notice[], limits: LimitChange[] }} Detail
 *
 * @typedef {object} Past
 * @property {string} at
 * @property {string} outcome
 * @property {string} message
 * @property {string} [scheduled_for]
 * @property {string} [reason]
 * @property {number} [count]
 * @property {string} [backtrace]
 * @property {string} [recording]
 * @property {string[]} [output]
 *
 * @typedef {{ matching: number, page: number, page_size: number, names: string[] }} Listing
 * @typedef {Listing & { host: Host, loops: Loop[], refresh_ms: number }} Overview
 */

const READ_PATIENCE_MS = 3000;
const COMMAND_PATIENCE_MS = 15_000;
/** A reload takes as long as its compilation. */
const RELOAD_PATIENCE_MS = 900_000;

export class Unauthorized extends Error {}
/** The host understood, and said no. */
export class Refused extends Error {}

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

/**
 * @param {{ filter?: string, page?: number, shown?: string[] }} wanted
 * @returns {Promise<Overview>}
 */
export async function readOverview(wanted) {
  const headers = { "content-type": "application/json" };
  return (await call(["overview"], READ_PATIENCE_MS, { method: "POST", headers, body: JSON.stringify(wanted) })).json();
}

/**
 * @param {string} name
 * @returns {Promise<Detail>}
 */
export async function readLoop(name) {
  return (await call(["loops", name], READ_PATIENCE_MS)).json();
}

/**
 * @param {string} name
 * @returns {Promise<Past[]>}
 */
export async function readHistory(name) {
  return (await call(["history", name], COMMAND_PATIENCE_MS)).json();
}

/**
 * @param {string} name
 * @param {string} file
 */
export async function readRecording(name, file) {
  return (await call(["recordings", name, file], COMMAND_PATIENCE_MS)).blob();
}

/**
 * @param {string} command
 * @param {string} [name] a loop's, unless the command is for the host
 * @returns {Promise<string>} what was done
 */
export async function send(command, name) {
  const path = name === undefined ? [command] : ["loops", name, command];
  const response = await call(path, command === "reload" ? RELOAD_PATIENCE_MS : COMMAND_PATIENCE_MS, {
    method: "POST",
  });
  return (await response.json()).message;
}

/**
 * @param {string[]} path
 * @param {number} patience
 * @param {{ method?: string, headers?: Record<string, string>, body?: string }} options
 */
async function call(path, patience, options = {}) {
  const token = sessionStorage.getItem("token") ?? "";
  // A header cannot carry anything else, so no host has such a token.
  if (!/^[ -~]+$/.test(token)) throw new Unauthorized();
  const headers = { ...options.headers, authorization: `Bearer ${token}` };
  const url = `api/${path.map(encodeURIComponent).join("/")}`;
  const response = await fetch(url, { ...options, headers, signal: AbortSignal.timeout(patience) });
  if (response.status === 401) throw new Unauthorized();
  if (!response.ok) throw new Refused(await whyRefused(response));
  return response;
}

/**
 * A proxy's answer is no JSON.
 * @param {Response} response
 * @returns {Promise<string>}
 */
async function whyRefused(response) {
  const body = await response.json().catch(() => undefined);
  return body?.error ?? `the answer was ${response.status} ${response.statusText}`;
}
