// Numbers and times in words. Times are by the host's clock, and in UTC as in its log.

/** @type {[number, string][]} */
const UNITS = [
  [86_400_000, "d"],
  [3_600_000, "h"],
  [60_000, "min"],
  [1000, "s"],
  [1, "ms"],
];

/** @param {number} ms */
export function duration(ms) {
  const [size, unit] = UNITS.find(([size]) => ms >= size) ?? [0.001, "µs"];
  return `${Number((ms / size).toFixed(ms / size < 10 ? 1 : 0))} ${unit}`;
}

/** @param {string} time */
export function dateAndTime(time) {
  return `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`;
}

/**
 * Today's times need no date.
 * @param {string} time
 * @param {string} now
 */
export function clockTime(time, now) {
  return dateAndTime(time).slice(time.startsWith(now.slice(0, 10)) ? 11 : 0);
}

/**
 * @param {string} time
 * @param {string} now
 */
export function timeAndAge(time, now) {
  const seconds = Math.round((Date.parse(now) - Date.parse(time)) / 1000);
  return `${clockTime(time, now)} (${seconds < 1 ? "just now" : `${duration(seconds * 1000)} ago`})`;
}

/** @param {number} number */
export function count(number) {
  return number.toLocaleString("en", { notation: number < 1e5 ? "standard" : "compact" });
}

/**
 * A name of the API's, such as `gave-up`, as it is said.
 * @param {string} name
 */
export function words(name) {
  return name.replaceAll("-", " ");
}
