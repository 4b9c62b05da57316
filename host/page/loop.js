// One loop in full.

import { Refused, readLoop, readOverview } from "./api.js";
import { badges } from "./badges.js";
import { drawLimits, drawTimeline, drawWatchdog } from "./charts.js";
import { LoopCommands } from "./commands.js";
import { element, fill, fromTemplate, partsOf, write } from "./dom.js";
import { clockTime, count, timeAndAge, words } from "./format.js";
import { History } from "./history.js";

/** @import { Condition, Detail, Host, Line, Notice } from "./api.js" */

export class LoopView {
  element = fromTemplate("loop");
  #parts = partsOf(this.element);
  #name;
  #commands;
  #history;

  /** @param {string} name */
  constructor(name) {
    this.#name = name;
    this.element.setAttribute("aria-label", name);
    write(this.#parts.name, name);
    this.#commands = new LoopCommands(this.#parts.commands, name, ["Trigger", "Reload"]);
    this.#history = new History(name, this.#parts);
  }

  async load() {
    const missing = (/** @type {unknown} */ error) => (error instanceof Refused ? error : Promise.reject(error));
    const [overview, loop] = await Promise.all([
      readOverview({ filter: this.#name }),
      readLoop(this.#name).catch(missing),
    ]);
    return { overview, show: () => this.#show(loop, overview.host) };
  }

  /**
   * @param {Detail | Refused} loop
   * @param {Host} host
   */
  #show(loop, { now, phase }) {
    const parts = this.#parts;
    for (const part of [parts.commands, ...this.element.querySelectorAll(".now ~ *")]) {
      part.toggleAttribute("hidden", loop instanceof Refused);
    }
    fill(parts.badges, loop instanceof Refused ? [] : badges(loop));
    if (loop instanceof Refused) parts.conditions.replaceChildren();
    if (loop instanceof Refused)
      return write(parts.detail, phase === "loading" ? "It is not loaded yet." : loop.message);

    write(parts.detail, loop.detail);
    this.#commands.update(loop);
    write(parts.output, loop.output.map(describeLine).join("\n") || "Nothing yet.");
    drawTimeline(parts, loop);
    drawWatchdog(parts, loop);
    drawLimits(parts, loop, now);
    this.#history.update(loop);
    this.#showTexts(loop, now);
  }

  /**
   * @param {Detail} loop
   * @param {string} now
   */
  #showTexts(loop, now) {
    const parts = this.#parts;
    const facts = {
      Started: count(loop.iterations),
      Failed: count(loop.failures),
      "Lanes busy": `${loop.running} of ${loop.lanes}`,
      "Last success": loop.last_success ? timeAndAge(loop.last_success, now) : "never",
      Schedule: loop.schedule ?? "none",
      "Held by": loop.throttle?.holder ?? "no other host",
    };
    fill(
      parts.conditions,
      loop.conditions.map((condition) => describeCondition(condition, now)),
    );
    fill(parts.facts, definitions(facts));
    fill(parts.version, definitions({ Plugin: loop.source, Digest: loop.digest }));
    fill(parts.versions, loop.versions.map((notice) => describeNotice(notice, now)).reverse());
    fill(parts.denials, loop.denials.map((notice) => describeNotice(notice, now)).reverse());
  }
}

/** @param {Record<string, string>} facts */
function definitions(facts) {
  return Object.entries(facts).flatMap(([term, value]) => [element("dt", "", term), element("dd", "", value)]);
}

/**
 * @param {Condition} condition
 * @param {string} now
 */
function describeCondition({ kind, severity, since, message }, now) {
  const when = since ? ` since ${timeAndAge(since, now)}` : "";
  return element("li", severity === "ok" ? "calm" : severity, element("b", "", words(kind)), `${when}: ${message}`);
}

/**
 * @param {Notice} notice
 * @param {string} now
 */
function describeNotice({ at, event, message, digest }, now) {
  const text =
    event === "denied" ? [message] : [element("b", "", words(event)), `: ${message}; ${digest?.slice(0, 19)} runs`];
  return element("li", event === "reloaded" ? "ok" : "warning", element("p", "", `${clockTime(at, now)} `, ...text));
}

/** @param {Line} line */
function describeLine({ ts, stream, level, message, fields }) {
  const pairs = Object.entries(fields ?? {}).map(([name, value]) => ` ${name}=${JSON.stringify(value)}`);
  return `${ts.slice(11, 19)} ${(level ?? stream).padEnd(6)} ${message}${pairs.join("")}`;
}
