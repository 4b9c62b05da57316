// Which host this is, how it is doing, and whether what the page shows is fresh.

import { Refused } from "./api.js";
import { partsOf, write } from "./dom.js";
import { clockTime, duration } from "./format.js";

/** @import { Host } from "./api.js" */

const { banner, summary, more, host: hostLine } = partsOf(document.body);

/** @type {{ host: Host, at: number } | undefined} */
let lastAnswer;

/** @param {Host} host */
export function showHost(host) {
  lastAnswer = { host, at: Date.now() };
  const fleet = host.fleet ? `, one of a fleet on ${host.fleet}` : "";
  const rejected = host.rejected_reload;
  write(hostLine, `Host ${host.name}${fleet}`);
  const note = rejected && `Rejected at ${clockTime(rejected.at, host.now)}: ${rejected.message}`;
  show(host.severity, host.summary, note ?? `As of ${clockTime(host.now, host.now)}, by the host's clock.`, false);
}

/**
 * A host that is frozen still takes the connection, and one that is gone does not.
 * @param {unknown} error
 */
export function showSilence(error) {
  if (error instanceof Refused)
    return show("critical", `The page was refused: ${error.message}`, describeLastAnswer(), true);
  const isFrozen = error instanceof DOMException && ["TimeoutError", "AbortError"].includes(error.name);
  const gone =
    lastAnswer?.host.phase === "draining"
      ? "The host has drained, and is gone"
      : "The host is gone, or cannot be reached";
  show(
    "critical",
    isFrozen ? "The host does not answer: it is frozen, or overloaded" : gone,
    describeLastAnswer(),
    true,
  );
}

/** For a tab that comes back into view. */
export function showWaiting() {
  show("calm", "Asking the host…", describeLastAnswer(), true);
}

export function forgetHost() {
  lastAnswer = undefined;
  show("calm", "", "", false);
  write(hostLine, "");
}

function describeLastAnswer() {
  if (!lastAnswer) return "It has not answered this page yet.";
  const { host, at } = lastAnswer;
  const age = duration(Math.max(1000, Math.round((Date.now() - at) / 1000) * 1000));
  return `It last answered at ${clockTime(host.now, host.now)}, ${age} ago. What is below is from then.`;
}

/**
 * @param {string} tone
 * @param {string} headline
 * @param {string} note
 * @param {boolean} isStale
 */
function show(tone, headline, note, isStale) {
  banner.className = `banner ${tone}`;
  banner.hidden = !headline;
  write(summary, headline);
  write(more, note);
  document.body.classList.toggle("stale", isStale);
  document.title = ["warning", "critical"].includes(tone) ? `${headline} | wasm-iterate` : "wasm-iterate";
}
