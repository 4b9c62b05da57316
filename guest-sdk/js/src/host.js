// What the SDK needs of a host. `runtime/` gives the real one, and `testing.js` a stand-in.

/** @typedef {Record<string, any>} Row */
/** @typedef {[string, string][]} Pairs */
/** @typedef {"trace" | "debug" | "info" | "warn" | "error"} Level */

/**
 * @typedef {object} Connection
 * @property {(text: string, params: unknown[]) => Promise<Row[]>} query
 * @property {(text: string, params: unknown[]) => Promise<number>} execute
 */

/**
 * @typedef {object} Database
 * @property {Connection} pool
 * @property {(text: string, params: unknown[], periodMs: number) => () => void} repeat Gives what stops it.
 * @property {<T>(work: (connection: Connection) => T | Promise<T>) => Promise<T>} transaction
 */

/**
 * @typedef {object} Store
 * @property {(key: string) => Uint8Array | undefined} get
 * @property {(prefix: string, after: string | undefined, limit: number) => string[]} keys
 * @property {(key: string, value: Uint8Array) => void} set
 * @property {(key: string) => void} delete
 * @property {() => void} checkpoint
 */

/**
 * @typedef {object} Supervisor
 * @property {() => void} touchWatchdog
 * @property {() => boolean} stopRequested
 * @property {() => bigint | undefined} timeLeftMs
 * @property {(ms: bigint) => void} retryAfterMs
 * @property {() => bigint | undefined} scheduledForMs
 * @property {(level: Level, message: string, fields: Pairs) => void} log
 * @property {(name: string, labels: Pairs, amount: number) => void} counterAdd
 * @property {(name: string, labels: Pairs, value: number) => void} gaugeSet
 */

/** @typedef {{ supervisor: Supervisor, store: Store, database: Database }} Host */

/** @type {Host | undefined} */
let installed;

/** @param {Host | undefined} host */
export function install(host) {
  installed = host;
}

export function current() {
  if (!installed) throw new Error("there is no host here; in a test, call the handler with TestHost.iterate");
  return installed;
}
