// One request and its response, over `wasi:http`. Each handle is freed as soon as it has served.

// Without this import, the bindings lack the class of a stream's error.
import "wasi:io/error@0.2.0";
import { handle } from "wasi:http/outgoing-handler@0.2.0";
import { Fields, httpErrorCode, OutgoingBody, OutgoingRequest } from "wasi:http/types@0.2.0";

import { cancels, dispose, ensureOpen, ready } from "./waits.js";

/** @import { ErrorCode, IncomingResponse } from "wasi:http/types@0.2.0" */

const PART_BYTES = 1n << 18n;
/** A body is read this far ahead, so that a small one which nobody reads still ends, and frees its handles. */
const READ_AHEAD = new ByteLengthQueuingStrategy({ highWaterMark: 1 << 18 });
const SET_BY_THE_HOST = new Set(["connection", "content-length", "host", "keep-alive", "te", "transfer-encoding"]);

/**
 * @typedef {object} Outgoing
 * @property {string} method
 * @property {URL} url
 * @property {Map<string, string>} headers
 * @property {Uint8Array | undefined} body
 * @property {AbortSignal | undefined} signal
 */

/**
 * @param {Outgoing} request
 * @returns {Promise<{ status: number, headers: [string, string][], body: ReadableStream<Uint8Array> }>}
 */
export async function send(request) {
  const { url, body, signal } = request;
  ensureOpen();
  signal?.throwIfAborted();
  const outgoing = head(request);
  const upload = body?.length ? outgoing.body() : undefined;
  let future;
  try {
    future = handle(outgoing, undefined);
  } catch (/** @type {any} */ error) {
    dispose(upload);
    throw failure(url, error.payload);
  }
  try {
    if (upload && body) await write(upload, body, signal);
    await ready(future, signal);
    const outcome = /** @type {any} */ (future.get()).val;
    if (outcome.tag === "err") throw failure(url, outcome.val);
    return received(outcome.val, request);
  } finally {
    dispose(future);
  }
}

/** @param {Outgoing} request */
function head({ method, url, headers, body }) {
  const entries = [...headers].filter(([name]) => !SET_BY_THE_HOST.has(name));
  if (body) entries.push(["content-length", String(body.length)]);
  const login = url.username || url.password ? `${url.username}:${url.password}@` : "";
  let outgoing;
  try {
    outgoing = new OutgoingRequest(Fields.fromList(entries.map(([name, value]) => [name, toLatin1(value)])));
    if (method !== "GET") outgoing.setMethod({ tag: "other", val: method });
    outgoing.setScheme({ tag: url.protocol === "https:" ? "HTTPS" : "HTTP" });
    outgoing.setAuthority(login + url.host);
    outgoing.setPathWithQuery(url.pathname + url.search);
    return outgoing;
  } catch {
    dispose(outgoing);
    throw new TypeError(`the host cannot send the method, URL or headers of a request to ${url.origin}`);
  }
}

/** @param {string} text */
function toLatin1(text) {
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

/**
 * @param {OutgoingBody} upload
 * @param {Uint8Array} body
 * @param {AbortSignal | undefined} signal
 */
async function write(upload, body, signal) {
  const stream = upload.write();
  let sent = 0;
  try {
    while (sent < body.length) {
      const part = body.subarray(sent, sent + Number(stream.checkWrite()));
      if (part.length) stream.write(part);
      else await ready(stream, signal);
      sent += part.length;
    }
  } catch (/** @type {any} */ error) {
    // If the host has stopped taking the body, the response says why.
    if (!error?.payload) throw error;
    dispose(error.payload.val);
  } finally {
    dispose(stream);
    if (sent < body.length) dispose(upload);
    else OutgoingBody.finish(upload, undefined);
  }
}

/**
 * @param {IncomingResponse} response
 * @param {Outgoing} request
 */
function received(response, request) {
  const fields = response.headers();
  /** @type {[string, string][]} */
  const headers = fields.entries().map(([name, value]) => [name, Reflect.apply(String.fromCharCode, null, value)]);
  dispose(fields);
  const [status, body] = [response.status(), response.consume()];
  dispose(response);
  return { status, headers, body: download(body, request) };
}

/**
 * @param {ReturnType<IncomingResponse["consume"]>} body
 * @param {Outgoing} request
 * @returns {ReadableStream<any>}
 */
function download(body, { url, signal }) {
  const stream = body.stream();
  /** @type {ReadableStreamDefaultController<Uint8Array>} */
  let controller;
  /**
   * Calls off a wait on the stream, which must end before the stream can be freed.
   * @type {AbortController | undefined}
   */
  let wait;
  const close = () => {
    if (!cancels.delete(fail)) return;
    signal?.removeEventListener("abort", abort);
    wait?.abort();
    dispose(stream);
    dispose(body);
  };
  const fail = (/** @type {unknown} */ reason) => (close(), controller.error(reason));
  const abort = () => fail(signal?.reason);
  cancels.add(fail);
  signal?.addEventListener("abort", abort);

  /** @returns {Promise<void> | undefined} */
  function pull() {
    if (!cancels.has(fail)) return undefined;
    try {
      const part = stream.read(PART_BYTES);
      if (part.length === 0) return ready(stream, (wait ??= new AbortController()).signal).then(pull);
      controller.enqueue(part);
    } catch (/** @type {any} */ { payload }) {
      const code = payload.val && (httpErrorCode(payload.val) ?? { tag: "HTTP-response-incomplete" });
      dispose(payload.val);
      close();
      if (code) controller.error(failure(url, code));
      else controller.close();
    }
    return undefined;
  }
  return new ReadableStream({ start: (given) => void (controller = given), pull, cancel: close }, READ_AHEAD);
}

/**
 * @param {URL} url
 * @param {ErrorCode} code
 */
function failure({ origin }, code) {
  let why = code.tag.replaceAll("-", " ");
  if (code.tag === "HTTP-request-denied") why = `it is not granted; run with --allow-http ${origin}`;
  if (code.tag === "internal-error") why = code.val ?? why;
  return Object.assign(new TypeError(`a request to ${origin} failed: ${why}`), { code: code.tag });
}
