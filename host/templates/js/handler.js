// @ts-check
import { state } from "wasm-iterate";

/**
 * One unit of work. `fetch` reaches the origins that `allow-http` grants.
 * @param {import("wasm-iterate").Context} context
 */
export async function run(context) {
  const runs = (state.getJson("runs") ?? 0) + 1;
  console.log(`hello from run ${runs}`);
  context.touchWatchdog();
  state.setJson("runs", runs);
}
