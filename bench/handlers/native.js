// The same work on Node, with its usual driver: `native.js WORK TIMES`.

import pg from "pg";

import { run, work } from "./handler.js";

const client = new pg.Client(process.env.DATABASE_URL);
await client.connect();
work.query = () => client.query("select $1::int", [1]);
for (let left = Number(process.argv[3]); left > 0; left--) await run();
await client.end();
