// Importing this puts the SDK's own in the place of the engine's globals that fall short.

import "./signals.js";
import "./streams.js";

import { consoleMethods } from "./console.js";
import { expectBlobs } from "./event-loop.js";
import { fetch, Request, responseMethods } from "./fetch.js";
import process from "./process.js";
import { reportError } from "./rejections.js";
import { clearTimeout, now, setInterval, setTimeout } from "./timers.js";

const queueNatively = queueMicrotask;

Object.assign(globalThis, { fetch, Request, process, global: globalThis, reportError });
Object.assign(globalThis, { setTimeout, setInterval, clearTimeout, clearInterval: clearTimeout });
Object.assign(console, consoleMethods);
Object.assign(Response.prototype, responseMethods);

/** @type {number | undefined} */
let timeOrigin;
performance.now = now;
Object.defineProperty(performance, "timeOrigin", { get: () => (timeOrigin ??= Date.now() - now()) });

globalThis.queueMicrotask = (/** @type {() => void} */ callback) =>
  queueNatively(() => {
    try {
      callback();
    } catch (error) {
      reportError(error);
    }
  });

// Code that has none of these can wait for the host without a break.
for (const [owner, names] of /** @type {[any, string[]][]} */ ([
  [globalThis, ["Blob", "File", "FormData"]],
  [Response.prototype, ["blob", "formData"]],
])) {
  for (const name of names) {
    let value = owner[name];
    const get = () => (expectBlobs(), value);
    const set = (/** @type {unknown} */ replacement) => void (value = replacement);
    Object.defineProperty(owner, name, { get, set });
  }
}

// Their promises are the engine's own, so nothing would notice a lost rejection.
for (const [prototype, names] of /** @type {[any, string[]][]} */ ([
  [SubtleCrypto.prototype, ["digest", "importKey", "sign", "verify"]],
  [ReadableStream.prototype, ["pipeTo"]],
])) {
  for (const name of names) {
    const method = prototype[name];
    prototype[name] = function (/** @type {unknown[]} */ ...args) {
      return method.apply(this, args).then();
    };
  }
}

/**
 * The engine has no `Intl`, and would ignore a locale or a time zone in silence.
 * @param {any} prototype
 * @param {string} name
 * @param {number} first The position of the first argument that needs it.
 */
function refuseLocales(prototype, name, first) {
  const method = prototype[name];
  prototype[name] = function (/** @type {unknown[]} */ ...args) {
    if (args.slice(first).every((arg) => arg === undefined)) return method.apply(this, args);
    throw new RangeError(`${name} cannot take a locale or options, since a plugin has no Intl; use a package for that`);
  };
}

for (const name of ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"])
  refuseLocales(Date.prototype, name, 0);
for (const { prototype } of [Number, BigInt, Array]) refuseLocales(prototype, "toLocaleString", 0);
for (const name of ["toLocaleLowerCase", "toLocaleUpperCase"]) refuseLocales(String.prototype, name, 0);
refuseLocales(String.prototype, "localeCompare", 1);
