// The list of loops, by name. It changes its rows only while nobody is using them.

import { linkTo, readAddress, replaceAddress } from "./address.js";
import { readOverview } from "./api.js";
import { badges } from "./badges.js";
import { LoopCommands } from "./commands.js";
import { element, fill, fromTemplate, isInUse, partsOf, write } from "./dom.js";
import { clockTime, count, words } from "./format.js";

/** @import { Loop, Overview } from "./api.js" */

export class OverviewView {
  element = fromTemplate("overview");
  #parts = partsOf(this.element);
  #filter = /** @type {HTMLInputElement} */ (this.#parts.filter);
  /** @type {Map<string, Row>} */
  #rows = new Map();
  #page = Math.max(0, (Number(readAddress().page) | 0) - 1);
  /** The reader has asked for other rows. */
  #isAsked = true;

  /** @param {() => void} refresh */
  constructor(refresh) {
    const turnTo = (/** @type {number} */ page) => {
      this.#page = Math.max(0, page);
      this.#isAsked = true;
      refresh();
    };
    this.#filter.value = readAddress().filter ?? "";
    this.#filter.addEventListener("input", () => turnTo(0));
    this.#parts.previous.addEventListener("click", () => turnTo(this.#page - 1));
    this.#parts.next.addEventListener("click", () => turnTo(this.#page + 1));
    this.#parts.update.addEventListener("click", () => turnTo(this.#page));
  }

  focusFilter() {
    this.#filter.focus();
  }

  async load() {
    const overview = await readOverview({
      filter: this.#filter.value,
      page: this.#page,
      shown: [...this.#rows.keys()],
    });
    return { overview, show: () => this.#show(overview) };
  }

  /** @param {Overview} overview */
  #show(overview) {
    const { list, update } = this.#parts;
    const hasChanged = overview.names.join("\n") !== [...this.#rows.keys()].join("\n");
    const mayMove = this.#isAsked || this.#rows.size === 0 || !isInUse(list);
    if (hasChanged && mayMove) {
      this.#rows = new Map(overview.names.map((name) => [name, this.#rows.get(name) ?? new Row(name)]));
      list.replaceChildren(...[...this.#rows.values()].map((row) => row.element));
    }
    if (mayMove) this.#showPlace(overview);
    update.classList.toggle("wanted", hasChanged && !mayMove);
    list.hidden = this.#rows.size === 0;

    const loops = new Map(overview.loops.map((loop) => [loop.name, loop]));
    this.#rows.forEach((row, name) => row.update(loops.get(name), overview.host.now));
    const suggested = ["trouble", ...Object.keys(overview.host.conditions), "paused", "running"];
    fill(
      this.#parts.words,
      suggested.map((name) => element("option", "", words(name))),
    );
  }

  /** @param {Overview} overview */
  #showPlace({ page, page_size: size, names, matching }) {
    const [first, last] = [page * size + 1, page * size + names.length];
    if (this.#isAsked) replaceAddress({ filter: this.#filter.value, page: page ? String(page + 1) : "" });
    this.#page = page;
    this.#isAsked = false;
    write(this.#parts.range, matching ? `${count(first)}–${count(last)} of ${count(matching)}` : "No loops");
    this.#parts.previous.setAttribute("aria-disabled", String(page === 0));
    this.#parts.next.setAttribute("aria-disabled", String(last >= matching));
  }
}

class Row {
  element = fromTemplate("row");
  #parts = partsOf(this.element);
  #commands;

  /** @param {string} name */
  constructor(name) {
    this.element.setAttribute("aria-label", name);
    this.#parts.name.setAttribute("href", linkTo({ loop: name }));
    write(this.#parts.name, name);
    this.#commands = new LoopCommands(this.#parts.commands, name, ["Trigger"]);
  }

  /**
   * @param {Loop | undefined} loop
   * @param {string} now
   */
  update(loop, now) {
    this.element.className = loop?.severity ?? "";
    fill(this.#parts.badges, loop ? badges(loop) : []);
    write(this.#parts.detail, loop ? describe(loop, now) : "A reload has removed this loop.");
    write(this.#parts.counts, loop ? `${count(loop.iterations)} started \n${count(loop.failures)} failed` : "");
    if (loop) this.#commands.update(loop);
  }
}

/**
 * The gravest thing, unless an iteration is taking long enough to be the news.
 * @param {Loop} loop
 * @param {string} now
 */
function describe({ conditions: [gravest], current, detail }, now) {
  if (!gravest || gravest.severity === "ok" || (current?.running_ms ?? 0) > 2000) return detail;
  const message = gravest.message.replace(/(sha256:\w{12})\w{52}/g, "$1");
  return `${gravest.since ? `since ${clockTime(gravest.since, now)}: ` : ""}${message}`;
}
