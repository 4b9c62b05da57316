// Signs in, chooses the view that the address names, and keeps it up to date.

import { readAddress, replaceAddress } from "./address.js";
import { Unauthorized, hasToken, send, useToken } from "./api.js";
import { forgetHost, showHost, showSilence, showWaiting } from "./banner.js";
import { ACTED, ButtonGroup } from "./commands.js";
import { partsOf, write } from "./dom.js";
import { LoopView } from "./loop.js";
import { OverviewView } from "./overview.js";

const RETRY_MS = 1000;

const parts = partsOf(document.body);
const tokenInput = /** @type {HTMLInputElement} */ (parts.token);

/** @type {OverviewView | LoopView | undefined} */
let view;
let latestRefresh = 0;
let timer = 0;

/** Shows what the address names, after taking any token out of it. */
function navigate() {
  const { token, ...address } = readAddress();
  if (token) {
    useToken(token);
    replaceAddress(address);
  }
  if (!hasToken()) return askForToken("");
  view = address.loop ? new LoopView(address.loop) : new OverviewView(refresh);
  void refresh();
}

/** Of refreshes that overlap, only the latest counts. */
async function refresh() {
  clearTimeout(timer);
  if (!view || document.hidden) return;
  const thisRefresh = ++latestRefresh;
  const loaded = await view.load().catch((/** @type {Error} */ error) => error);
  if (thisRefresh !== latestRefresh) return;
  if (loaded instanceof Unauthorized) return askForToken("That token is wrong, or the host now has another.");
  timer = setTimeout(refresh, loaded instanceof Error ? RETRY_MS : loaded.overview.refresh_ms);
  if (loaded instanceof Error) return showSilence(loaded);

  showHost(loaded.overview.host);
  loaded.show();
  if (!view.element.isConnected) {
    parts["sign-in"].hidden = true;
    parts["host-commands"].hidden = false;
    parts.view.replaceChildren(view.element);
    view.element.querySelector("h2")?.focus();
  }
}

/**
 * Nothing that the old token showed stays.
 * @param {string} why
 */
function askForToken(why) {
  useToken("");
  view = undefined;
  latestRefresh++;
  forgetHost();
  parts.view.replaceChildren();
  parts["host-commands"].hidden = true;
  parts["sign-in"].hidden = false;
  write(parts.refusal, why);
  tokenInput.focus();
}

parts["sign-in"].addEventListener("submit", (event) => {
  event.preventDefault();
  useToken(tokenInput.value);
  tokenInput.value = "";
  write(parts.refusal, "");
  navigate();
});
new ButtonGroup(parts["host-commands"]).bind(parts["host-commands"].children[1], () => send("reload"));
addEventListener("hashchange", navigate);
addEventListener(ACTED, refresh);
document.addEventListener("visibilitychange", () => {
  if (view) showWaiting();
  void refresh();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement || !(view instanceof OverviewView)) return;
  event.preventDefault();
  view.focusFilter();
});
navigate();
