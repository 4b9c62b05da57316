// Consumes the queue of `sdk/jobs.sql`, whose functions hold all its rules.

import { milliseconds } from "./checks.js";
import { Fatal, PostgresError } from "./errors.js";
import { current } from "./host.js";
import { inspect } from "./inspect.js";
import { parse } from "./json.js";
import { sql } from "./sql.js";
import { metrics } from "./telemetry.js";
import { json } from "./values.js";

const UNDEFINED_FUNCTION = "42883";

/**
 * One attempt at a job.
 * @typedef {object} Job
 * @property {number} id The same in every attempt, so it serves as a key against doing the work twice.
 * @property {number} attempt From 1.
 * @property {any} payload
 */

/**
 * Gives the jobs of one batch to `handler`, concurrently. An exception fails that job alone, and `Fatal` leaves it no
 * more attempts. The jobs of a worker that dies come back after `leaseMs`.
 * @param {(job: Job) => unknown} handler
 * @param {{ queue?: string, batch?: number, leaseMs?: number }} [options]
 * @returns {Promise<"wait" | "now">}
 */
export async function consume(handler, { queue = "default", batch = 1, leaseMs = 15_000 } = {}) {
  const ms = Number(milliseconds(leaseMs));
  if (!(batch >= 1 && ms >= 100)) throw new RangeError("a queue needs a batch above 0, and a lease of 100 ms or more");
  const rows = await sql`select * from lease_jobs(${queue}, ${batch}, ${ms})`.catch((error) => {
    if (error instanceof PostgresError && error.sqlstate === UNDEFINED_FUNCTION) {
      error.message += "; run sdk/jobs.sql on this database";
    }
    throw error;
  });
  if (rows.length === 0) return "wait";
  const [lease, ids] = [rows[0].job_lease, rows.map((row) => row.job_id)];
  const stopRenewing = current().database.repeat("select renew_jobs($1, $2, $3)", [lease, ids, ms], ms / 3);
  try {
    const outcomes = await Promise.all(rows.map((row) => attempt(handler, row)));
    const [succeeded, failures] = [ids.filter((_, at) => !outcomes[at]), outcomes.filter(Boolean)];
    await sql.execute`call finish_jobs(${lease}, ${succeeded}, ${json(failures)})`;
    metrics.count("jobs", succeeded.length, { outcome: "delivered" });
    metrics.count("jobs", failures.length, { outcome: "postponed" });
    return "now";
  } finally {
    stopRenewing();
  }
}

/**
 * Gives the failure, as `finish_jobs` takes it.
 * @param {(job: Job) => unknown} handler
 * @param {import("./host.js").Row} row
 */
async function attempt(handler, { job_id: id, job_attempt: attempt, job_payload: payload }) {
  try {
    await handler({ id, attempt, payload: parse(payload) });
    return undefined;
  } catch (error) {
    console.warn(`job ${id} failed:`, error);
    return { id, why: inspect(error).toWellFormed().replaceAll("\0", ""), is_fatal: error instanceof Fatal };
  } finally {
    current().supervisor.touchWatchdog();
  }
}
