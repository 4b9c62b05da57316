// One loop's card. Whatever comes from the host goes in through textContent, so it stays text.

/** @import { Detail, Past } from "./api.js" */

const BARS = 40;
const LIMIT_SAMPLES = 120;
const KILLED = new Set(["watchdog", "deadline", "fuel", "memory", "trap"]);
const BLAMELESS = new Set(["conflict", "unavailable", "lease-lost", "shutdown"]);

export class Card {
  /** @type {Detail | undefined} */
  #loop;
  #updatedAt = 0;
  /** @type {number[]} */
  #limits = [];

  /** @param {(command: string) => void} steer */
  constructor(steer) {
    const template = /** @type {HTMLTemplateElement} */ (document.getElementById("card"));
    this.element = /** @type {HTMLElement} */ (template.content.children[0].cloneNode(true));
    this.#part("timeline").append(...Array.from({ length: BARS }, () => document.createElement("i")));
    this.#part("toggle").addEventListener("click", () => steer(this.#isHalted() ? "resume" : "pause"));
    this.#part("trigger").addEventListener("click", () => steer("trigger"));
  }

  /** @param {Detail} loop */
  update(loop) {
    [this.#loop, this.#updatedAt] = [loop, performance.now()];
    this.element.dataset.state = loop.state;
    this.element.classList.toggle("unhealthy", !loop.healthy);
    this.element.setAttribute("aria-label", loop.name);
    this.#write("name", loop.name);
    this.#write("state", loop.state.replace("-", " "));
    this.#write("detail", loop.detail);
    this.#write("iterations", count(loop.iterations));
    this.#write("failures", count(loop.failures));
    this.#write("lanes", `${loop.running} of ${loop.lanes}`);
    this.#write("success", loop.last_success ? ago(loop.last_success) : "never");
    this.#write("toggle", this.#isHalted() ? "Resume" : "Pause");
    this.#write("digest", loop.digest.slice(0, 19));
    this.#drawTimeline(loop.recent, loop.max_iteration_time_ms);
    this.#drawLimit(loop.throttle);
    this.#drawTexts(loop);
    this.tick();
  }

  /** Moves the watchdog's countdown on between updates. */
  tick() {
    const current = this.#loop?.current;
    const waited = current ? current.since_touch_ms + performance.now() - this.#updatedAt : 0;
    const left = current?.watchdog_ms ? Math.max(0, current.watchdog_ms - waited) : undefined;
    const share = current && left !== undefined ? left / current.watchdog_ms : 0;
    this.#write("countdown", left === undefined ? (current ? "off" : "idle") : `${duration(left)} left`);
    this.#part("watchdog").style.width = `${share * 100}%`;
    this.#part("watchdog").classList.toggle("low", share < 0.3);
  }

  /**
   * Heights are logarithmic, so that a millisecond and the deadline fit one picture.
   * @param {Past[]} recent
   * @param {number} deadline
   */
  #drawTimeline(recent, deadline) {
    const slowest = Math.max(0, ...recent.map((past) => past.duration_ms));
    const scale = Math.log1p(deadline || slowest || 1);
    const timeline = this.#part("timeline");
    timeline.classList.toggle("has-deadline", deadline > 0);
    timeline.querySelectorAll("i").forEach((bar, index) => {
      const past = recent[recent.length - BARS + index];
      bar.className = past ? tone(past.outcome) : "";
      bar.title = past ? `${past.outcome} in ${duration(past.duration_ms)}` : "";
      bar.style.height = past ? `${12 + 88 * Math.min(1, Math.log1p(past.duration_ms) / scale)}%` : "";
    });
    const failed = recent.filter((past) => past.outcome !== "success").length;
    timeline.setAttribute("aria-label", `${failed} of the last ${recent.length} iterations failed`);
    const against = deadline ? `deadline ${duration(deadline)}` : "no deadline";
    this.#write("slowest", recent.length ? `slowest ${duration(slowest)}, ${against}` : against);
  }

  /** @param {Detail["throttle"]} throttle */
  #drawLimit(throttle) {
    this.#part("throttle").hidden = !throttle;
    if (!throttle) return;
    this.#limits = [...this.#limits.slice(1 - LIMIT_SAMPLES), throttle.limit];
    const [top, step] = [Math.max(throttle.maximum, ...this.#limits), LIMIT_SAMPLES / this.#limits.length];
    const points = this.#limits.flatMap((limit, index) => [index, index + 1].map((x) => `${x * step},${19 - (18 * limit) / top}`));
    this.#part("limits").setAttribute("points", points.join(" "));
    this.#write("limit", `${throttle.limit} of ${throttle.maximum}`);
  }

  /** @param {Detail} loop */
  #drawTexts({ last_failure: failure, output }) {
    this.#part("failure").hidden = !failure;
    if (failure) {
      const frames = failure.backtrace?.split("\n").map((frame) => `\n  at ${frame}`) ?? [];
      this.#write("failure-title", `Last failure, ${ago(failure.at)}: ${failure.reason}: ${failure.message}`);
      this.#write("failure-text", `Iteration ${failure.iteration}: ${failure.message}${frames.join("")}`);
    }
    this.#part("output").hidden = output.length === 0;
    this.#write("output-title", `Output: ${output.at(-1)?.message}`);
    this.#write("output-text", output.map((line) => line.message).join("\n"));
  }

  #isHalted() {
    return this.#loop?.paused || this.#loop?.state === "gave-up";
  }

  /** @param {string} name */
  #part(name) {
    return /** @type {HTMLElement} */ (this.element.querySelector(`[data-part="${name}"]`));
  }

  /**
   * Leaves unchanged text alone, so that a selection in it survives.
   * @param {string} name
   * @param {string} text
   */
  #write(name, text) {
    const part = this.#part(name);
    if (part.textContent !== text) part.textContent = text;
  }
}

/** @param {string} outcome */
function tone(outcome) {
  if (outcome === "success") return "success";
  return KILLED.has(outcome) ? "killed" : BLAMELESS.has(outcome) ? "blameless" : "failed";
}

/** @param {number} ms */
function duration(ms) {
  /** @type {[number, string][]} */
  const units = [[3_600_000, "h"], [60_000, "min"], [1000, "s"], [1, "ms"]];
  const [size, unit] = units.find(([size]) => ms >= size) ?? [0.001, "µs"];
  return `${Number((ms / size).toFixed(ms / size < 10 ? 1 : 0))} ${unit}`;
}

/** @param {string} time */
function ago(time) {
  const ms = Date.now() - Date.parse(time);
  return ms < 1500 ? "just now" : `${duration(Math.round(ms / 1000) * 1000)} ago`;
}

/** @param {number} number */
function count(number) {
  return number.toLocaleString("en", { notation: number < 1e6 ? "standard" : "compact" });
}
