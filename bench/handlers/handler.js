// Does what its argument names, once in each iteration.

import { sql } from "wasm-iterate";

const record = (_, id) => ({ id, mail: `user${id}@example.com`, tags: ["a", "b"], score: id + 0.5 });
const RECORDS = Array.from({ length: 5000 }, record);

export const work = {
  empty() {},
  request: async () => (await fetch(process.env.URL)).text(),
  query: () => sql`select ${1}::int`,
  json: () => JSON.parse(JSON.stringify(RECORDS)).reduce((sum, { score }) => sum + score, 0),
};

export async function run() {
  await work[process.argv[2]]();
}
