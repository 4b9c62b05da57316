import { touchWatchdog } from "wasm-iterate:plugin/host@0.1.0";
import * as state from "wasm-iterate:plugin/state@0.1.0";

import { countRun } from "./logic.js";

/** @import { Context, Next } from "wasm-iterate:plugin/iterate@0.1.0" */

/**
 * One unit of work. `fetch` reaches the origins that `allow-http` grants.
 * @param {Context} context
 * @returns {Promise<Next>}
 */
async function run(context) {
  const runs = countRun(state.get("runs"));
  console.log(`hello from run ${runs} on lane ${context.lane}`);
  touchWatchdog();
  state.set("runs", new TextEncoder().encode(String(runs)));
  return { tag: "wait" };
}

/** What the host calls. Throw `{ tag: "fatal", val: "why" }` to make the loop give up. */
export const iterate = {
  /** @param {Context} context */
  async iterate(context) {
    try {
      return await run(context);
    } catch (error) {
      // An Error that got out would be a trap, which costs the instance.
      const isFailure = typeof error === "object" && error !== null && "tag" in error;
      throw isFailure ? error : { tag: "retry", val: String(error) };
    }
  },
};
