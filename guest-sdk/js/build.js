// Bundles the handler of the project in the current folder, and makes a component of it.

import { existsSync } from "node:fs";
import { appendFile, readFile, rename, writeFile } from "node:fs/promises";
import { join, posix, resolve } from "node:path";
import { fileURLToPath } from "node:url";

import { componentize } from "@bytecodealliance/componentize-js";
import * as filesystem from "@bytecodealliance/preview2-shim/filesystem";
import { decode } from "@jridgewell/sourcemap-codec";
import * as esbuild from "esbuild";

const SDK = fileURLToPath(new URL(".", import.meta.url));
const MODULES = "build/modules.js";
const BUNDLE = "build/bundle.js";
const OPTIONS = /** @type {const} */ ({
  format: "esm",
  logLevel: "warning",
  sourcesContent: false,
  // Or it would be fixed as it is bundled.
  define: { "process.env.NODE_ENV": "process.env.NODE_ENV" },
});

/**
 * Refuses now what would otherwise fail in the first iteration.
 * @param {string} handler
 */
async function checkExports(handler) {
  const { metafile, outputFiles } = await esbuild.build({
    ...OPTIONS,
    entryPoints: [handler],
    write: false,
    metafile: true,
  });
  const [{ exports }] = Object.values(metafile.outputs);
  if (!exports.includes("run") && !/^export \*/m.test(outputFiles[0].text)) {
    throw new Error(`${handler} has no handler; add \`export async function run(context)\``);
  }
}

/** @param {string} handler */
async function bundle(handler) {
  await esbuild.build({
    ...OPTIONS,
    entryPoints: [join(SDK, "src/runtime/entry.js")],
    outfile: MODULES,
    bundle: true,
    sourcemap: "linked",
    conditions: ["worker", "module"],
    external: ["wasi:*", "wasm-iterate:*"],
    alias: {
      "wasm-iterate": join(SDK, "src/index.js"),
      "wasm-iterate-handler": resolve(handler),
      "node:process": join(SDK, "src/runtime/process.js"),
      process: join(SDK, "src/runtime/process.js"),
    },
  });
  // The engine tells nobody of a lost rejection. As generators, async functions use the `Promise` that does.
  // That rules out a top-level await, so it waits until the step above has made functions of those.
  const supported = { "async-await": false };
  await esbuild.build({ ...OPTIONS, entryPoints: [MODULES], outfile: BUNDLE, sourcemap: "external", supported });
  const map = JSON.parse(await readFile(`${BUNDLE}.map`, "utf8"));
  await appendFile(BUNDLE, `globalThis.wasmIteratePositions = ${JSON.stringify(positions(map))};\n`);
}

/**
 * A source map in the form that `runtime/stack.js` reads. It is text, which costs an instance nothing until it fails.
 * @param {{ sources: string[], mappings: string }} map
 */
function positions({ sources, mappings }) {
  const lines = decode(mappings).map((segments) =>
    segments
      .filter(([, file, line], index) => file !== segments[index - 1]?.[1] || line !== segments[index - 1]?.[2])
      .map(([column, file, line = 0]) => [column + 1, file, line + 1])
      .join(" "),
  );
  return { files: sources.map((source) => posix.join("build", source)), lines: lines.join(";") };
}

async function build() {
  const handler = ["handler.ts", "handler.js"].find((name) => existsSync(name));
  if (!handler) throw new Error("there is no handler.js or handler.ts here");
  const output = process.argv[2];
  await checkExports(handler);
  await bundle(handler);
  // The tool reads the WIT through this, which starts with no folder.
  /** @type {any} */ (filesystem)._addPreopen("/", "/");
  const { component } = await componentize({
    sourcePath: resolve(BUNDLE),
    witPath: join(SDK, "wit"),
    worldName: "handler",
    disableFeatures: ["fetch-event"],
  });
  // A host that watches the file never sees half of it.
  await writeFile("build/plugin.wasm", component);
  await rename("build/plugin.wasm", output);
}

try {
  await build();
} catch (error) {
  // esbuild has shown its own errors.
  if (!(error instanceof Error && "errors" in error)) console.error(error instanceof Error ? error.message : error);
  process.exitCode = 1;
}
