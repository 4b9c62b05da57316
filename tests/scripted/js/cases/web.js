import axios from "axios";
import { sql, state } from "wasm-iterate";
import { z } from "zod";

import { equal, sleep, throws, times } from "./assert.js";

const { URL, OTHER_URL } = process.env;
const DENIED = "http://127.0.0.1:1";
const text = async (url, init) => (await fetch(url, init)).text();

export async function bodies() {
  const response = await fetch(`${URL}/page#part`, { method: "POST", body: '{"a":"é"}' });
  const copy = response.clone();
  equal(
    [response.ok, copy.url, await response.json(), await copy.text()],
    [true, `${URL}/page`, { a: "é" }, '{"a":"é"}'],
  );
  const large = new Uint8Array(5_000_000).fill(7);
  equal((await (await fetch(URL, { method: "PUT", body: large })).bytes()).length, large.length);
  const body = new Blob(["plain"]).stream().pipeThrough(new CompressionStream("gzip"));
  equal(await text(`${URL}/gzipped`, { method: "POST", body, duplex: "half" }), "plain");
  const form = new FormData();
  form.append("file", new Blob([large]), "sevens");
  equal(Number(await text(`${URL}/size`, { method: "POST", body: form })) > large.length, true);
  let parts = "";
  for await (const part of (await fetch(URL)).body.pipeThrough(new TextDecoderStream())) parts += part;
  equal(parts, "hello");
  await throws(() => text(`${URL}/broken`), "incomplete");
  equal((await fetch(URL, { method: "HEAD" })).body, null);
  equal((await axios.post(URL, { a: 1 }, { timeout: 10_000 })).data, { a: 1 });
}

export async function redirects() {
  const response = await fetch(`${URL}/redirect?/page`);
  equal([response.redirected, response.url, await response.text()], [true, `${URL}/page`, "hello"]);
  equal((await fetch(new Request(`${URL}/redirect?/page`, { redirect: "manual" }))).status, 302);
  const init = { method: "POST", body: "x", headers: { authorization: "secret" } };
  const [near, far] = await Promise.all(["", OTHER_URL].map((to) => text(`${URL}/redirect?${to}/head`, init)));
  equal([near.startsWith("GET"), near.includes("secret"), far.includes("secret")], [true, true, false]);
  await throws(() => fetch(`${URL}/redirect?${DENIED}`), `--allow-http ${DENIED}`);
  await throws(() => fetch(`${URL}/redirect?/`, { redirect: "error" }), "redirected");
  await throws(() => fetch(URL + "/redirect?".repeat(30)), "too often");
}

export async function overlap() {
  await times(3, () => fetch(`${URL}/meet`));
  for (const path of ["silent", "drip"]) {
    await throws(() => text(`${URL}/${path}`, { signal: AbortSignal.timeout(50) }), "TimeoutError");
  }
  await throws(() => fetch(URL, { signal: AbortSignal.abort() }), "AbortError");
  equal(await text(URL, { signal: AbortSignal.any([new AbortController().signal]) }), "hello");
  const crowd = new AbortController();
  const silent = (signal) => fetch(`${URL}/silent`, { signal });
  const others = times(200, () => silent(crowd.signal).catch(() => {}));
  await throws(() => silent(AbortSignal.any([crowd.signal, AbortSignal.timeout(1)])), "TimeoutError");
  crowd.abort();
  await others;
  const reader = (await fetch(`${URL}/drip`)).body.getReader();
  equal([...(await reader.read()).value], [46]);
  await reader.cancel();
  await fetch(`${URL}/drip`);
  await Promise.race([fetch(`${URL}/silent`), sleep(10)]);
}

export async function unread() {
  for (let count = 0; count < 3000; count++) await fetch(URL);
  await times(2000, () => fetch(URL));
}

const Orders = z.array(z.object({ id: z.number(), total: z.string() }));

export async function job() {
  const page = Orders.parse(await (await fetch(`${URL}/orders`, { signal: AbortSignal.timeout(10_000) })).json());
  await sql.transaction(async (tx) => {
    for (const order of page) {
      await tx`insert into orders values (${order.id}, ${order.total})`;
      state.setJson("cursor", (state.getJson("cursor") ?? 0) + 1);
    }
  });
}

export async function races() {
  const racer = async (number) => {
    await sleep(Math.random() * 3);
    await text(URL, { method: "POST", body: crypto.randomUUID() });
    await sql`select 1`;
    console.log(number, Date.now(), Math.random());
  };
  await Promise.all([0, 1, 2, 3, 4].map(racer));
  throw new RangeError(crypto.randomUUID());
}
