// A loop's runs and failures, from its journal.

import { readHistory, readRecording } from "./api.js";
import { ButtonGroup } from "./commands.js";
import { element, fromTemplate, isInUse, partsOf, write } from "./dom.js";
import { dateAndTime, words } from "./format.js";

/** @import { Detail, Past } from "./api.js" */

const PERIOD_MS = 3000;

export class History {
  #name;
  #parts;
  #dueAt = 0;
  /** @type {Past[]} */
  #latest = [];
  /** @type {Map<string, HTMLElement>} */
  #shown = new Map();

  /**
   * @param {string} name
   * @param {Record<string, HTMLElement>} parts
   */
  constructor(name, parts) {
    this.#name = name;
    this.#parts = parts;
    parts.update.addEventListener("click", () => this.#show(true));
  }

  /**
   * The journal may be slow, so the rest of the view does not wait for it.
   * @param {Detail} loop
   */
  async update({ last_failure: failure }) {
    if (performance.now() < this.#dueAt) return;
    this.#dueAt = Infinity;
    try {
      this.#latest = await readHistory(this.#name);
      write(this.#parts["history-note"], "");
    } catch (error) {
      this.#latest = failure ? [{ ...failure, outcome: "failure" }] : [];
      write(this.#parts["history-note"], `Only the last failure is shown: ${/** @type {Error} */ (error).message}`);
    }
    this.#dueAt = performance.now() + PERIOD_MS;
    this.#show(false);
  }

  /** @param {boolean} isAsked */
  #show(isAsked) {
    const { history: list, update } = this.#parts;
    const entries = new Map(this.#latest.map((past) => [JSON.stringify(past), past]));
    const hasChanged = [...entries.keys()].join() !== [...this.#shown.keys()].join();
    const isBeingRead = this.#shown.size > 0 && (isInUse(list) || list.querySelector("[open]") !== null);
    update.classList.toggle("wanted", hasChanged && isBeingRead && !isAsked);
    if (!hasChanged || (isBeingRead && !isAsked)) return;
    this.#shown = new Map([...entries].map(([key, past]) => [key, this.#shown.get(key) ?? this.#describe(past)]));
    list.replaceChildren(...this.#shown.values());
  }

  /** @param {Past} past */
  #describe({ at, outcome, reason, count = 1, message, scheduled_for: time, backtrace, output = [], recording }) {
    const entry = fromTemplate("past");
    const { title, text, download } = partsOf(entry);
    const label = `${words(reason ?? outcome)}${count > 1 ? ` ×${count}` : ""}`;
    const about = [time && `the run for ${dateAndTime(time)}`, message.slice(0, 200)].filter(Boolean).join(": ");
    entry.className =
      { success: "ok", running: "calm", missed: "warning", interrupted: "warning" }[outcome] ?? "critical";
    title.append(`${dateAndTime(at)} `, element("b", "", label), ` ${about}`);
    const frames = backtrace?.split("\n").map((frame) => `  at ${frame}`) ?? [];
    write(
      text,
      [message || outcome, ...frames, ...(output.length ? ["", "Its last output:", ...output] : [])].join("\n"),
    );
    download.hidden = !recording;
    new ButtonGroup(download).bind(download.children[1], () => this.#save(recording?.split("/").at(-1) ?? ""));
    return entry;
  }

  /**
   * A plain link could not carry the token.
   * @param {string} file
   */
  async #save(file) {
    const href = URL.createObjectURL(await readRecording(this.#name, file));
    Object.assign(document.createElement("a"), { href, download: file }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    return "saved; it holds real data";
  }
}
