// `fetch` as on the web: redirects, compression and abort signals. The engine's own has none of them, and leaks handles.

import { send } from "./http.js";
import { withStackOf } from "./stack.js";
import { inProgress, Slots } from "./waits.js";

/** @import { Outgoing } from "./http.js" */

const MAX_REDIRECTS = 20;
const REDIRECTS = new Set([301, 302, 303, 307, 308]);
const WITHOUT_BODY = new Set([101, 204, 205, 304]);
const BODY_HEADERS = ["content-encoding", "content-language", "content-location", "content-type"];
const CREDENTIALS = ["authorization", "cookie", "proxy-authorization"];
const slots = new Slots();

/** Where a response of `fetch` says how its request counts in `inProgress`. */
const KIND = Symbol("kind");

const NativeRequest = globalThis.Request;

/** The engine's forgets `redirect`. */
export class Request extends NativeRequest {
  /**
   * @param {RequestInfo | URL} input
   * @param {RequestInit} [init]
   */
  constructor(input, init) {
    super(input, init);
    const redirect = init?.redirect ?? (input instanceof NativeRequest ? input.redirect : undefined) ?? "follow";
    Object.defineProperty(this, "redirect", { value: redirect });
  }

  clone() {
    return new Request(super.clone(), { redirect: this.redirect });
  }
}

/**
 * Makes the reading of a body part of its request, and gives its errors the caller's line.
 * @param {"arrayBuffer" | "blob" | "formData" | "json" | "text"} name
 */
function reader(name) {
  const readNatively = Response.prototype[name];
  /** @this {Response} */
  return function () {
    const [caller, body] = [new Error(), readNatively.call(this)];
    /** @type {"reads" | "effects"} */
    const kind = Reflect.get(this, KIND) ?? "reads";
    inProgress[kind]++;
    return /** @type {Promise<any>} */ (body).then(
      (value) => (inProgress[kind]--, value),
      (error) => {
        inProgress[kind]--;
        throw withStackOf(caller, error);
      },
    );
  };
}

/**
 * The engine's responses lack these, or fall short in them.
 * @type {Partial<Response> & ThisType<Response>}
 */
export const responseMethods = {
  arrayBuffer: reader("arrayBuffer"),
  blob: reader("blob"),
  formData: reader("formData"),
  json: reader("json"),
  text: reader("text"),

  async bytes() {
    return new Uint8Array(await this.arrayBuffer());
  },

  clone() {
    if (this.bodyUsed) throw new TypeError("a response cannot be cloned once its body has been read");
    const copy = (/** @type {ReadableStream | null} */ body) => located(new Response(body, this), this);
    if (!this.body) return copy(null);
    const [kept, given] = this.body.tee().map(copy);
    // A body cannot be replaced, so from here on this response is read through the first copy.
    for (const name of ["body", "bodyUsed", "arrayBuffer", "blob", "formData", "json", "text"]) {
      const get = () => {
        const member = Reflect.get(kept, name);
        return typeof member === "function" ? member.bind(kept) : member;
      };
      Object.defineProperty(this, name, { get, configurable: true });
    }
    return given;
  },
};

/**
 * @param {Response} response
 * @param {{ url: string, redirected: boolean }} place
 */
function located(response, { url, redirected }) {
  return Object.defineProperties(response, { url: { value: url }, redirected: { value: redirected } });
}

/**
 * @param {RequestInfo | URL} input
 * @param {RequestInit} [init]
 */
export async function fetch(input, init) {
  const caller = new Error();
  const request = new Request(input, init);
  const signal = init?.signal || input instanceof NativeRequest ? request.signal : undefined;
  const kind = request.method === "GET" || request.method === "HEAD" ? "reads" : "effects";
  inProgress[kind]++;
  try {
    const body = request.body ? await wholeBody(request) : undefined;
    const headers = new Map(request.headers);
    if (!headers.has("accept-encoding") && !headers.has("range")) headers.set("accept-encoding", "gzip");
    const outgoing = { method: request.method, url: new URL(request.url), headers, body, signal };
    return Object.defineProperty(await follow(outgoing, request.redirect), KIND, { value: kind });
  } catch (error) {
    throw signal?.aborted && !(error instanceof DOMException) ? error : withStackOf(caller, error);
  } finally {
    inProgress[kind]--;
  }
}

/**
 * It is kept whole, since a redirect may need it again.
 * @param {Request} request
 */
async function wholeBody(request) {
  const isForm = request.headers.get("content-type")?.startsWith("multipart/") ? 1 : 0;
  inProgress.inEngine += isForm;
  try {
    return new Uint8Array(await request.arrayBuffer());
  } finally {
    inProgress.inEngine -= isForm;
  }
}

/**
 * @param {Outgoing} request
 * @param {RequestRedirect} mode
 */
async function follow(request, mode) {
  for (let redirects = 0; ; redirects++) {
    if (!/^https?:$/.test(request.url.protocol)) throw new TypeError("fetch takes only http and https URLs");
    const turn = slots.take(request.signal);
    if (turn) await turn;
    let received;
    try {
      received = await send(request);
    } finally {
      slots.release();
    }
    const { status, headers, body } = received;
    const location = REDIRECTS.has(status) && mode !== "manual" ? valueOf(headers, "location") : undefined;
    if (location === undefined) {
      const url = request.url.origin + request.url.pathname + request.url.search;
      const hasBody = !WITHOUT_BODY.has(status) && request.method !== "HEAD";
      const response = new Response(hasBody ? decoded(body, headers) : null, { status, headers });
      return located(response, { url, redirected: redirects > 0 });
    }
    await body.cancel().catch(() => {});
    if (mode === "error" || redirects === MAX_REDIRECTS) {
      throw new TypeError(`a request to ${request.url.origin} was redirected${mode === "error" ? "" : " too often"}`);
    }
    request = redirected(request, status, new URL(percentEncoded(location), request.url));
  }
}

/**
 * @param {Outgoing} request
 * @param {number} status
 * @param {URL} url
 * @returns {Outgoing}
 */
function redirected(request, status, url) {
  const { method } = request;
  const becomesGet = status === 303 ? method !== "HEAD" : status <= 302 && method === "POST";
  const dropped = [...(becomesGet ? BODY_HEADERS : []), ...(url.origin === request.url.origin ? [] : CREDENTIALS)];
  const headers = new Map([...request.headers].filter(([name]) => !dropped.includes(name)));
  return { ...request, url, headers, ...(becomesGet && { method: "GET", body: undefined }) };
}

/**
 * @param {ReadableStream<any>} body
 * @param {[string, string][]} headers
 */
function decoded(body, headers) {
  const coding = valueOf(headers, "content-encoding")?.trim().toLowerCase().replace("x-gzip", "gzip");
  return coding === "gzip" || coding === "deflate" ? body.pipeThrough(new DecompressionStream(coding)) : body;
}

/**
 * @param {[string, string][]} headers
 * @param {string} wanted
 */
function valueOf(headers, wanted) {
  return headers.find(([name]) => name === wanted)?.[1];
}

/**
 * A header's characters are bytes, which a URL would take for Latin-1.
 * @param {string} location
 */
function percentEncoded(location) {
  return location.replace(/[\x80-\xff]/g, (byte) => `%${byte.charCodeAt(0).toString(16).toUpperCase()}`);
}
