// Polls the host, and shows one page of loops at a time, so that a thousand cost little more than a dozen.

import { Unauthorized, hasToken, listLoops, showLoop, steer, useToken } from "./api.js";
import { Card } from "./card.js";

/** @import { Summary } from "./api.js" */

const PAGE_SIZE = 12;
const POLL_MS = 1000;

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const filter = /** @type {HTMLInputElement} */ (byId("filter"));
const tokenInput = /** @type {HTMLInputElement} */ (byId("token"));

/** @type {Map<string, Card>} */
let cards = new Map();
let page = 0;
let latestRefresh = 0;

async function refresh() {
  if (!hasToken()) return askForToken("");
  const thisRefresh = ++latestRefresh;
  try {
    const loops = await listLoops();
    const details = await Promise.allSettled(choosePage(loops).map((loop) => showLoop(loop.name)));
    if (thisRefresh !== latestRefresh) return;
    const shown = details.flatMap((detail) => (detail.status === "fulfilled" ? [detail.value] : []));
    cards = new Map(shown.map(({ name }) => [name, cards.get(name) ?? new Card((command) => send(name, command))]));
    shown.forEach((loop) => cards.get(loop.name)?.update(loop));
    arrange([...cards.values()].map((card) => card.element));
    summarise(loops);
    if (document.body.classList.contains("stale") || !byId("sign-in").hidden) tell("");
    document.body.classList.remove("stale");
    [byId("sign-in").hidden, filter.hidden] = [true, false];
  } catch (error) {
    if (error instanceof Unauthorized) {
      useToken("");
      return askForToken("The host refused that token.");
    }
    document.body.classList.add("stale");
    tell("The host does not answer. This is what it last said.");
  }
}

/**
 * Among many loops, those in trouble come first. A few keep their places.
 * @param {Summary[]} loops
 */
function choosePage(loops) {
  const wanted = filter.value.trim().toLowerCase();
  const matching = loops.filter((loop) => `${loop.name} ${loop.state} ${loop.healthy ? "" : "failing"}`.toLowerCase().includes(wanted));
  if (matching.length > PAGE_SIZE) matching.sort((a, b) => Number(a.healthy) - Number(b.healthy));
  page = Math.max(0, Math.min(page, Math.ceil(matching.length / PAGE_SIZE) - 1));
  const shown = matching.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
  byId("pages").hidden = matching.length <= PAGE_SIZE;
  byId("range").textContent = `${page * PAGE_SIZE + 1} to ${page * PAGE_SIZE + shown.length} of ${matching.length}`;
  return shown;
}

/**
 * Moving an element takes the focus from it, so the order changes only when it must.
 * @param {HTMLElement[]} elements
 */
function arrange(elements) {
  const [list, focused] = [byId("loops"), document.activeElement];
  if (elements.length === list.children.length && elements.every((element, index) => element === list.children[index])) return;
  list.replaceChildren(...elements);
  if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
}

/** @param {Summary[]} loops */
function summarise(loops) {
  const failing = loops.filter((loop) => !loop.healthy).length;
  const paused = loops.filter((loop) => loop.paused).length;
  const parts = [`${loops.length} ${loops.length === 1 ? "loop" : "loops"}`, failing ? `${failing} failing` : "all healthy"];
  byId("summary").textContent = [...parts, ...(paused ? [`${paused} paused`] : [])].join(" · ");
  document.title = failing ? `(${failing} failing) wasm-iterate` : "wasm-iterate";
}

/**
 * @param {string} name
 * @param {string} command
 */
async function send(name, command) {
  const outcome = await steer(name, command).catch((/** @type {Error} */ error) => error);
  tell(`${name}: ${outcome.message}`);
  await refresh();
}

/** @param {string} why */
function askForToken(why) {
  if (why) tell(why);
  if (!byId("sign-in").hidden) return;
  [byId("sign-in").hidden, filter.hidden] = [false, true];
  arrange([]);
  tokenInput.focus();
}

/** @param {string} text */
function tell(text) {
  byId("notice").textContent = text;
}

/** @param {number} target */
function turnTo(target) {
  page = target;
  void refresh();
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

const linkedToken = new URLSearchParams(location.hash.slice(1)).get("token");
if (linkedToken) {
  useToken(linkedToken);
  history.replaceState(null, "", location.pathname);
}
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  useToken(tokenInput.value);
  tokenInput.value = "";
  void refresh();
});
filter.addEventListener("input", () => turnTo(0));
byId("previous").addEventListener("click", () => turnTo(page - 1));
byId("next").addEventListener("click", () => turnTo(page + 1));
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  filter.focus();
});
setInterval(() => cards.forEach((card) => card.tick()), 100);
void poll();
