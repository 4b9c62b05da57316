// Buttons that act once, and say beside themselves what came of it.

import { Refused, Unauthorized, send } from "./api.js";
import { element, write } from "./dom.js";

/** @import { Loop } from "./api.js" */

/** A button may change its meaning once it has acted, so a quick second press is taken for part of the first. */
const REST_MS = 600;
const SHOW_DONE_MS = 4000;
const SHOW_REFUSED_MS = 15_000;

/** It is sent on the window after each command, so that the page shows its effect. */
export const ACTED = "acted";

/** Buttons that share one `output`, and of which one acts at a time. */
export class ButtonGroup {
  #output;
  #group;
  #isBusy = false;
  #clearing = 0;

  /** @param {HTMLElement} group */
  constructor(group) {
    this.#group = group;
    this.#output = group.querySelector("output") ?? group.appendChild(element("output", ""));
  }

  /**
   * @param {Element} button
   * @param {() => Promise<string>} act gives what was done
   */
  bind(button, act) {
    button.addEventListener("click", (event) => {
      const isRepeat = /** @type {MouseEvent} */ (event).detail > 1;
      if (!this.#isBusy && !isRepeat) void this.#run(act);
    });
  }

  /** @param {() => Promise<string>} act */
  async #run(act) {
    this.#setBusy(true);
    this.#say("calm", "Pending…");
    try {
      this.#say("ok", `Done: ${await act()}`, SHOW_DONE_MS);
    } catch (error) {
      this.#say("critical", describe(error), SHOW_REFUSED_MS);
    }
    dispatchEvent(new Event(ACTED));
    setTimeout(() => this.#setBusy(false), REST_MS);
  }

  /**
   * A button that is really disabled would lose the focus.
   * @param {boolean} isBusy
   */
  #setBusy(isBusy) {
    this.#isBusy = isBusy;
    this.#group.querySelectorAll("button").forEach((button) => button.setAttribute("aria-disabled", String(isBusy)));
  }

  /**
   * @param {string} tone
   * @param {string} text
   * @param {number} [ms]
   */
  #say(tone, text, ms) {
    clearTimeout(this.#clearing);
    this.#output.className = tone;
    write(this.#output, text);
    if (ms) this.#clearing = setTimeout(() => write(this.#output, ""), ms);
  }
}

/** Pause or resume, and further commands, for one loop. */
export class LoopCommands {
  #toggle = element("button", "toggle");

  /**
   * @param {HTMLElement} group
   * @param {string} name
   * @param {string[]} labels
   */
  constructor(group, name, labels) {
    const buttons = new ButtonGroup(group);
    for (const button of [this.#toggle, ...labels.map((label) => element("button", "", label))]) {
      buttons.bind(group.appendChild(button), () => send(String(button.textContent).toLowerCase(), name));
    }
  }

  /**
   * A loop that goes on trying keeps its Pause, or that would turn into Resume under the pointer.
   * @param {Loop} loop
   */
  update(loop) {
    write(this.#toggle, loop.paused || (loop.state === "gave-up" && !loop.retrying) ? "Resume" : "Pause");
  }
}

/** @param {unknown} error */
function describe(error) {
  if (error instanceof Unauthorized) return "Refused: the token is wrong";
  if (error instanceof Refused) return `Refused: ${error.message}`;
  return "No answer from the host. It may still have been done.";
}
