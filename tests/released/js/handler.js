// As projects were before the SDK: it exports the WIT's interface by itself, and uses the engine's own fetch.

import { getEnvironment } from "wasi:cli/environment@0.2.0";
import { query } from "wasm-iterate:postgres/client@0.1.0";

export const iterate = {
  /** @param {{ iteration: bigint }} context */
  async iterate({ iteration }) {
    const { URL } = Object.fromEntries(getEnvironment());
    for (let count = iteration % 100n ? 1 : 200; count > 0; count--) await (await fetch(URL)).text();
    for (let count = (iteration + 1n) % 150n ? 0 : 1100; count > 0; count--) query("select 1", []);
    return { tag: "wait" };
  },
};
