// Queries on the database that the loop's `postgres` setting names. A statement starts at its call, so several overlap.

import { text } from "./checks.js";
import { current } from "./host.js";

/** @import { Connection, Row } from "./host.js" */

/**
 * As a tag, it runs one statement with each `${value}` as a parameter, and gives its rows.
 * @typedef {((parts: TemplateStringsArray, ...params: unknown[]) => Promise<Row[]>) & StatementCalls} Statements
 */

/**
 * @typedef {object} StatementCalls
 * @property {(statement: string | TemplateStringsArray, ...params: unknown[]) => Promise<Row[]>} query
 * The same, also for a string with `$1`, `$2` and so on.
 * @property {(statement: string | TemplateStringsArray, ...params: unknown[]) => Promise<number>} execute
 * Like `query`, but gives how many rows the statement affected or returned.
 */

/**
 * @param {() => Connection} connection
 * @returns {Statements}
 */
function statements(connection) {
  /** @type {StatementCalls} */
  const calls = {
    query: (statement, ...params) => connection().query(joined(statement), params),
    execute: (statement, ...params) => connection().execute(joined(statement), params),
  };
  const tag = (/** @type {TemplateStringsArray} */ parts, /** @type {unknown[]} */ ...params) => {
    if (!Array.isArray(parts))
      throw new TypeError("sql is a tag, as in sql`select ${id}`; for a string, use sql.query");
    return calls.query(parts, ...params);
  };
  return Object.assign(tag, calls);
}

/** @param {string | TemplateStringsArray} statement */
function joined(statement) {
  if (!Array.isArray(statement)) return text(statement, "a statement");
  if (statement.includes(undefined)) throw new SyntaxError("a backslash in this statement must be doubled");
  const numbered = statement.reduce((start, part, index) => `${start}$${index}${part}`);
  return text(numbered, "a statement");
}

export const sql = Object.assign(
  statements(() => current().database.pool),
  {
    /**
     * Runs `work` on one connection. Its statements commit when it returns, and roll back if it throws.
     * @template T
     * @param {(tx: Statements) => T | Promise<T>} work
     * @returns {Promise<T>}
     */
    transaction: (work) => current().database.transaction((connection) => work(statements(() => connection))),
  },
);
