// Runs a handler under plain `node --test`, against a stand-in for the host.
//
// State lives in memory and commits as it would for real. Queries and requests get the answers that the test gives.

import { Context, nextOf } from "./context.js";
import { PostgresError } from "./errors.js";
import { install } from "./host.js";
import { encode } from "./values.js";

/** @import { Connection, Database, Level, Pairs, Row, Store, Supervisor } from "./host.js" */
/** @typedef {(text: string, params: unknown[]) => Row[] | void | Promise<Row[] | void>} QueryAnswer */
/** @typedef {(request: Request) => Response | Promise<Response>} RequestAnswer */

/** Set its fields before an iteration, and look at them after. One iteration runs at a time. */
export class TestHost {
  /**
   * What has been committed. A value that is UTF-8 is a string here.
   * @type {Map<string, string | Uint8Array>}
   */
  state = new Map();
  stopRequested = false;
  /** @type {number | undefined} */
  timeLeftMs;
  /** @type {Date | undefined} */
  scheduledFor;
  /** How often the watchdog has been touched. */
  touches = 0;
  /** The wait that the last iteration asked for, should it fail. */
  retryAfterMs = 0;
  /**
   * Counters and gauges by name, each with its labels sorted: `jobs{outcome=ok}`.
   * @type {Map<string, number>}
   */
  metrics = new Map();
  /** @type {{ level: Level, message: string, fields: Record<string, string> }[]} */
  logs = [];
  /**
   * Each statement so far, `commit` and `rollback` too.
   * @type {{ text: string, params: unknown[] }[]}
   */
  statements = [];
  /** @type {Request[]} */
  requests = [];

  /** @type {QueryAnswer} */
  #answerQuery = () => {
    throw new PostgresError("there is no database; give TestHost.onQuery a function that answers", { kind: "denied" });
  };
  /** @type {RequestAnswer} */
  #answerRequest = ({ url }) => {
    throw new TypeError(`nothing answers ${url}; give TestHost.onRequest a function that does`);
  };
  #iterations = 0;
  #failures = 0;

  /**
   * Answers each statement with rows, whose number is also its count. It may throw a `PostgresError`.
   * @param {QueryAnswer} answer
   */
  onQuery(answer) {
    this.#answerQuery = answer;
  }

  /**
   * Answers each `fetch`.
   * @param {RequestAnswer} answer
   */
  onRequest(answer) {
    this.#answerRequest = answer;
  }

  /**
   * Runs one iteration. What the handler throws passes through.
   * @param {(context: Context) => unknown} handler
   */
  async iterate(handler) {
    const [staged, realFetch] = [new Map(this.state), globalThis.fetch];
    const context = new Context(++this.#iterations, 0, this.#failures++);
    this.retryAfterMs = 0;
    install({ supervisor: this.#supervisor(), store: this.#store(staged), database: this.#database() });
    globalThis.fetch = async (input, init) => {
      const request = new Request(input, init);
      request.signal.throwIfAborted();
      this.requests.push(request.clone());
      return this.#answerRequest(request);
    };
    try {
      const next = nextOf(await handler(context));
      this.state = staged;
      this.#failures = 0;
      return next;
    } finally {
      globalThis.fetch = realFetch;
      install(undefined);
    }
  }

  /** @returns {Supervisor} */
  #supervisor() {
    return {
      touchWatchdog: () => void this.touches++,
      stopRequested: () => this.stopRequested,
      timeLeftMs: () => (this.timeLeftMs === undefined ? undefined : BigInt(Math.floor(this.timeLeftMs))),
      retryAfterMs: (ms) => void (this.retryAfterMs = Math.max(this.retryAfterMs, Number(ms))),
      scheduledForMs: () => this.scheduledFor && BigInt(this.scheduledFor.getTime()),
      log: (level, message, fields) => void this.logs.push({ level, message, fields: Object.fromEntries(fields) }),
      counterAdd: (name, labels, amount) => {
        this.metrics.set(series(name, labels), (this.metrics.get(series(name, labels)) ?? 0) + amount);
      },
      gaugeSet: (name, labels, value) => void this.metrics.set(series(name, labels), value),
    };
  }

  /**
   * @param {TestHost["state"]} staged
   * @returns {Store}
   */
  #store(staged) {
    return {
      get(key) {
        const value = staged.get(key);
        return typeof value === "string" ? new TextEncoder().encode(value) : value?.slice();
      },
      keys(prefix, after, limit) {
        const isWanted = (/** @type {string} */ key) => key.startsWith(prefix) && (after === undefined || key > after);
        return [...staged.keys()].filter(isWanted).sort().slice(0, limit);
      },
      set: (key, value) => void staged.set(key, readable(value)),
      delete: (key) => void staged.delete(key),
      checkpoint: () => {
        this.touches++;
        this.state = new Map(staged);
      },
    };
  }

  /** @returns {Database} */
  #database() {
    /** @type {Connection["query"]} */
    const query = async (text, params) => {
      params.forEach(encode);
      this.statements.push({ text, params });
      return (await this.#answerQuery(text, params)) ?? [];
    };
    /** @type {Connection} */
    const pool = { query, execute: async (text, params) => (await query(text, params)).length };
    return {
      pool,
      // No period passes in a test.
      repeat: () => () => {},
      async transaction(work) {
        let result;
        try {
          result = await work(pool);
        } catch (error) {
          await query("rollback", []).catch(() => {});
          throw error;
        }
        await query("commit", []);
        return result;
      },
    };
  }
}

/**
 * @param {string} name
 * @param {Pairs} labels
 */
function series(name, labels) {
  const shown = labels.map(([label, value]) => `${label}=${value}`).sort();
  return shown.length ? `${name}{${shown.join(",")}}` : name;
}

/** @param {Uint8Array} value */
function readable(value) {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(value);
  } catch {
    return value.slice();
  }
}
