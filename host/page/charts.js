// A loop's pictures. They show what the host last said, and never run ahead of it.

import { element, fill, write } from "./dom.js";
import { clockTime, duration } from "./format.js";

/** @import { Detail } from "./api.js" */

const BARS = 40;
const KILLED = new Set(["watchdog", "deadline", "fuel", "memory", "trap"]);
const BLAMELESS = new Set(["conflict", "unavailable", "lease-lost", "shutdown"]);

/**
 * Heights are logarithmic, so that a millisecond and the deadline fit one picture.
 * @param {Record<string, HTMLElement>} parts
 * @param {Detail} loop
 */
export function drawTimeline({ timeline, slowest }, { recent, max_iteration_time_ms: deadline }) {
  const longest = Math.max(0, ...recent.map((past) => past.duration_ms));
  const scale = Math.log1p(deadline || longest || 1);
  const bars = Array.from({ length: BARS }, (_, index) => {
    const past = recent[recent.length - BARS + index];
    const bar = element("i", past ? tone(past.outcome) : "");
    if (past) {
      bar.title = `${past.ended.slice(11, 19)} UTC: ${past.outcome} in ${duration(past.duration_ms)}`;
      bar.style.height = `${12 + 88 * Math.min(1, Math.log1p(past.duration_ms) / scale)}%`;
    }
    return bar;
  });
  fill(timeline, bars);
  const failed = recent.filter((past) => past.outcome !== "success").length;
  timeline.classList.toggle("has-deadline", deadline > 0);
  timeline.setAttribute("aria-label", `${failed} of the last ${recent.length} iterations failed`);
  const against = deadline ? `deadline ${duration(deadline)}` : "no deadline";
  write(slowest, recent.length ? `slowest ${duration(longest)}, ${against}` : against);
}

/**
 * @param {Record<string, HTMLElement>} parts
 * @param {Detail} loop
 */
export function drawWatchdog({ watchdog, countdown }, { current }) {
  const limit = current?.watchdog_ms ?? 0;
  const left = Math.max(0, limit - (current?.since_touch_ms ?? 0));
  write(countdown, limit ? `${duration(left)} left` : current ? "off" : "idle");
  watchdog.style.width = `${limit && (100 * left) / limit}%`;
  watchdog.className = left < 0.3 * limit ? "critical" : "ok";
}

/**
 * @param {Record<string, HTMLElement>} parts
 * @param {Detail} loop
 * @param {string} now
 */
export function drawLimits(parts, { throttle, limits }, now) {
  parts.throttle.hidden = !throttle;
  if (!throttle) return;
  const start = limits[0]?.at ?? now;
  const span = Math.max(1, Date.parse(now) - Date.parse(start));
  const top = Math.max(1, throttle.maximum, ...limits.map((change) => change.from));
  const point = (/** @type {number} */ x, /** @type {number} */ limit) => `${x},${19 - (18 * limit) / top}`;
  const steps = limits.flatMap(({ at, from, to }) => {
    const x = 5 + (95 * (Date.parse(at) - Date.parse(start))) / span;
    return [point(x, from), point(x, to)];
  });
  const points = [point(0, limits[0]?.from ?? throttle.limit), ...steps, point(100, throttle.limit)];
  parts.limits.setAttribute("points", points.join(" "));
  write(parts["limit-span"], limits.length ? `Limit since ${clockTime(start, now)}` : "Limit, unchanged");
  write(parts.limit, `${throttle.limit} of ${throttle.maximum}`);
}

/** @param {string} outcome */
function tone(outcome) {
  if (outcome === "success") return "ok";
  return KILLED.has(outcome) ? "critical" : BLAMELESS.has(outcome) ? "calm" : "warning";
}
