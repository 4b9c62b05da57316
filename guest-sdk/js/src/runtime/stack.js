// Stack traces, in terms of the files that the bundle was made from.

const PLACE = /(?:[^\s@]*\/)?bundle\.js:(\d+):(\d+)/g;

/** @type {string[] | undefined} */
let lines;

/**
 * The build appends, for each line of the bundle, the columns at which a new line of a source starts.
 * @param {number} line
 * @param {number} column
 */
function origin(line, column) {
  /** @type {{ files: string[], lines: string }} */
  const positions = Reflect.get(globalThis, "wasmIteratePositions");
  lines ??= positions.lines.split(";");
  const starts = (lines[line - 1] ?? "").split(" ").map((start) => start.split(",").map(Number));
  const [, file, fileLine] = starts.findLast(([start]) => start <= column) ?? starts[0];
  return file === undefined ? "sdk/" : `${positions.files[file]}:${fileLine}`;
}

/**
 * Puts right any places of the bundle that the text names.
 * @param {string} text
 */
export function withSourcePlaces(text) {
  return text.includes("bundle.js:") ? text.replace(PLACE, (_, line, column) => origin(+line, +column)) : text;
}

/**
 * An error's frames, innermost first, without the SDK's and the engine's.
 * @param {unknown} error
 */
export function frames(error) {
  const stack = Object(error).stack;
  return (typeof stack === "string" ? stack.split("\n") : [])
    .filter((frame) => frame.includes("bundle.js:"))
    .map((frame) => withSourcePlaces(frame))
    .map((frame) => ({ name: frame.slice(0, frame.indexOf("@")), place: frame.slice(frame.indexOf("@") + 1) }))
    .filter(({ place }) => !place.startsWith("sdk/"));
}

/**
 * Gives an error that came from the event loop the frames of the call that was waiting for it.
 * @param {Error} caller
 * @param {unknown} error
 */
export function withStackOf(caller, error) {
  if (error instanceof Error) Reflect.defineProperty(error, "stack", { value: caller.stack, configurable: true });
  return error;
}
