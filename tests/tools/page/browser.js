// Opens the status page of a host that tests/e2e/page.rs has started, in each browser, and runs one case there.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";

import { chromium, firefox } from "playwright-core";

import * as cases from "./cases.js";

const { PAGE: url, TOKEN: token, BROWSER: kind, SHOTS: shots } = process.env;
const find = (names) =>
  execFileSync("sh", ["-c", `command -v ${names.join(" || command -v ")}`], { encoding: "utf8" }).trim();
const launchers = {
  chromium: () =>
    chromium.launch({
      executablePath: find(["chromium", "chromium-browser"]),
      args: ["--disable-gpu", "--disable-quic"],
    }),
  // Playwright 1.65 and later send a command that Debian's Firefox 153 does not know.
  firefox: () => firefox.launch({ executablePath: find(["firefox-esr", "firefox"]), channel: "moz-firefox" }),
};
const browser = await launchers[kind]();
const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
page.setDefaultTimeout(50_000);
const surprises = [];
page.on(
  "request",
  (request) => /^(blob|data):/.test(request.url()) || request.url().startsWith(url) || surprises.push(request.url()),
);
page.on("pageerror", (error) => surprises.push(error));
page.on("dialog", (dialog) => surprises.push(dialog.message()));

/** Has the test do something to the host, and waits until it has. */
async function ask(what) {
  const done = once(process, "SIGUSR2");
  console.log(`please ${what}`);
  await done;
}

/** Checks the state on a wide and a narrow screen, light and dark. With SHOTS set, Chromium keeps pictures there. */
async function inspect(name) {
  for (const [width, scheme] of [
    [320, "dark"],
    [320, "light"],
    [1280, "dark"],
    [1280, "light"],
  ]) {
    await page.setViewportSize({ width, height: 800 });
    await page.evaluate((scheme) => (document.documentElement.style.colorScheme = scheme), scheme);
    assert.ok(
      await page.evaluate("document.documentElement.scrollWidth <= innerWidth"),
      `${name} scrolls sideways at ${width}`,
    );
    assert.deepEqual(await page.evaluate(faintTexts), [], `${name} in ${scheme}`);
    if (shots && kind === "chromium") await page.screenshot({ path: `${shots}/${name}-${width}-${scheme}.png` });
  }
}

/** Those with less than the contrast of WCAG AA. */
function faintTexts() {
  const channels = (color) => color.match(/[\d.]+/g).map(Number);
  const linear = (value) => (value / 255 <= 0.04045 ? value / 255 / 12.92 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const luminance = ([red, green, blue]) =>
    0.2126 * linear(red) + 0.7152 * linear(green) + 0.0722 * linear(blue) + 0.05;
  const background = (element) => {
    const color = channels(getComputedStyle(element).backgroundColor);
    return color[3] === 0 ? background(element.parentElement) : color;
  };
  const hasText = (element) =>
    [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
  const isFaint = (element) => {
    const ratio = luminance(channels(getComputedStyle(element).color)) / luminance(background(element));
    return Math.max(ratio, 1 / ratio) < 4.5;
  };
  const shown = [...document.body.querySelectorAll("*")].filter(
    (element) => hasText(element) && element.checkVisibility(),
  );
  return shown.filter(isFaint).map((element) => element.textContent);
}

try {
  const open = (address = "") => page.goto(`${url}#token=${token}&${address}`);
  const row = (name) => page.getByRole("listitem", { name, exact: true });
  await cases[process.argv[2]]({ page, url, token, open, row, ask, inspect });
  assert.deepEqual(surprises, []);
} catch (error) {
  console.log(await page.locator("body").innerText());
  throw error;
} finally {
  await browser.close();
}
