// A plugin for the host's tests. In each iteration it runs the next of the cases that its argument lists.

import type { Context } from "wasm-iterate";

import * as database from "./cases/database.js";
import * as outcomes from "./cases/outcomes.js";
import * as web from "./cases/web.js";

const modules: Record<string, Record<string, (context: Context) => unknown>> = { database, outcomes, web };

if (process.env.GREETING === "broken") throw new RangeError("at the top");

export async function run(context: Context) {
  const names = process.argv[2].split(",");
  const [module, name] = names[(context.iteration - 1) % names.length].split(".");
  return modules[module][name](context);
}
