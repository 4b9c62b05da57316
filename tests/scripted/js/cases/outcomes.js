import { Fatal, log, metrics, sql, state } from "wasm-iterate";

import { equal, sleep, throws } from "./assert.js";

const AT_THE_TOP = await Promise.resolve(process.env.GREETING);

export function nothing(context) {
  console.log(AT_THE_TOP, context.iteration, context.lane, context.consecutiveFailures);
}

export async function wrongType() {
  await sleep(1);
  state.set("key", 5);
}

export const wrongReturn = () => 5;

export async function hostError() {
  await sql`select 1`;
}

export function lostRejection() {
  (async () => {
    throw new Error("lost");
  })();
}

export async function stuckOnLostRejection() {
  await new Promise(() => sleep(1).then(() => undefined.length));
}

export function lostInTheEngine() {
  new Response("not JSON").json();
}

export async function throwingTimer() {
  setTimeout(() => JSON.parse("{"));
  await sleep(5);
}

export async function handledRejections() {
  const late = Promise.reject(new Error("late"));
  await sleep(1);
  await throws(() => late, "late");
  await Promise.allSettled([Promise.reject(new Error("settled"))]);
  const pull = async () => JSON.parse("{");
  await throws(() => new ReadableStream({ pull }).getReader().read(), "SyntaxError");
  await throws(() => new Response("{").json(), "SyntaxError");
  equal([late instanceof Promise, new Response("").text() instanceof Promise], [true, true]);
  setTimeout(() => console.log("in a later iteration"), 1);
}

export function fatal() {
  throw new Fatal("no use");
}

export const soon = () => ({ afterMs: 5 });
export const done = () => "done";

export function spin() {
  for (;;);
}

export function logs() {
  log.error("bad news", { order: 7 });
  console.warn("care%s", "ful");
  console.info("fine", { a: [1n, new Map([["b", null]])] });
  console.debug("hidden");
  console.error(new Error("shown"));
  metrics.count("orders", 2, { region: "eu" });
}

export function supervisor(context) {
  context.touchWatchdog();
  equal([context.stopRequested(), context.timeLeftMs() > 0], [false, true]);
  equal(context.scheduledFor(), "2027-01-02T02:30:00.000Z");
}

export async function stores() {
  state.set("text", "é");
  state.set("bytes", new Uint8Array([1, 255, 2]).subarray(1, 2));
  for (let n = 0; n < 1500; n++) state.setJson(`n${n}`, { n, large: 2n ** 70n });
  state.setJson("float", 1e18);
  equal(state.getJson("float"), 1e18);
  await throws(() => log.info("message", "text"), "TypeError");
  state.checkpoint();
  state.delete("n0");
  equal([state.getText("text"), [...state.get("bytes")], state.get("none")], ["é", [255], undefined]);
  equal([state.getJson("n7"), [...state.keys("n")].length], [{ n: 7, large: 2n ** 70n }, 1499]);
  equal((await throws(() => state.set("big", new Uint8Array(2 << 20)), "1MiB")).kind, "too-large");
  for (const bad of [undefined, NaN, new Map()]) await throws(() => state.setJson("bad", bad), "TypeError");
  await throws(() => state.set("\ud800", ""), "TypeError");
  await throws(() => new Date().toLocaleString("en-US", { timeZone: "Asia/Tokyo" }), "no Intl");
  await throws(() => (1).toLocaleString("de"), "no Intl");
}

export async function timers() {
  const order = [];
  clearTimeout(setTimeout(() => order.push("cleared")));
  setTimeout((word) => order.push(word), 20, "last");
  setTimeout(() => Promise.resolve().then(() => order.push("first")));
  setTimeout(() => order.push("second"));
  await sleep(25);
  equal(order, ["first", "second", "last"]);
  let ticks = 0;
  await new Promise((resolve) => setInterval(() => ++ticks === 3 && resolve(), 1));
  equal((await new Response(new Blob([new Uint8Array(1 << 20)]).stream()).arrayBuffer()).byteLength, 1 << 20);
}

export function randomNumber() {
  console.log(Math.random());
}

export async function racingTimers() {
  const [start, order] = [performance.now(), []];
  const racer = async (number) => {
    for (const longest of [3, 1]) await sleep(Math.random() * longest).then(() => order.push(number));
  };
  await Promise.all([0, 1, 2, 3, 4].map(racer));
  throw new RangeError(`${order} in ${performance.now() - start}`);
}
